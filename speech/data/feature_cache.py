"""The feature cache: each utterance's features are computed once, and then read from disk.

Under `data.cache_dir`, each choice of feature settings has a folder that is named by their hash:

    DIGEST-HASH.f32   the features of one variant of one utterance (.f16 if they have 16 bits)
    HASH.filled       an empty file that says that `fill` has finished for one list of utterances
    HASH.statistics   the CMVN statistics of one list of utterances
    HASH.KIND         any other matrix that was stored with `get_or_compute_matrix`

A variant is an utterance's original waveform (`CLEAN`) or one of its augmented copies. DIGEST is a
hash of the original samples. HASH identifies the variant, or the list of utterances and settings.

Files are named by the audio itself and not by its path, so a corpus can be moved, and many runs
can share a cache. Each matrix has a checksum, and a damaged one is computed again.
"""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock
from tqdm import tqdm

from speech.audio.reading import digest_samples
from speech.data.augmentation import CLEAN, Variant, list_variants
from speech.data.corpora.utterance import Utterance
from speech.data.settings import AugmentSettings
from speech.errors import CorpusError, SpeechError, explain_os_error
from speech.features.cmvn import CMVN
from speech.features.extractor import FeatureExtractor, load_array, store_array
from speech.files import CACHE_MARKER

_CACHE_VERSION = 1  # Increase it whenever a change to the code changes the features.
_NO_AUGMENTATION = AugmentSettings()
# The standard content of CACHEDIR.TAG. Backup tools, and our search for a corpus's audio files,
# skip a folder that has this file.
_CACHE_MARKER_TEXT = "Signature: 8a477f597d28d172789f06886806bc55\n"

logger = logging.getLogger(__name__)


class _MissingFeatures(NamedTuple):
    """An utterance, and those of its variants that are not in the cache."""

    utterance: Utterance
    variants: list[Variant]


