"""Everything between a corpus on disk and the batches that the trainer receives.

The data passes through the modules in this order:

    corpora/                  read a corpus into utterances
    waveform_augmentation.py  make variants (augmented copies) of each waveform: speed, noise, ...
    acoustics.py              the signal processing for those variants
    feature_cache.py          compute the features of each variant once, and keep them on disk
    targets.py                turn an utterance's phone labels into class indices
    dataset.py                make one example: crop, CMVN, frame labels, CutMix, SpecAugment
    feature_augmentation.py   the augmentations that dataset.py applies to features
    sampler.py                decide which utterances share a batch (length bucketing)
    batches.py                collate the examples into batches, and prefetch them
    micro_batches.py          split a batch into micro-batches, and move them to the device

settings.py explains every `augment.*` setting.
"""
