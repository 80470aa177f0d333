"""Features on disk: one checksummed file for each recording, variant and set of settings."""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

from speech.audio.reading import digest_samples, read_audio
from speech.batching.augment import CLEAN, Variant
from speech.corpora.utterance import Utterance
from speech.errors import CorpusError, SpeechError, explain_os_error
from speech.features.extractor import Extractor
from speech.features.standardise import Statistics
from speech.files import CACHE_MARKER
from speech.runtime.stored_arrays import load_array, store_array

_VERSION = 1  # Raise it whenever the same settings come to give other features.

logger = logging.getLogger(__name__)


class FeatureCache:
    """Features are read from disk at every use, so memory does not grow with the corpus."""

    def __init__(self, root: Path, extractor: Extractor) -> None:
        self.extractor = extractor
        state = {
            key: value.tolist() if isinstance(value, Tensor) else value
            for key, value in extractor.state_dict().items()
        }
        self.folder = root / _short_hash((_VERSION, extractor.settings.extracted, state))
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if not (marker := self.folder / CACHE_MARKER).exists():
                # The standard tag: backup tools skip the folder, and so does the corpus search.
                marker.write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
        except OSError as error:
            raise self._unwritable(error) from error

    def get(self, utterance: Utterance, variant: Variant = CLEAN) -> np.ndarray:
        """(frames, dim). A missing or damaged entry is computed again."""
        frames = load_array(self.folder / _entry_name(utterance, variant))
        if frames is None:
            frames = self._compute(utterance, _read_unchanged(utterance), variant)
        return frames

    def fill(
        self,
        utterances: Sequence[Utterance],
        variants: Callable[[Utterance], Sequence[Variant]] = lambda _: [CLEAN],
    ) -> None:
        """Compute what is missing. Of several processes one works, and the others wait for it."""
        if not self._missing(utterances, variants):
            return
        with FileLock(self.folder / ".lock"):
            if missing := self._missing(utterances, variants):
                logger.info("Computing features of %d utterances in %s", len(missing), self.folder)
                self._compute_all(missing)

    def statistics(self, utterances: Sequence[Utterance]) -> Statistics:
        """Of the clean features. They are kept too, as they take a pass over every entry."""
        path = self.folder / f"{_short_hash([u.digest for u in utterances])}.statistics"
        if (stored := load_array(path)) is not None:
            return Statistics(stored[0].copy(), stored[1].copy())
        measured = Statistics.measure(map(self.get, utterances))
        self._store(path, np.stack([measured.mean, measured.deviation]))
        return measured

    def _missing(
        self, utterances: Sequence[Utterance], variants: Callable[[Utterance], Sequence[Variant]]
    ) -> list[tuple[Utterance, list[Variant]]]:
        present = {entry.name for entry in os.scandir(self.folder)}
        absent = (
            (u, [variant for variant in variants(u) if _entry_name(u, variant) not in present])
            for u in utterances
        )
        return [(utterance, wanted) for utterance, wanted in absent if wanted]

    def _compute_all(self, missing: list[tuple[Utterance, list[Variant]]]) -> None:
        def compute(utterance: Utterance, variants: list[Variant]) -> None:
            samples = _read_unchanged(utterance)
            for variant in variants:
                self._compute(utterance, samples, variant)

        pool = ThreadPoolExecutor(min(torch.get_num_threads(), self.extractor.max_threads))
        try:
            jobs = [pool.submit(compute, *job) for job in missing]
            for job in tqdm(jobs, unit="utterance", disable=None, leave=False):
                job.result()
        finally:
            pool.shutdown(cancel_futures=True)  # An error or Ctrl-C must not wait for the rest.

    def _compute(self, utterance: Utterance, samples: np.ndarray, variant: Variant) -> np.ndarray:
        frames = self.extractor(variant.apply(samples), variant.warp).cpu().numpy()
        self._store(self.folder / _entry_name(utterance, variant), frames)
        return frames

    def _store(self, path: Path, array: np.ndarray) -> None:
        try:
            store_array(path, array)
        except OSError as error:
            raise self._unwritable(error) from error

    def _unwritable(self, error: OSError) -> SpeechError:
        return SpeechError(
            f"{self.folder}: the feature cache cannot be written: {explain_os_error(error)} "
            "Or set `cache_dir` to another folder."
        )


def _short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _entry_name(utterance: Utterance, variant: Variant) -> str:
    return f"{utterance.digest}-{_short_hash(variant)}.f32"


def _read_unchanged(utterance: Utterance) -> np.ndarray:
    samples = read_audio(utterance.audio)
    if digest_samples(samples) != utterance.digest:
        raise CorpusError(f"{utterance.audio}: changed while in use. Restore it, or start again.")
    return samples
