"""From utterances to training batches: the feature cache, augmentation and sampling."""
