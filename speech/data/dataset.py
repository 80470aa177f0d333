"""The training set, which makes one example from an utterance's cached features.

`TrainingSet.make_example` lists the steps. batches.py collates the examples into batches.

A variant is the original waveform of an utterance, or one of its fixed augmented copies. A crop is
a random range of an utterance's frames. An excerpt is a crop that imitates a live stream: it is
normalised without the audio that follows it.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from speech.data.augmentation import (
    Variant,
    add_gain_and_tilt,
    add_noise_patch,
    apply_cutmix,
    apply_specaugment,
    draw_crop_start,
    list_variants,
)
from speech.data.corpora.utterance import Utterance
from speech.data.feature_cache import FeatureCache
from speech.data.settings import AugmentSettings
from speech.data.targets import TrainingTargets
from speech.errors import CorpusError
from speech.features.extractor import stack_frames, stacked_frame_count
from speech.heads.head import IGNORE_INDEX, Targets
from speech.model.model import Model

# The mean number of frames that the simulated live stream has received before an excerpt starts.
_MEAN_HISTORY_FRAMES = 200
_MAX_NAMES_IN_WARNING = 100

logger = logging.getLogger(__name__)


@dataclass
class Example:
    """One training example, before padding.

    The network reads stacked frames of `inputs` values each. It gives one output frame for each
    stacked frame, or fewer if it has a stride.
    """

    id: str  # The utterance's id.
    features: np.ndarray  # (stacked frames, inputs)
    phones: np.ndarray  # (phones,): the classes of the whole utterance, for a loss such as CTC.
    labels: np.ndarray  # (output frames,): each frame's class, or IGNORE_INDEX.
    mixed_labels: np.ndarray  # (output frames,): each frame's second class, from CutMix.
    mixed_shares: np.ndarray  # (output frames,): that class's weight, which is 0 without CutMix.


@dataclass
class _Clip:
    """An utterance or a crop of one, after CMVN and with its labels."""

    # (frames, planes, bins). The planes are the static features and their deltas, or the layers of
    # a pretrained encoder.
    spectrogram: np.ndarray
    labels: np.ndarray  # (output frames,)
    phones: np.ndarray  # (phones,), of the whole utterance


class TrainingSet:
    """The utterances to train on, and the steps that turn one into an augmented example.

    `model` decides the form of an example: its CMVN statistics, its frame rate, and, through its
    head, its labels. The network is not run here.

    Attributes:
        utterances: The utterances of `targets`, without those that are too short for the loss.
        frame_counts: The length of each of `utterances` in frames, before augmentation.
        too_short: The names of the utterances that are left out, wholly or at some speeds.
    """

    def __init__(
        self,
        targets: TrainingTargets,
        cache: FeatureCache,
        model: Model,
        augment: AugmentSettings,
    ) -> None:
        self.targets = targets
        self.cache = cache
        self.model = model
        self.augment = augment
        self.extractor = model.extractor

        self.utterances: list[Utterance] = []
        self.too_short: list[str] = []
        # An utterance has an entry only if some of its variants are too short.
        self._usable_variants: dict[Utterance, list[Variant]] = {}
        self._select_utterances()
        self.frame_counts = np.array(
            [self.extractor.frame_count(utterance.sample_count) for utterance in self.utterances]
        )

        max_decibels = np.array([[augment.gain_db], [augment.tilt_db]])
        self._max_gain_and_tilt = self.extractor.get_gain_and_tilt_offsets() * max_decibels
        # Time masks would hide too much of a short excerpt.
        self._excerpt_augment = replace(augment, time_masks=0)

    def make_example(self, index: int, rng: Generator, excerpt_frames: int = 0) -> Example:
        """Return a randomly augmented example of `self.utterances[index]`.

        With `excerpt_frames` above 0, it is an excerpt of that length: see `make_excerpts`.
        """
        utterance = self.utterances[index]
        is_excerpt = excerpt_frames > 0
        augment = self._excerpt_augment if is_excerpt else self.augment
        crop_frames = excerpt_frames if is_excerpt else augment.crop_frames

        # 1. Load one variant's cached features. Crop them, add gain and tilt, and apply CMVN.
        clip = self._load_clip(utterance, crop_frames, rng, is_excerpt)

        # 2. CutMix, which gives some frames a second label.
        mixed_labels = clip.labels.copy()
        mixed_shares = np.zeros(len(clip.labels), np.float32)
        if len(self.utterances) > 1 and rng.random() < augment.cutmix_probability:
            donor = self._load_clip(self._draw_donor(index, rng), len(clip.spectrogram), rng)
            box = apply_cutmix(clip.spectrogram, donor.spectrogram, self.model.frame_stride, rng)
            mixed_labels[box.output_frames] = donor.labels[box.output_frames]
            mixed_shares[box.output_frames] = box.bin_share

        # 3. SpecAugment.
        apply_specaugment(clip.spectrogram, augment, rng)

        # 4. A patch of Gaussian noise.
        if rng.random() < augment.patch_probability:
            add_noise_patch(clip.spectrogram, augment, rng)

        # 5. Frame stacking.
        features = clip.spectrogram.reshape(len(clip.spectrogram), -1)
        features = stack_frames(features, self.extractor.settings.stack)
        return Example(utterance.id, features, clip.phones, clip.labels, mixed_labels, mixed_shares)

    def make_excerpts(self, index: int, excerpt_frames: int, rng: Generator) -> list[Example]:
        """Return random excerpts of an utterance, which hold about as much audio as one example.

        Each is `excerpt_frames` long, unless the utterance is shorter.
        """
        example_frames = self.frame_counts[index]
        if self.augment.crop_frames > 0:
            example_frames = min(example_frames, self.augment.crop_frames)
        excerpt_count = max(round(example_frames / excerpt_frames), 1)
        return [self.make_example(index, rng, excerpt_frames) for _ in range(excerpt_count)]

    def _load_clip(
        self, utterance: Utterance, crop_frames: int, rng: Generator, is_excerpt: bool = False
    ) -> _Clip:
        """Return a random crop of a random variant of `utterance`, after gain, tilt and CMVN.

        The whole utterance is used if `crop_frames` is 0, or if it is no longer than that.
        """
        # The variant carries the waveform augmentation: speed perturbation, VTLP, noise, ...
        variant = self._draw_variant(utterance, rng)
        features = self.cache.get(utterance, variant)

        first_frame = 0
        if 0 < crop_frames < len(features):
            first_frame = draw_crop_start(len(features), crop_frames, rng)
            if is_excerpt:
                features = self._cut_excerpt(features, first_frame, crop_frames, rng)
            else:
                features = features[first_frame : first_frame + crop_frames]

        add_gain_and_tilt(features, self._max_gain_and_tilt, rng)
        features = self.model.cmvn.apply(features)

        labels, phones = self._make_labels(utterance, variant, first_frame, len(features))
        spectrogram = features.reshape(len(features), self.extractor.planes, -1)
        return _Clip(spectrogram, labels, phones)

    def _draw_variant(self, utterance: Utterance, rng: Generator) -> Variant:
        """Return a random variant of `utterance` that is long enough for the loss."""
        variants = self._usable_variants.get(utterance)
        if variants is None:
            variants = list_variants(utterance.digest, self.augment)
        return variants[rng.integers(len(variants))]

    def _draw_donor(self, index: int, rng: Generator) -> Utterance:
        """Return CutMix's second utterance: a random one other than number `index`."""
        offset = rng.integers(1, len(self.utterances))
        return self.utterances[(index + offset) % len(self.utterances)]

    def _cut_excerpt(
        self, features: np.ndarray, first_frame: int, frame_count: int, rng: Generator
    ) -> np.ndarray:
        """Return `frame_count` frames of `features`, normalised as in a live stream.

        Cached features have the whole utterance's mean subtracted. Here the mean is measured again,
        on only the excerpt and a random number of the frames before it.
        """
        history_frames = int(rng.exponential(_MEAN_HISTORY_FRAMES))
        stream_start = max(first_frame - history_frames, 0)
        stream = features[stream_start : first_frame + frame_count]
        return self.extractor.renormalise_excerpt(stream)[-frame_count:]

    def _make_labels(
        self, utterance: Utterance, variant: Variant, first_frame: int, frame_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the label of each output frame of a crop, and the whole utterance's phones.

        The crop is `frame_count` frames of `variant`, from `first_frame` on.
        """
        output_frame_count = stacked_frame_count(frame_count, self.model.frame_stride)
        centres_in_crop = self.model.grid.centres(output_frame_count)  # In samples.
        # Phone times count samples of the original recording, so undo the crop and the speed.
        centres = (centres_in_crop + first_frame * self.extractor.grid.hop) * variant.speed

        if variant.speechless:  # Noise or music has replaced the speech, so all of it is silence.
            phones = np.array([self.model.inventory.silence])
            targets = Targets(phones, np.array([0, utterance.sample_count]))
        else:
            phones = self.targets.get_phone_sequence(utterance)
            targets = self.targets[utterance]

        labels = self.model.head.targets(targets, centres).astype(np.int64)
        # The speaker did not say the labelled phone in these frames, so the loss skips them.
        if utterance.mispronounced and not variant.speechless:
            labels[self.targets.find_mispronounced_frames(utterance, centres)] = IGNORE_INDEX
        return labels, phones.astype(np.int64)

    def _select_utterances(self) -> None:
        """Fill `utterances`, and leave out whatever has too few output frames for the loss.

        CTC, for example, needs at least one frame for each phone. An utterance that is too short
        only when it is sped up keeps its slower variants.
        """
        for utterance in self.targets:
            short_variants = self._find_too_short_variants(utterance)
            if not short_variants:
                self.utterances.append(utterance)
                continue
            variants = list_variants(utterance.digest, self.augment)
            usable_variants = [variant for variant in variants if variant not in short_variants]
            if usable_variants:
                self.utterances.append(utterance)
                self._usable_variants[utterance] = usable_variants
                self.too_short.append(f"{utterance.id} (when sped up)")
            else:
                self.too_short.append(utterance.id)

        if self.too_short:
            logger.warning(
                "%d utterances are too short for the loss at this frame rate and are left out: %s",
                len(self.too_short),
                ", ".join(self.too_short[:_MAX_NAMES_IN_WARNING]),
            )
        if not self.utterances:
            raise CorpusError("Every utterance is too short for this loss. Lower features.stack.")

    def _find_too_short_variants(self, utterance: Utterance) -> list[Variant]:
        """Return the variants of `utterance` that have fewer output frames than the loss needs."""
        if not self.model.head.uses_sequence:  # A loss on frame labels accepts any length.
            return []
        needed_frames = self.model.head.fewest_frames(self.targets.get_phone_sequence(utterance))
        # Drawing the variants is slow, so first check the shortest that a variant could be.
        fewest_samples = int(utterance.sample_count / (1 + self.augment.speed)) - 1
        if self.model.frame_count(fewest_samples) >= needed_frames:
            return []
        return [
            variant
            for variant in list_variants(utterance.digest, self.augment)
            if self.model.frame_count(int(utterance.sample_count / variant.speed)) < needed_frames
        ]
