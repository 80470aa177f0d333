import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from speech import ForwardContext
from speech.data.augmentation import Variant, mask_and_patch, variants_of
from speech.data.batches import TrainingBatches, prefetched
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.dataset import TrainingSet
from speech.data.feature_cache import FeatureCache
from speech.data.settings import AugmentSettings
from speech.data.targets import TrainingTargets, make_targets
from speech.features.build import build_extractor
from speech.features.settings import FeatureSettings
from speech.model.model import Model
from speech.text.timit import timit_inventory
from speech.training.optimizer import learning_rate
from speech.training.parts import new_head
from speech.training.settings import OptimizerSettings


@pytest.fixture(scope="module")
def utterances(corpus_root):
    return read_corpus(find_timit_tree(corpus_root)).split("train")


@pytest.fixture
def training_set(utterances, tmp_path):
    def build(head=None, stack=1, stride=1, **augment):
        extractor = build_extractor(FeatureSettings(stack=stack), torch.device("cpu"))
        cache = FeatureCache(tmp_path, extractor)
        head, network = head or new_head({}), torch.nn.Identity()
        network.stride = stride
        model = Model(extractor, cache.cmvn(utterances), network, head, None)
        targets = TrainingTargets(utterances, head.inventory)
        return TrainingSet(targets, cache, model, AugmentSettings(**augment))

    return build


def test_frame_labels_follow_the_sample_offsets(utterances):
    times = np.array([[0, 300], [300, 500], [500, 900], [1000, 1600]]) / 16000
    utterance = replace(utterances[0], phones=("h#", "q", "ix", "ix"), times=times)
    centres = 160.0 * np.arange(12)
    for size, expected in ((61, "h# h# q q" + " ix" * 8), (39, "sil sil" + " ih" * 10)):
        targets = make_targets(utterance, timit_inventory(size))
        assert [
            timit_inventory(size).phones[label] for label in targets.at(centres)
        ] == expected.split()
    assert (targets.at(centres, states=2) % 2).tolist() == [0, 1, 0, 0, 0, 1, 1, 0, 0, 1, 1, 1]
    assert new_head({"kind": "ctc"}).fewest_frames(targets.phones) == 4


