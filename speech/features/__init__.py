"""Feature extraction: from 16 kHz samples to the frames that a network reads.

The steps, in order:

1. An extractor computes frames. `filterbank.py` gives log-mel energies or MFCCs, with deltas and
   vocal tract length perturbation (VTLP). `pretrained.py` gives the output of a wav2vec 2.0, HuBERT
   or WavLM encoder.
2. Cepstral mean and variance normalisation (CMVN) standardises the frames with the training set's
   statistics (`cmvn.py`).
3. Frame stacking joins neighbouring frames (`stack_frames` in `extractor.py`).

`extractor.py` also has the extractors' interface, and the file format in which the feature cache
stores the result of step 1. `settings.py` has the `features` settings, and `build.py` chooses the
extractor from them. `encoders.py` finds and loads the encoder for `pretrained.py`, and
`quantisation.py` makes it faster.
"""
