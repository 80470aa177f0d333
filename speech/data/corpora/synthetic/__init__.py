"""A corpus of generated speech, for running and testing with no licence and no network.

    language.py  invents sentences, as words and phones
    sounds.py    describes how each phone sounds
    voice.py     synthesises a sentence's audio
    layout.py    writes a whole corpus in TIMIT's layout: start at `generate_corpus`

The same settings always give the same files. If you change the output, even by reordering random
draws, increase `GENERATOR_VERSION` in speech/data/corpora/settings.py.
"""
