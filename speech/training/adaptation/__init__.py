"""Adapt a trained model to a user's labelling conventions, from TextGrids that the user corrected.

- adapt.py shows the whole procedure.
- corrections.py reads the TextGrids, and adds phone times where the user gave only words.
- conventions.py learns the user's phone set, and how the user transcribes each dictionary phone.
- fine_tuner.py trains the model on the corrections.
- edge_error.py measures how far a model's word boundaries are from the user's.
"""
