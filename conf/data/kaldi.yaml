# data.root is a Kaldi data directory, or holds one each for train, dev and test.
source: kaldi
