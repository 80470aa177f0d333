"""Features that come from the feature cache equal those that the extractor computes."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch

from speech.audio.reading import read_audio
from speech.data.augmentation import CLEAN, Variant, list_variants
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.feature_cache import FeatureCache
from speech.data.settings import AugmentSettings
from speech.errors import CorpusError
from speech.features.build import build_extractor
from speech.features.settings import FeatureSettings


def make_extractor(**settings):
    return build_extractor(FeatureSettings(**settings), torch.device("cpu"))


def extract_without_cache(utterance, variant):
    return make_extractor()(variant.apply(read_audio(utterance.audio)), variant.warp)


@pytest.fixture(scope="module")
def utterances(corpus_root):
    return read_corpus(find_timit_tree(corpus_root)).split("train")


def test_the_cache_is_keyed_by_audio_variant_and_settings(utterances, tmp_path):
    cache = FeatureCache(tmp_path, make_extractor())
    entries = [
        (utterances[0], CLEAN),
        (utterances[1], CLEAN),
        (utterances[0], Variant(0.9)),
        (utterances[0], Variant(warp=1.1)),
    ]
    for utterance, variant in entries:
        expected = extract_without_cache(utterance, variant)
        for _ in range(2):  # The first call computes the entry, and the second reads it.
            np.testing.assert_array_equal(cache.get(utterance, variant), expected)
    assert len(list(cache.folder.glob("*.f32"))) == 4

    assert FeatureCache(tmp_path, make_extractor(preemphasis=0.5)).folder != cache.folder
    equivalent_extractor = make_extractor(stack=2, encoder="a", num_ceps=5)
    assert FeatureCache(tmp_path, equivalent_extractor).folder == cache.folder


@pytest.mark.parametrize("is_stored", [True, False])
def test_an_int8_encoders_features_are_rounded_to_16_bits(utterances, tiny_encoder, is_stored):
    extractor = make_extractor(kind="wav2vec2", encoder=str(tiny_encoder), precision="int8")
    cache = FeatureCache(Path("cache") if is_stored else None, extractor)
    cache.fill(utterances[:1])
    for utterance in (utterances[0], utterances[1], utterances[1]):
        features = cache.get(utterance)
        assert features.dtype == np.float32
        np.testing.assert_array_equal(features, extractor(utterance.read()).half())
    if is_stored:
        (path,) = cache.folder.glob(f"{utterances[1].digest}*.f16")
        assert path.stat().st_size == pytest.approx(2 * features.size, abs=16)


def test_threads_fill_the_cache_with_the_same_features(utterances, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    cache = FeatureCache(tmp_path, make_extractor())
    augment = AugmentSettings(1, 0.1, 0.1, 1.0)
    cache.fill(utterances, augment)
    assert len(list(cache.folder.glob("*.f32"))) == 2 * len(utterances)
    for utterance in utterances:
        for variant in list_variants(utterance.digest, augment):
            expected = extract_without_cache(utterance, variant)
            np.testing.assert_array_equal(cache.get(utterance, variant), expected)


def test_an_error_while_filling_the_cache_is_reported(utterances, tmp_path):
    with_wrong_audio = dataclasses.replace(utterances[0], audio=utterances[1].audio)
    with pytest.raises(CorpusError, match="changed while in use"):
        FeatureCache(tmp_path, make_extractor()).fill([*utterances[2:], with_wrong_audio])


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry, other_entry: b"",
        lambda entry, other_entry: entry[:-4],
        lambda entry, other_entry: entry[:99] + bytes([entry[99] ^ 1]) + entry[100:],
        lambda entry, other_entry: other_entry,
    ],
    ids=["empty", "truncated", "one bit flipped", "replaced by another entry"],
)
def test_a_damaged_cache_entry_is_rebuilt(utterances, tmp_path, damage):
    cache = FeatureCache(tmp_path, make_extractor())
    expected_features = cache.get(utterances[0])
    cache.get(utterances[1])
    entry_path = next(cache.folder.glob(f"{utterances[0].digest}*"))
    other_entry_path = next(cache.folder.glob(f"{utterances[1].digest}*"))
    intact_bytes = entry_path.read_bytes()

    entry_path.write_bytes(damage(intact_bytes, other_entry_path.read_bytes()))
    np.testing.assert_array_equal(cache.get(utterances[0]), expected_features)
    assert entry_path.read_bytes() == intact_bytes