class FeatureCache:
    """The features that `extractor` gives, stored in a folder under `root`.

    They are read from disk at every use, so memory does not grow with the corpus. If `root` is
    None, nothing is stored, and they are computed again at every use.
    """

    def __init__(self, root: Path | None, extractor: FeatureExtractor) -> None:
        self.extractor = extractor
        self.folder: Path | None = None
        if root is not None:
            self.folder = root / _hash_repr((_CACHE_VERSION, *extractor.identity))
            _create_cache_folder(self.folder)

    def get(self, utterance: Utterance, variant: Variant = CLEAN) -> np.ndarray:
        """Return the (frames, dim) features of one variant of `utterance`, before CMVN.

        The array is new at every call, so the caller may change it in place.
        """

        def compute() -> np.ndarray:
            return self._extract_features(_read_verified_samples(utterance), variant)

        file_name = self._name_feature_file(utterance, variant)
        return self._load_or_compute(file_name, compute, self.extractor.cache_dtype)

    def fill(
        self, utterances: Sequence[Utterance], augment: AugmentSettings = _NO_AUGMENTATION
    ) -> None:
        """Compute and store the missing features of every variant of `utterances`.

        This uses several threads, so it is faster than leaving the work to `get`. If several
        processes call this at once, one of them does the work and the others wait for it.
        """
        if self.folder is None:
            return
        # Listing the files of a large corpus takes a while, so a finished call leaves a marker.
        key = _hash_repr((_join_digests(utterances), augment.variants_key))
        filled_marker = self.folder / f"{key}.filled"
        if filled_marker.exists():
            return
        with FileLock(self.folder / ".lock"):
            missing = self._find_missing_features(self.folder, utterances, augment)
            if missing:
                needed_bytes = self._estimate_bytes(missing)
                _check_disk_space(self.folder, needed_bytes)
                logger.info(
                    "Computing features of %d utterances, which take %s in %s",
                    len(missing),
                    _format_bytes(needed_bytes),
                    self.folder,
                )
                self._compute_in_parallel(missing)
            filled_marker.touch()

    def measure_cmvn(self, utterances: Sequence[Utterance]) -> CMVN:
        """Return the CMVN statistics of `utterances`, measured without augmentation."""

        def measure() -> np.ndarray:
            cmvn = CMVN.measure(self.get(utterance) for utterance in utterances)
            return np.stack([cmvn.mean, cmvn.deviation])

        mean, deviation = self.get_or_compute_matrix("statistics", utterances, (), measure)
        return CMVN(mean.copy(), deviation.copy())

    def get_or_compute_matrix(
        self,
        kind: str,
        utterances: Sequence[Utterance],
        settings: object,
        compute: Callable[[], np.ndarray],
    ) -> np.ndarray:
        """Return the matrix that `compute()` gives, as float32, from the cache if it is there.

        Use it for a slow result that depends only on the features of `utterances` and on
        `settings`, whose repr is hashed. `kind` becomes the suffix of the file.
        """
        key = _hash_repr((_join_digests(utterances), settings))
        return self._load_or_compute(f"{key}.{kind}", compute, np.float32)

    def _name_feature_file(self, utterance: Utterance, variant: Variant) -> str:
        bits = np.finfo(self.extractor.cache_dtype).bits
        return f"{utterance.digest}-{_hash_repr(variant)}.f{bits}"

    def _load_or_compute(
        self, file_name: str, compute: Callable[[], np.ndarray], dtype: type[np.floating]
    ) -> np.ndarray:
        """Return a file's matrix as float32. If it is missing or damaged, compute and store it.

        `dtype` is the type in the file. A new matrix is rounded to it too, so that a result does
        not depend on what the cache held.
        """
        matrix = None if self.folder is None else load_array(self.folder / file_name, dtype)
        if matrix is None:
            matrix = compute().astype(dtype, copy=False)
            self._store(file_name, matrix, dtype)
        return torch.from_numpy(matrix).float().numpy()  # NumPy is far slower to convert float16.

    def _store(self, file_name: str, matrix: np.ndarray, dtype: type[np.floating]) -> None:
        """Write `matrix` to a file of the cache, unless the cache is turned off."""
        if self.folder is None:
            return
        try:
            store_array(self.folder / file_name, matrix, dtype)
        except OSError as error:
            raise _make_write_error(self.folder, explain_os_error(error)) from error

    def _extract_features(self, samples: np.ndarray, variant: Variant) -> np.ndarray:
        """Augment the waveform, and return its features. The extractor applies VTLP."""
        return self.extractor(variant.apply(samples), variant.warp).cpu().numpy()

    def _find_missing_features(
        self, folder: Path, utterances: Sequence[Utterance], augment: AugmentSettings
    ) -> list[_MissingFeatures]:
        """Return the utterances that have variants without a file in `folder`."""
        file_names = {entry.name for entry in os.scandir(folder)}
        missing = []
        for utterance in utterances:
            missing_variants = [
                variant
                for variant in list_variants(utterance.digest, augment)
                if self._name_feature_file(utterance, variant) not in file_names
            ]
            if missing_variants:
                missing.append(_MissingFeatures(utterance, missing_variants))
        return missing

    def _estimate_bytes(self, missing: Sequence[_MissingFeatures]) -> int:
        """Return about how much disk space the missing features will take."""
        frame_count = 0
        for utterance, variants in missing:
            for variant in variants:
                frame_count += self.extractor.frame_count(
                    int(utterance.sample_count / variant.speed)
                )
        return frame_count * self.extractor.dim * np.dtype(self.extractor.cache_dtype).itemsize

    def _compute_in_parallel(self, missing: Sequence[_MissingFeatures]) -> None:
        """Compute and store the missing features on several threads, with a progress bar."""

        def compute_and_store(utterance: Utterance, variants: list[Variant]) -> None:
            samples = _read_verified_samples(utterance)
            for variant in variants:
                features = self._extract_features(samples, variant)
                file_name = self._name_feature_file(utterance, variant)
                self._store(file_name, features, self.extractor.cache_dtype)

        pool = ThreadPoolExecutor(min(torch.get_num_threads(), self.extractor.max_threads))
        try:
            jobs = [
                pool.submit(compute_and_store, utterance, variants)
                for utterance, variants in missing
            ]
            for job in tqdm(jobs, unit="utterance", disable=None, leave=False):
                job.result()
        finally:
            pool.shutdown(cancel_futures=True)  # An error or Ctrl-C must not wait for the rest.


def _read_verified_samples(utterance: Utterance) -> np.ndarray:
    """Return the utterance's samples, and raise if they have changed since the corpus was read.

    Otherwise the features of the new audio would be stored under the digest of the old audio.
    """
    samples = utterance.read()
    if digest_samples(samples) != utterance.digest:
        raise CorpusError(f"{utterance.audio}: changed while in use. Restore it, or start again.")
    return samples


def _join_digests(utterances: Sequence[Utterance]) -> str:
    return "".join(utterance.digest for utterance in utterances)


def _hash_repr(value: object) -> str:
    """Return a hash of the repr of `value`, as 16 hexadecimal digits."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _create_cache_folder(folder: Path) -> None:
    """Create `folder` if it is missing, and mark it as a cache."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        marker = folder / CACHE_MARKER
        if not marker.exists():
            marker.write_text(_CACHE_MARKER_TEXT)
    except OSError as error:
        raise _make_write_error(folder, explain_os_error(error)) from error


def _check_disk_space(folder: Path, needed_bytes: int) -> None:
    """Raise if the disk that holds `folder` has less than `needed_bytes` free."""
    free_bytes = shutil.disk_usage(folder).free
    if needed_bytes > free_bytes:
        raise _make_write_error(
            folder,
            f"it needs {_format_bytes(needed_bytes)}, and the disk has "
            f"{_format_bytes(free_bytes)} free. Make room.",
        )


def _format_bytes(byte_count: int) -> str:
    return tqdm.format_sizeof(byte_count, "B")


def _make_write_error(folder: Path, cause_and_fix: str) -> SpeechError:
    return SpeechError(
        f"{folder}: the feature cache cannot be written: {cause_and_fix} Or set data.cache_dir to "
        "another folder, or turn it off with data.cache_dir=null."
    )
