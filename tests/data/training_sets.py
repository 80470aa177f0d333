"""A small training set for the tests of examples and batches."""

import functools
from pathlib import Path

import torch

from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.dataset import TrainingSet
from speech.data.feature_cache import FeatureCache
from speech.data.settings import AugmentSettings
from speech.data.targets import TrainingTargets
from speech.features.build import build_extractor
from speech.features.settings import FeatureSettings
from speech.model.model import Model
from speech.training.run_setup import create_head


@functools.cache
def read_training_utterances(corpus_root):
    return read_corpus(find_timit_tree(corpus_root)).split("train")


def build_training_set(utterances, head=None, stack=1, stride=1, **augment):
    """Return a training set of `utterances`, for a frame loss unless `head` is another one.

    The feature cache is in the working folder, which is new for each test.
    """
    extractor = build_extractor(FeatureSettings(stack=stack), torch.device("cpu"))
    cache = FeatureCache(Path("cache"), extractor)
    if head is None:
        head = create_head({})
    network = torch.nn.Identity()
    network.stride = stride
    model = Model(extractor, cache.measure_cmvn(utterances), network, head, None)
    targets = TrainingTargets(utterances, head.inventory)
    return TrainingSet(targets, cache, model, AugmentSettings(**augment))
