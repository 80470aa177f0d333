"""Frame labels for a corpus that does not say when each phone starts and ends.

A loss on single frames, such as cross-entropy, needs such labels. Before the first training step, a
monophone HMM-GMM is trained from a *flat start*, in which all phones of an utterance are equally
long. Its forced alignments become the labels. Every few epochs, the corpus is aligned again, with
the network's log posteriors added to the GMMs' scores.

    hmm_gmm.py   The GMMs, the HMM of a transcript, and their Viterbi training from a flat start
    targets.py   Training targets from forced alignment, and the callback that renews and saves them
"""
