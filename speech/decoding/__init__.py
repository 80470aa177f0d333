"""The searches that turn a model's frame scores into phones and their times.

Recognition finds phones without a transcript. Start with decoder.py, which defines the interface.

    decoder.py        The `Decoder` base class, the tuning of its weights, and greedy decoding
    viterbi.py        Viterbi search with a phone bigram and minimum durations
    beam.py           CTC prefix beam search with a phone n-gram
    phone_counts.py   The n-grams, priors and durations that decoders learn from training labels
    settings.py       The `decoder` settings of a run

Forced alignment finds the times of a known transcript. Start with graph.py.

    graph.py          Every way in which a transcript may be spoken
    costs.py          What each of those ways costs
    forced.py         The best path through such a graph, in bounded memory
    pruning.py        Anchors and bands, which limit the search of a long recording

Both use these:

    posteriors.py     A network's outputs as posteriors of phones
    boundaries.py     Boundaries that are more precise than a whole frame
"""
