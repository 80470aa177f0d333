"""What an epoch holds: weighted utterances, excerpts, masked phones and audio without speech."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import layouts
import numpy as np
import pytest
import torch
from training_sets import build_training_set, read_training_utterances

from speech.data.batches import TrainingBatches
from speech.features.build import build_extractor
from speech.features.settings import FeatureSettings
from speech.heads.head import IGNORE_INDEX

FRAMES_PER_SECOND = 100
SAMPLES_PER_FRAME = 160


@pytest.fixture(scope="module")
def utterances(corpus_root):
    return read_training_utterances(corpus_root)


@pytest.mark.parametrize("batch_seconds", [None, 4])
def test_each_utterance_comes_as_often_as_its_weight(utterances, batch_seconds):
    weights = [1, 2, 0.25, 1.5] * 3
    weighted_utterances = [
        replace(utterance, weight=weight)
        for utterance, weight in zip(utterances, weights, strict=True)
    ]
    training_set = build_training_set(weighted_utterances)
    loader = TrainingBatches(training_set, 3, seed=1, batch_seconds=batch_seconds)
    epoch_count = 40
    batches = [batch for epoch in range(1, epoch_count + 1) for batch in loader.epoch(epoch)]

    counts = Counter(utterance_id for batch in batches for utterance_id in batch["ids"])
    counts_per_epoch = [counts[utterance.id] / epoch_count for utterance in utterances]
    assert counts_per_epoch == pytest.approx(weights, abs=0.26)
    most_padded_frames = max(batch["features"][..., 0].numel() for batch in batches)
    assert most_padded_frames <= FRAMES_PER_SECOND * (batch_seconds or 99)


def test_a_mispronounced_phone_has_no_label(utterances):
    def compute_frame_labels(utterance):
        return build_training_set([utterance]).make_example(0, np.random.default_rng(0)).labels

    utterance = utterances[0]
    all_labels = compute_frame_labels(utterance)
    masked_labels = compute_frame_labels(replace(utterance, mispronounced=(2,)))

    speech_indices = [index for index, phone in enumerate(utterance.phones) if phone != "h#"]
    start = utterance.starts[speech_indices[2]]
    end = utterance.ends[speech_indices[2]]
    frame_centres = SAMPLES_PER_FRAME * np.arange(len(all_labels))
    is_mispronounced = (start <= frame_centres) & (frame_centres < end)
    assert is_mispronounced.any()
    assert (masked_labels == np.where(is_mispronounced, IGNORE_INDEX, all_labels)).all()


def test_an_epoch_of_excerpts_holds_as_much_audio_as_the_corpus(utterances):
    training_set = build_training_set(utterances, excerpt_probability=1.0, excerpt_frames=(20, 20))
    batches = TrainingBatches(training_set, 4, seed=1).epoch(1)
    lengths = torch.cat([batch["lengths"] for batch in batches])
    assert set(lengths.tolist()) == {20}
    assert lengths.sum() == pytest.approx(training_set.frame_counts.sum(), rel=0.1)


def test_recentring_brings_an_excerpt_closer_to_the_features_of_its_audio_alone(sample_dev):
    extractor = build_extractor(FeatureSettings(), torch.device("cpu"))
    frame_count = 60
    plain_errors = []
    recentred_errors = []
    for utterance in sample_dev:
        samples = utterance.read()
        excerpt = extractor(samples).numpy()[:frame_count]
        reference = extractor(samples[: frame_count * SAMPLES_PER_FRAME]).numpy()[:frame_count]
        recentred_errors.append(np.median(abs(extractor.renormalise_excerpt(excerpt) - reference)))
        plain_errors.append(np.median(abs(excerpt - reference)))
    assert np.mean(recentred_errors) / np.mean(plain_errors) < 0.85


def test_noise_and_music_alone_are_labelled_as_silence(utterances):
    tone = np.sin(2 * np.pi * 3000 * np.arange(8000) / 16000)
    layouts.write_audio(Path("noises/deep/tone.wav"), tone / 2)
    training_set = build_training_set(
        utterances[:4],
        variants=8,
        speechless_probability=1.0,
        music_probability=0.5,
        sound_folder=str(Path("noises").resolve()),
        sound_probability=0.5,
    )
    silence = training_set.model.inventory.silence
    counts = Counter()
    for seed in range(40):
        example = training_set.make_example(0, np.random.default_rng(seed))
        if (example.labels == silence).all():
            assert example.phones.tolist() == [silence]
            has_steady_band = example.features[5:-5].std(0).min() < 0.02
            counts["tone" if has_steady_band else "music"] += 1
    assert counts["tone"] > 4
    assert counts["music"] > 4
    assert counts.total() < 40


def test_recorded_noise_needs_its_folder(speech, tiny):
    error = speech("train", *tiny, "augment.sound_probability=0.5", fails=True).err
    assert "augment.sound_folder (None) has none" in error
