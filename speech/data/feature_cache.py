"""Features on disk: one checksummed file for each recording, variant and set of settings."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from tqdm import tqdm

from speech.audio.reading import digest_samples
from speech.data.augmentation import CLEAN, Variant, variants_of
from speech.data.corpora.utterance import Utterance
from speech.data.settings import AugmentSettings
from speech.errors import CorpusError, SpeechError, explain_os_error
from speech.features.cmvn import CMVN
from speech.features.extractor import FeatureExtractor
from speech.features.stored_arrays import load_array, store_array
from speech.files import CACHE_MARKER

_VERSION = 1  # Raise it whenever the same settings come to give other features.
_UNCHANGED = AugmentSettings()

logger = logging.getLogger(__name__)


class FeatureCache:
    """Features are read from disk at every use, so memory does not grow with the corpus.

    With no `root`, they are computed again at every use.
    """

    def __init__(self, root: Path | None, extractor: FeatureExtractor) -> None:
        self.extractor, self.folder = extractor, None
        if root is None:
            return
        self.folder = root / _short_hash((_VERSION, *extractor.identity))
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if not (marker := self.folder / CACHE_MARKER).exists():
                # The standard tag: backup tools skip the folder, and so does the corpus search.
                marker.write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
        except OSError as error:
            raise self._unwritable(explain_os_error(error)) from error

    def get(self, utterance: Utterance, variant: Variant = CLEAN) -> np.ndarray:
        """(frames, dim). A missing or damaged entry is computed again."""
        return self._kept(
            _entry_name(utterance, variant),
            lambda: self._extract(_read_unchanged(utterance), variant),
        )

    def fill(self, utterances: Sequence[Utterance], augment: AugmentSettings = _UNCHANGED) -> None:
        """Compute what is missing. Of several processes one works, and the others wait for it."""
        if self.folder is None:
            return
        # Listing a large corpus's entries takes a while, so a finished fill leaves a mark.
        mark = self.folder / f"{_short_hash((_digests(utterances), augment.waveform))}.filled"
        if mark.exists():
            return
        with FileLock(self.folder / ".lock"):
            present = {entry.name for entry in os.scandir(self.folder)}
            absent = (
                (u, [v for v in variants_of(u.digest, augment) if _entry_name(u, v) not in present])
                for u in utterances
            )
            if missing := [(utterance, wanted) for utterance, wanted in absent if wanted]:
                self._announce(self.folder, missing)
                self._compute_all(missing)
            mark.touch()

    def cmvn(self, utterances: Sequence[Utterance]) -> CMVN:
        """Of the clean features."""

        def measure() -> np.ndarray:
            measured = CMVN.measure(map(self.get, utterances))
            return np.stack([measured.mean, measured.deviation])

        mean, deviation = self.derived("statistics", utterances, (), measure)
        return CMVN(mean.copy(), deviation.copy())

    def derived(
        self,
        kind: str,
        utterances: Sequence[Utterance],
        settings: object,
        compute: Callable[[], np.ndarray],
    ) -> np.ndarray:
        """Keep a matrix that follows from these features and `settings`, and is slow to compute."""
        return self._kept(f"{_short_hash((_digests(utterances), settings))}.{kind}", compute)

    def _kept(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        array = load_array(self.folder / name) if self.folder else None
        if array is None:
            array = compute().astype(np.float32, copy=False)
            self._store(name, array)
        return array

    def _announce(self, folder: Path, missing: list[tuple[Utterance, list[Variant]]]) -> None:
        counts = (
            self.extractor.frame_count(int(u.samples / v.speed)) for u, own in missing for v in own
        )
        needed, free = 4 * self.extractor.dim * sum(counts), shutil.disk_usage(folder).free
        size, room = (tqdm.format_sizeof(amount, "B") for amount in (needed, free))
        if needed > free:
            raise self._unwritable(f"it needs {size}, and the disk has {room} free. Make room.")
        logger.info(
            "Computing features of %d utterances, which take %s in %s", len(missing), size, folder
        )

    def _compute_all(self, missing: list[tuple[Utterance, list[Variant]]]) -> None:
        def compute(utterance: Utterance, variants: list[Variant]) -> None:
            samples = _read_unchanged(utterance)
            for variant in variants:
                self._store(_entry_name(utterance, variant), self._extract(samples, variant))

        pool = ThreadPoolExecutor(min(torch.get_num_threads(), self.extractor.max_threads))
        try:
            jobs = [pool.submit(compute, *job) for job in missing]
            for job in tqdm(jobs, unit="utterance", disable=None, leave=False):
                job.result()
        finally:
            pool.shutdown(cancel_futures=True)  # An error or Ctrl-C must not wait for the rest.

    def _extract(self, samples: np.ndarray, variant: Variant) -> np.ndarray:
        return self.extractor(variant.apply(samples), variant.warp).cpu().numpy()

    def _store(self, name: str, array: np.ndarray) -> None:
        try:
            if self.folder is not None:
                store_array(self.folder / name, array)
        except OSError as error:
            raise self._unwritable(explain_os_error(error)) from error

    def _unwritable(self, cause: str) -> SpeechError:
        return SpeechError(
            f"{self.folder}: the feature cache cannot be written: {cause} Or set data.cache_dir to "
            "another folder, or turn it off with data.cache_dir=null."
        )


def _digests(utterances: Sequence[Utterance]) -> str:
    return "".join(utterance.digest for utterance in utterances)


def _short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _entry_name(utterance: Utterance, variant: Variant) -> str:
    return f"{utterance.digest}-{_short_hash(variant)}.f32"


def _read_unchanged(utterance: Utterance) -> np.ndarray:
    samples = utterance.read()
    if digest_samples(samples) != utterance.digest:
        raise CorpusError(f"{utterance.audio}: changed while in use. Restore it, or start again.")
    return samples
