"""Frame labels for a corpus without phone times, so that a frame-level loss can train on it.

Before the first training step, a monophone HMM-GMM is trained from a flat start, and its forced
alignments become the labels. Every few epochs, the corpus is aligned again with the network's help.

    gmm.py          The GMMs and their features
    hmm.py          The HMM of a transcript, and Viterbi training from a flat start
    targets.py      Forced alignment of an utterance, as the source of training targets
    realigning.py   The callback that aligns the corpus again, and saves the alignments
"""
