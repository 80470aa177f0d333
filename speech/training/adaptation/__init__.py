"""Adapt a trained model to a user's labelling conventions, from TextGrids that the user corrected.

A TextGrid is Praat's file format for timed labels. Labelling conventions are the phone symbols that
the user writes, and where the user puts the boundaries.

- adapt.py shows the whole procedure.
- corrections.py reads the TextGrids, and adds phone times where the user gave only words.
- fit.py finds the TextGrids that do not fit their audio.
- conventions.py learns the user's phone set, and how it is used for the dictionary's phones.
- fine_tuner.py trains the model on the corrections.
- verdict.py measures a model's boundaries against the user's, and decides whether adapting helped.
"""
