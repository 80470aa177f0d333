"""The scripts that make the measurements in docs/.

Run one from the project's folder as `python -m benchmarks.NAME`. Its `--help` says what it
measures, which data it needs and which page holds its result. Time things on an idle machine.
PER is the phone error rate. docs/results.md describes the corpora, such as TIMIT's open sample.

Accuracy:
    english.py            PER and word boundaries of a ready model, compared with PocketSphinx
    alignment.py          Alignment of speech and transcripts that are edited at random
    live.py               Live recognition, compared with that of whole files
    learners.py           Recognition and pronunciation scores of learners' speech
    mispronunciations.py  Whether scoring marks the phones and words that were said wrong
    words.py              Transcripts from Whisper, and subtitles that drift
    languages.py          Alignment and adaptation in other languages, from IPA
    spoken_sentences.py   Alignment from the spelling of other languages, on generated speech
    adaptation.py         What `speech adapt` gains, and whether its verdict is right
    misfits.py            Which TextGrids `speech adapt` leaves out
    augmentation.py       What each augmentation gains
    timit.py              Every TIMIT recipe, trained and scored (`make timit`)

Speed and memory:
    __main__.py           A training step and feature extraction, compared with other projects'
    training.py           Whole trainings
    corpus_size.py        The start of a training on a large corpus
    plumbing.py           Dropout, the feature cache and the mel filters, compared with libraries'
    inference.py          The commands `speech align` and `speech transcribe`
    gpu_check.py          Everything that needs a GPU (`make gpu-check`)

Fitting the parameters that the package contains:
    fit_costs.py          A model's costs of alignment
    fit_scorer.py         A model's pronunciation scorer

Modules that the scripts import:
    cases.py              A test case for alignment: a recording with its true word times
    edits.py              The random edits of such a case
    misreadings.py        Prompts that differ in one phone from what was said
    conditions.py         Simulated channels, noises and music
    word_boundaries.py    TIMIT's word times, and the errors of an alignment against them
    peers.py              The other implementations of the networks
    measuring.py          Times, memory and error rates, and the tables that show them

A change that adds, removes or reorders a random draw changes the results, so measure them again.
"""
