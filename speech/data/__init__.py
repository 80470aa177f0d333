"""Everything between a corpus on disk and the batches that the trainer receives.

The data passes through the modules in this order:

    corpora/          read a corpus into utterances
    augmentation.py   make variants (augmented copies) of each waveform, and augment features
    acoustics.py      the signal processing for those variants: noise, reverberation, codecs
    feature_cache.py  compute the features of each variant once, and keep them on disk
    targets.py        turn an utterance's phone labels into class indices
    dataset.py        make one example: crop, CMVN, frame labels, CutMix, SpecAugment
    sampler.py        decide which utterances share a batch (length bucketing)
    batches.py        collate the examples into batches, split those, and move them to the device

settings.py explains every `augment.*` setting.
"""
