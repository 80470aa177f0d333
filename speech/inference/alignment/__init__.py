"""Forced alignment: find the times of a transcript's words and phones in a recording.

Start with aligner.py. It calls the five files after it, in the order of this list:

    aligner.py      All steps of an alignment, and how their memory stays bounded
    emissions.py    The score of each class in each frame, relative to a free phone loop
    prompts.py      For scoring only: words for which the speaker said another word, or nothing
    segments.py     The best path as segments, with their boundaries and how well they fit
    doubts.py       The stretches that the user should check
    tiers.py        The result: its words, phones, stress and syllables
    utterances.py   A recording whose transcript is divided into timed utterances
    retiming.py     New times for the cues of a subtitle file, from the alignment of their words

The graph, the pruning and the search are in speech/decoding/.
"""
