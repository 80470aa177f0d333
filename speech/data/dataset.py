"""One training example: cached features, augmented, with labels that moved with the audio."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from speech.data.augmentation import Variant, mask_and_patch, random_span, variants_of
from speech.data.corpora.utterance import Utterance
from speech.data.feature_cache import FeatureCache
from speech.data.settings import AugmentSettings
from speech.data.targets import TrainingTargets
from speech.errors import CorpusError
from speech.features.extractor import stack_frames, stacked_frame_count
from speech.heads.targets import IGNORE_INDEX, Targets
from speech.model.model import Model

_HISTORY_FRAMES = 200  # On average, a stream has heard this many before an excerpt.

logger = logging.getLogger(__name__)


@dataclass
class Example:
    id: str
    features: np.ndarray  # (frames, dim)
    phones: np.ndarray  # of the whole utterance, for CTC
    labels: np.ndarray  # one for each output frame
    mixed_labels: np.ndarray  # CutMix's second target for each frame
    mixed_shares: np.ndarray  # and its weight, which is 0 outside the box


class TrainingSet:
    """The model says what an example's features and labels are."""

    def __init__(
        self,
        targets: TrainingTargets,
        cache: FeatureCache,
        model: Model,
        augment: AugmentSettings,
    ) -> None:
        self.targets, self.cache, self.model, self.augment = targets, cache, model, augment
        self.extractor = model.extractor
        self._fitting: dict[Utterance, list[Variant]] = {}  # where some variants are too short
        self.too_short = self._drop_too_short() if model.head.uses_sequence else []
        self.utterances = [u for u in targets if self._fitting.get(u) != []]
        if not self.utterances:
            raise CorpusError("Every utterance is too short for this loss. Lower features.stack.")
        self.frame_counts = np.array(
            [self.extractor.frame_count(u.samples) for u in self.utterances]
        )
        self._colouring = self.extractor.colouring() * [[augment.gain_db], [augment.tilt_db]]
        self._for_excerpts = replace(augment, time_masks=0)  # They would hide too much of one.

    def excerpts(self, index: int, length: int, rng: np.random.Generator) -> list[Example]:
        """As much audio as an example has, in pieces that know nothing of what follows them."""
        frames = min(self.frame_counts[index], self.augment.crop_frames or math.inf)
        return [self.example(index, rng, length) for _ in range(max(round(frames / length), 1))]

    def example(self, index: int, rng: np.random.Generator, excerpt: int = 0) -> Example:
        utterance = self.utterances[index]
        crop = excerpt or self.augment.crop_frames
        frames, labels, phones = self._load(utterance, crop, rng, live=bool(excerpt))
        mixed_labels, shares = labels.copy(), np.zeros(len(labels), np.float32)
        if len(self.utterances) > 1 and rng.random() < self.augment.cutmix_probability:
            other = (index + rng.integers(1, len(self.utterances))) % len(self.utterances)
            donor, donor_labels, _ = self._load(self.utterances[other], len(frames), rng)
            step = self.model.frame_stride
            common = min(len(frames), len(donor)) // step
            span = random_span(common, common, rng)
            rows = slice(span.start * step, span.stop * step)
            band = random_span(self.extractor.bins, self.extractor.bins, rng)
            frames[rows, :, band] = donor[rows, :, band]
            mixed_labels[span] = donor_labels[span]
            shares[span] = (band.stop - band.start) / self.extractor.bins
        mask_and_patch(frames, self._for_excerpts if excerpt else self.augment, rng)
        features = stack_frames(frames.reshape(len(frames), -1), self.extractor.settings.stack)
        return Example(utterance.id, features, phones, labels, mixed_labels, shares)

    def _load(
        self, utterance: Utterance, crop: int, rng: np.random.Generator, live: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Standardised (frames, planes, bins), the labels of their output frames, and phones."""
        variants = self._fitting.get(utterance) or variants_of(utterance.digest, self.augment)
        variant = variants[rng.integers(len(variants))]
        frames, start = self.cache.get(utterance, variant), 0
        if 0 < crop < len(frames):
            # Drawn from a wider range and then clipped, or the two ends would rarely be seen.
            room = len(frames) - crop
            start = min(max(int(rng.integers(-crop // 4, room + crop // 4 + 1)), 0), room)
            if live:
                heard = max(start - int(rng.exponential(_HISTORY_FRAMES)), 0)
                frames = self.extractor.recentred(frames[heard : start + crop])[-crop:]
            else:
                frames = frames[start : start + crop]
        frames += (rng.uniform(-1, 1, 2) @ self._colouring).astype(np.float32)
        frames = self.model.cmvn.apply(frames)
        centres = self.model.grid.centres(stacked_frame_count(len(frames), self.model.frame_stride))
        centres = (centres + start * self.extractor.grid.hop) * variant.speed
        targets, phones = self.targets[utterance], self.targets.sequence(utterance)
        if variant.speechless:
            phones = np.array([self.model.inventory.silence])
            targets = Targets(phones, np.array([0, utterance.samples]))
        labels = self.model.head.targets(targets, centres).astype(np.int64)
        if utterance.mispronounced and not variant.speechless:
            labels[self.targets.mispronounced(utterance, centres)] = IGNORE_INDEX
        planes = frames.reshape(len(frames), self.extractor.planes, -1)
        return planes, labels, phones.astype(np.int64)

    def _drop_too_short(self) -> list[str]:
        names = []
        for utterance in self.targets:
            phones = self.targets.sequence(utterance)
            needed, fastest = self.model.head.fewest_frames(phones), 1 + self.augment.speed
            if self.model.frame_count(int(utterance.samples / fastest) - 1) >= needed:
                continue
            variants = variants_of(utterance.digest, self.augment)
            kept = [
                variant
                for variant in variants
                if self.model.frame_count(int(utterance.samples / variant.speed)) >= needed
            ]
            if len(kept) < len(variants):
                names.append(f"{utterance.id} (when sped up)" if kept else utterance.id)
                self._fitting[utterance] = kept
        if names:
            logger.warning(
                "%d utterances are too short for the loss at this frame rate and are left out: %s",
                len(names),
                ", ".join(names[:100]),
            )
        return names
