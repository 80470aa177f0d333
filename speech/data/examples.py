"""One training example: cached features, augmented, with labels that moved with the audio."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speech.data.augment import AugmentSettings, Variant, mask_and_patch, random_span, variants_of
from speech.data.cache import FeatureCache
from speech.data.corpus import Utterance
from speech.data.targets import OutputLayout, Targets
from speech.errors import CorpusError
from speech.features.standardise import Statistics, stack_frames, stacked_count

logger = logging.getLogger(__name__)


@dataclass
class Example:
    id: str
    features: np.ndarray  # (frames, dim)
    phones: np.ndarray  # of the whole utterance, for CTC
    labels: np.ndarray  # (frames,)
    mixed_labels: np.ndarray  # CutMix's second target for each frame
    mixed_shares: np.ndarray  # and its weight, which is 0 outside the box


class TrainingSet:
    """Creating it fills the cache and measures the training-set statistics, unless given them."""

    def __init__(
        self,
        utterances: Sequence[Utterance],
        cache: FeatureCache,
        layout: OutputLayout,
        augment: AugmentSettings,
        statistics: Statistics | None = None,
    ) -> None:
        self.cache, self.layout, self.augment = cache, layout, augment
        self.extractor = cache.extractor
        self.stack = self.extractor.settings.stack
        self.targets = {u: Targets.of(u, layout.phone_set) for u in utterances}
        self.variants = {u: variants_of(u.digest, augment) for u in utterances}
        self.too_short = self._drop_too_short_for_ctc() if layout.ctc else []
        self.utterances = [u for u in utterances if self.variants[u]]
        if not self.utterances:
            raise CorpusError("Every utterance is too short for CTC. Lower features.stack.")
        cache.fill(self.utterances, self.variants.__getitem__)
        self.statistics = statistics or cache.statistics(self.utterances)
        self.frame_counts = np.array(
            [self.extractor.frame_count(u.samples) for u in self.utterances]
        )
        self._colouring = self.extractor.colouring() * [[augment.gain_db], [augment.tilt_db]]

    def example(self, index: int, rng: np.random.Generator) -> Example:
        utterance = self.utterances[index]
        frames, labels = self._load(utterance, self.augment.crop_frames, rng)
        mixed_labels, shares = labels.copy(), np.zeros(len(labels), np.float32)
        if len(self.utterances) > 1 and rng.random() < self.augment.cutmix_probability:
            other = (index + rng.integers(1, len(self.utterances))) % len(self.utterances)
            donor, donor_labels = self._load(self.utterances[other], len(frames), rng)
            common = min(len(frames), len(donor)) // self.stack
            span = random_span(common, common, rng)
            rows = slice(span.start * self.stack, span.stop * self.stack)
            band = random_span(self.extractor.bins, self.extractor.bins, rng)
            frames[rows, :, band] = donor[rows, :, band]
            mixed_labels[span] = donor_labels[span]
            shares[span] = (band.stop - band.start) / self.extractor.bins
        mask_and_patch(frames, self.augment, rng)
        features = stack_frames(frames.reshape(len(frames), -1), self.stack)
        phones = self.targets[utterance].phones
        return Example(utterance.id, features, phones, labels, mixed_labels, shares)

    def _load(
        self, utterance: Utterance, crop: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Standardised (frames, planes, bins), and one label for each stack of them."""
        variants = self.variants[utterance]
        variant = variants[rng.integers(len(variants))]
        frames, start = self.cache.get(utterance, variant), 0
        if 0 < crop < len(frames):
            # Drawn from a wider range and then clipped, or the two ends would rarely be seen.
            room = len(frames) - crop
            start = min(max(int(rng.integers(-crop // 4, room + crop // 4 + 1)), 0), room)
            frames = frames[start : start + crop]
        frames += (rng.uniform(-1, 1, 2) @ self._colouring).astype(np.float32)
        frames = self.statistics.apply(frames)
        grid = self.extractor.grid
        centres = grid.stacked(self.stack).centres(stacked_count(len(frames), self.stack))
        centres = (centres + start * grid.hop) * variant.speed
        labels = self.targets[utterance].at(centres, self.layout.states)
        return frames.reshape(len(frames), self.extractor.planes, -1), labels

    def _drop_too_short_for_ctc(self) -> list[str]:
        def fits(utterance: Utterance, variant: Variant) -> bool:
            frames = self.extractor.frame_count(int(utterance.samples / variant.speed))
            return stacked_count(frames, self.stack) >= self.targets[utterance].ctc_frames

        names = []
        for utterance, variants in self.variants.items():
            kept = [variant for variant in variants if fits(utterance, variant)]
            if len(kept) < len(variants):
                names.append(f"{utterance.id} (when sped up)" if kept else utterance.id)
                self.variants[utterance] = kept
        if names:
            logger.warning(
                "%d utterances are too short for CTC at this frame rate and are left out: %s",
                len(names),
                ", ".join(names),
            )
        return names
