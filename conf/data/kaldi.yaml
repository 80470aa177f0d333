# A Kaldi data directory in data.root, or train, dev and test ones.
source: kaldi
