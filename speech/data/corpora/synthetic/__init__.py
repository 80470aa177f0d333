"""A corpus of generated speech, for running and testing with no licence and no network.

    layout.py   invents speakers and sentences, and writes them in TIMIT's layout
    voice.py    synthesises a sentence's audio from its phones

Start at `generate_corpus`, in layout.py.

The same settings always give the same files. If you change the output, even by reordering random
draws, increase `GENERATOR_VERSION` in speech/data/corpora/settings.py.
"""
