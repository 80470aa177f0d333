"""Epochs of batches: their order, length bucketing, ranks, prefetching, and losses on them."""

import threading

import pytest
import torch
from torch.nn import functional
from training_sets import build_training_set, read_training_utterances

from speech import ForwardContext
from speech.data.batches import TrainingBatches, prefetch
from speech.training.run_setup import create_head

FRAMES_PER_SECOND = 100


def list_ids(batches):
    """Return the utterance ids of each batch."""
    return [batch["ids"] for batch in batches]


def join_ids(batches):
    """Return the utterance ids of all the batches that are not fillers, in one list."""
    real_batches = [batch for batch in batches if not batch["is_filler"]]
    return [utterance_id for batch in real_batches for utterance_id in batch["ids"]]


@pytest.fixture
def utterances(corpus_root):
    return read_training_utterances(corpus_root)


@pytest.fixture
def training_ids(utterances):
    return [utterance.id for utterance in utterances]


def test_an_epoch_is_complete_resumable_shuffled_and_bucketed(utterances, training_ids):
    training_set = build_training_set(utterances, gain_db=3, time_masks=1)
    source = TrainingBatches(training_set, batch_size=4, seed=1)
    first_epoch = list(source.epoch(1))
    assert sorted(join_ids(first_epoch)) == training_ids

    resumed_batch = next(source.epoch(1, start=2))
    assert torch.equal(resumed_batch["features"], first_epoch[2]["features"])
    assert list_ids(source.epoch(2)) != list_ids(first_epoch)

    padded_frames = sum(batch["features"].shape[1] for batch in first_epoch)
    padded_frames_in_file_order = training_set.frame_counts.reshape(3, 4).max(1).sum()
    assert padded_frames < padded_frames_in_file_order


def test_ranks_share_each_batch_and_take_equal_steps(utterances):
    training_set = build_training_set(utterances)
    whole_batches = TrainingBatches(training_set, batch_size=2, seed=1).epoch(1)
    rank_batches = [
        TrainingBatches(training_set, batch_size=2, seed=1, rank=rank, world_size=3).epoch(1)
        for rank in range(3)
    ]
    for whole_batch, *rank_shares in zip(whole_batches, *rank_batches, strict=True):
        assert join_ids(rank_shares) == whole_batch["ids"]


@pytest.mark.parametrize("batch_seconds", [0.1, 3.0, 5.5])
def test_batches_by_duration_are_full_bounded_and_shared_by_ranks(
    utterances, training_ids, batch_seconds
):
    training_set = build_training_set(utterances)
    options = {"batch_size": 4, "seed": 1, "batch_seconds": batch_seconds}
    source = TrainingBatches(training_set, **options)
    rank_sources = [
        TrainingBatches(training_set, rank=rank, world_size=2, **options) for rank in range(2)
    ]
    corpus_seconds = training_set.frame_counts.sum() / FRAMES_PER_SECOND

    for epoch in (1, 2):
        batches = list(source.epoch(epoch))
        assert sorted(join_ids(batches)) == training_ids
        assert len(batches) == len(source)
        assert len(batches) <= 1 + 2 * corpus_seconds / batch_seconds  # At least half full.
        for batch in batches:
            if len(batch["ids"]) > 1:
                assert batch["labels"].numel() / FRAMES_PER_SECOND <= batch_seconds
        assert list_ids(source.epoch(epoch, start=1)) == list_ids(batches[1:])

        rank_batches = [rank_source.epoch(epoch) for rank_source in rank_sources]
        for whole_batch, *rank_shares in zip(batches, *rank_batches, strict=True):
            assert sorted(join_ids(rank_shares)) == sorted(whole_batch["ids"])


def test_prefetching_works_ahead_and_passes_errors_on():
    third_batch_is_made = threading.Event()

    def make_batch(number):
        if number == 2:
            third_batch_is_made.set()
        return 1 / (3 - number)

    batches = prefetch(make_batch, range(9))
    assert next(batches) == 1 / 3
    assert third_batch_is_made.wait(30)
    with pytest.raises(ZeroDivisionError):
        list(batches)


def compute_mean_loss(head, logits, batch):
    """Return the head's mean loss, and the monitors that it recorded."""
    with ForwardContext() as context:
        total, count = head.loss(logits, batch)
        return total / count, context.monitors


def test_the_frame_loss_of_a_cutmix_batch_is_cross_entropy_with_mixed_targets(utterances):
    training_set = build_training_set(utterances, cutmix_probability=1.0)
    batch = next(TrainingBatches(training_set, batch_size=6, seed=0).epoch(1))
    logits = torch.randn(*batch["labels"].shape, 61).double()
    loss, _ = compute_mean_loss(create_head({"label_smoothing": 0.2}), logits, batch)

    is_real_frame = batch["labels"] >= 0
    labels = functional.one_hot(batch["labels"][is_real_frame], 61)
    donor_labels = functional.one_hot(batch["mixed_labels"][is_real_frame], 61)
    donor_shares = batch["mixed_shares"][is_real_frame, None].double()
    targets = labels + donor_shares * (donor_labels - labels)
    expected = functional.cross_entropy(logits[is_real_frame], targets, label_smoothing=0.2)
    torch.testing.assert_close(loss, expected)


def test_the_joint_loss_of_a_padded_batch_weights_the_frame_loss_and_ctc(utterances):
    head = create_head({"kind": "joint", "phones": 39, "ctc_weight": 0.25})
    training_set = build_training_set(utterances, head)
    batch = next(TrainingBatches(training_set, batch_size=3, seed=0).epoch(1))
    # The frame loss has 39 outputs. CTC has the next 39, and its blank.
    logits = torch.randn(*batch["labels"].shape, 79)
    loss, monitors = compute_mean_loss(head, logits, batch)

    ctc_total = 0
    for row, frame_count in enumerate(batch["lengths"]):
        phone_count = batch["phone_lengths"][row]
        log_probs = logits[row, :frame_count, 39:].log_softmax(1)
        phones = batch["phones"][row, :phone_count]
        ctc_total += functional.ctc_loss(
            log_probs, phones, frame_count, phone_count, blank=39, reduction="sum"
        )
    torch.testing.assert_close(monitors["loss/ctc"], ctc_total / batch["lengths"].sum())
    torch.testing.assert_close(loss, 0.75 * monitors["loss/frame"] + 0.25 * monitors["loss/ctc"])