@pytest.mark.parametrize(("stack", "stride"), [(1, 1), (2, 1), (1, 2)])
def test_labels_move_with_speed_and_crops(training_set, stack, stride):
    examples = training_set(stack=stack, stride=stride, variants=2, speed=0.3, crop_frames=40)
    feeds = [
        feed for epoch in range(8) for feed in TrainingBatches(examples, 4, seed=0).epoch(epoch)
    ]
    loudness = torch.cat([feed["features"].mean(2).view(-1, stride).mean(1) for feed in feeds])
    labels = torch.cat([feed["labels"].flatten() for feed in feeds])
    assert feeds[0]["features"].shape[1:] == (40 // stack, 40 * stack)
    silent = loudness[labels == timit_inventory(61).silence]
    vowels = loudness[torch.isin(labels, torch.tensor([0, 1, 2, 3, 4, 8, 16, 23]))]
    assert silent.quantile(0.85) < vowels.quantile(0.02)


def test_an_epoch_is_seeded_complete_bucketed_and_resumable(training_set, utterances):
    examples = training_set(gain_db=3, time_masks=1)
    batches = TrainingBatches(examples, 4, seed=1)
    first = list(batches.epoch(1))
    assert sorted(i for feed in first for i in feed["ids"]) == [u.id for u in utterances]
    assert torch.equal(next(batches.epoch(1, start=2))["features"], first[2]["features"])
    assert [f["ids"] for f in batches.epoch(2)] != [f["ids"] for f in first]
    in_file_order = examples.frame_counts.reshape(3, 4).max(1).sum()
    assert sum(feed["features"].shape[1] for feed in first) < in_file_order


def test_ranks_share_each_batch_and_take_equal_steps(training_set):
    examples = training_set()
    ranks = [list(TrainingBatches(examples, 2, 1, rank, 3).epoch(1)) for rank in range(3)]
    for whole, *parts in zip(TrainingBatches(examples, 2, 1).epoch(1), *ranks, strict=True):
        assert [i for part in parts if not part["is_filler"] for i in part["ids"]] == whole["ids"]


def test_variants_have_the_asked_speeds_and_noise():
    variants = variants_of("ab" * 16, AugmentSettings(variants=4, speed=0.1))
    assert sorted(variant.speed for variant in variants) == [0.9, 0.95, 1, 1.05, 1.1]
    tone = np.sin(np.arange(16000, dtype=np.float32) / 5)
    assert len(Variant(speed=1.25).apply(tone)) == 12800
    noise = Variant(snr_db=20.0).apply(tone) - tone
    assert 20 * np.log10(tone.std() / noise.std()) == pytest.approx(20, abs=0.1)


def test_masks_and_patches_touch_only_their_box():
    rng = np.random.default_rng(4)
    frames = np.ones((30, 2, 20), np.float32)
    mask_and_patch(frames, AugmentSettings(patch_probability=1.0, patch_place="centre"), rng)
    assert (frames != 1).sum() == (frames[5:25, :, 5:15] != 1).sum() == 400
    frames[:] = 1
    mask_and_patch(frames, AugmentSettings(time_masks=2, frequency_masks=1), rng)
    rows, bins = (frames == 0).all((1, 2)), (frames == 0).all((0, 1))
    assert 0 < rows.sum() <= 10 and 0 < bins.sum() <= 8
    assert (frames[~rows][:, :, ~bins] == 1).all()


def test_cutmix_mixes_targets_by_the_share_of_bins(training_set):
    plain, mixing = training_set(), training_set(cutmix_probability=1.0)
    for seed in range(8):
        clean, mixed = (s.example(0, np.random.default_rng(seed)) for s in (plain, mixing))
        np.testing.assert_allclose((mixed.features != clean.features).mean(1), mixed.mixed_shares)
        np.testing.assert_array_equal(mixed.labels, clean.labels)


def test_utterances_too_short_for_ctc_are_named(training_set, utterances, caplog):
    examples = training_set(new_head({"kind": "ctc"}), stack=8, variants=2, speed=0.2)
    assert examples.too_short and all(name in caplog.text for name in examples.too_short)
    for epoch in range(5):
        for feed in TrainingBatches(examples, 4, 0).epoch(epoch):
            assert (feed["lengths"] >= feed["phone_lengths"]).all()


def losses(objective, logits, feed):
    with ForwardContext() as context:
        total, count = objective.loss(logits, feed)
        return total / count, context.monitors


def test_frame_loss_is_cross_entropy_with_smoothed_mixed_targets(training_set):
    feed = next(TrainingBatches(training_set(cutmix_probability=1.0), 6, 0).epoch(1))
    logits, real = torch.randn(*feed["labels"].shape, 61).double(), feed["labels"] >= 0
    own, other = (functional.one_hot(feed[key][real], 61) for key in ("labels", "mixed_labels"))
    target = own + feed["mixed_shares"][real, None].double() * (other - own)
    expected = functional.cross_entropy(logits[real], target, label_smoothing=0.2)
    torch.testing.assert_close(
        losses(new_head({"label_smoothing": 0.2}), logits, feed)[0], expected
    )


def test_joint_loss_weights_frame_and_ctc(training_set):
    objective = new_head({"kind": "joint", "phones": 39, "ctc_weight": 0.25})
    feed = next(TrainingBatches(training_set(objective), 3, 0).epoch(1))
    logits = torch.randn(*feed["labels"].shape, 79)
    loss, monitors = losses(objective, logits, feed)
    each = [
        functional.ctc_loss(row[:n, 39:].log_softmax(1), phones[:m], n, m, 39, "sum")
        for row, phones, n, m in zip(
            logits, feed["phones"], feed["lengths"], feed["phone_lengths"], strict=True
        )
    ]
    torch.testing.assert_close(monitors["loss/ctc"], sum(each) / feed["lengths"].sum())
    torch.testing.assert_close(loss, 0.75 * monitors["loss/frame"] + 0.25 * monitors["loss/ctc"])


def test_warm_up_and_cosine():
    schedule = OptimizerSettings(lr=1.0, warmup_epochs=2, final_lr_ratio=0.1)
    rates = [learning_rate(schedule, step, 5, 110) for step in (1, 5, 10, 60, 110)]
    assert rates == pytest.approx([0.1, 0.5, 1, 0.55, 0.1])


@pytest.mark.parametrize("seconds", [0.1, 3.0, 5.5])
def test_batches_by_duration_are_full_bounded_and_equal_over_ranks(
    training_set, utterances, seconds
):
    examples = training_set()
    batches, *ranks = (
        TrainingBatches(examples, 4, 1, *place, seconds) for place in ((0, 1), (0, 2), (1, 2))
    )
    for epoch in (1, 2):
        feeds = list(batches.epoch(epoch))
        assert sorted(i for feed in feeds for i in feed["ids"]) == [u.id for u in utterances]
        sizes = [feed["labels"].numel() / 100 for feed in feeds if len(feed["ids"]) > 1]
        assert all(size <= seconds for size in sizes) and len(feeds) == len(batches)
        assert len(feeds) <= 1 + 2 * examples.frame_counts.sum() / 100 / seconds
        assert [f["ids"] for f in batches.epoch(epoch, start=1)] == [f["ids"] for f in feeds[1:]]
        for whole, *parts in zip(feeds, *(rank.epoch(epoch) for rank in ranks), strict=True):
            shared = [i for part in parts if not part["is_filler"] for i in part["ids"]]
            assert sorted(shared) == sorted(whole["ids"])


def test_the_next_batches_are_made_while_one_is_in_use():
    made = threading.Event()
    feeds = prefetched(lambda key: made.set() if key == 2 else 1 / (3 - key), range(9))
    assert next(feeds) == 1 / 3 and made.wait(30)
    with pytest.raises(ZeroDivisionError):
        list(feeds)
