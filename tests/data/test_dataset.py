"""Examples keep their labels in step with their augmented features."""

import numpy as np
import pytest
import torch
from training_sets import build_training_set, read_training_utterances

from speech.data.batches import TrainingBatches
from speech.text.timit import timit_inventory
from speech.training.run_setup import create_head

VOWEL_CLASSES = torch.tensor([0, 1, 2, 3, 4, 8, 16, 23])


@pytest.fixture
def utterances(corpus_root):
    return read_training_utterances(corpus_root)


@pytest.mark.parametrize(("stack", "stride"), [(1, 1), (2, 1), (1, 2)])
def test_labels_move_with_speed_perturbation_and_crops(utterances, stack, stride):
    training_set = build_training_set(
        utterances, stack=stack, stride=stride, variants=2, speed=0.3, crop_frames=40
    )
    source = TrainingBatches(training_set, batch_size=4, seed=0)
    batches = [batch for epoch in range(8) for batch in source.epoch(epoch)]
    assert batches[0]["features"].shape[1:] == (40 // stack, 40 * stack)

    input_loudness = torch.cat([batch["features"].mean(2).flatten() for batch in batches])
    output_loudness = input_loudness.view(-1, stride).mean(1)
    labels = torch.cat([batch["labels"].flatten() for batch in batches])
    silence_loudness = output_loudness[labels == timit_inventory(61).silence]
    vowel_loudness = output_loudness[torch.isin(labels, VOWEL_CLASSES)]
    assert silence_loudness.quantile(0.85) < vowel_loudness.quantile(0.02)


def test_cutmix_mixes_targets_by_the_share_of_bins(utterances):
    without_cutmix = build_training_set(utterances)
    with_cutmix = build_training_set(utterances, cutmix_probability=1.0)
    for seed in range(8):
        clean = without_cutmix.make_example(0, np.random.default_rng(seed))
        mixed = with_cutmix.make_example(0, np.random.default_rng(seed))
        changed_shares = (mixed.features != clean.features).mean(1)
        np.testing.assert_allclose(changed_shares, mixed.mixed_shares)
        np.testing.assert_array_equal(mixed.labels, clean.labels)


@pytest.mark.parametrize(
    "augment", [{"time_masks": 4}, {"frequency_masks": 4}, {"patch_probability": 1.0}]
)
def test_specaugment_and_noise_patches_change_part_of_an_example(utterances, augment):
    clean = build_training_set(utterances).make_example(0, np.random.default_rng(0))
    augmented = build_training_set(utterances, **augment).make_example(0, np.random.default_rng(0))
    assert 0 < (augmented.features != clean.features).mean() < 1
    np.testing.assert_array_equal(augmented.labels, clean.labels)


def test_utterances_too_short_for_ctc_are_named_and_left_out(utterances, caplog):
    ctc_head = create_head({"kind": "ctc"})
    training_set = build_training_set(utterances, ctc_head, stack=8, variants=2, speed=0.2)
    assert training_set.too_short
    assert all(name in caplog.text for name in training_set.too_short)
    for epoch in range(5):
        for batch in TrainingBatches(training_set, batch_size=4, seed=0).epoch(epoch):
            assert (batch["lengths"] >= batch["phone_lengths"]).all()
