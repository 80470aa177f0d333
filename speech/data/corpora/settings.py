"""Which corpus a run reads, and how it is split."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from speech.errors import require
from speech.files import expand_path

GENERATOR_VERSION = 1
_LIMITS = {
    "train_speakers": (1, 10_000),
    "dev_speakers": (1, 50),
    "test_speakers": (1, 24),
    "other_test_speakers": (0, 1_000),
    "utterances": (3, 10),
    "words": (1, 40),
    "seed": (0, 2**32 - 1),
}


@dataclass(frozen=True)
class SyntheticSettings:
    """TIMIT's own shape is 462, 50, 24 and 94 speakers, with 10 utterances of about 7 words."""

    train_speakers: int = 12
    dev_speakers: int = 3
    test_speakers: int = 4
    other_test_speakers: int = 0
    utterances: int = 10  # for each speaker, with SA1 and SA2
    words: int = 3
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            require(low <= getattr(self, name) <= high, f"{name} must be from {low} to {high:,}")

    @property
    def folder_name(self) -> str:
        return "-".join(map(str, [f"v{GENERATOR_VERSION}", *asdict(self).values()]))


@dataclass(frozen=True)
class OtherCorpus:
    root: str | None = None
    source: str = "auto"
    weight: float = 1.0  # How often an epoch holds each utterance, where the first corpus has 1.
    split: Literal["train", "all"] = (
        "train"  # `train` leaves its own dev and test speakers unheard.
    )

    def __post_init__(self) -> None:
        require(
            0 < self.weight <= 100, f"weight must be above 0 and at most 100, not {self.weight}"
        )
        require(bool(self.root) or self.source != "auto", "root must name the corpus's folder")


@dataclass(frozen=True)
class DataSettings:
    source: str = "auto"  # auto, timit, sample, synthetic, librispeech, speechocean, folder, kaldi
    root: str | None = None  # Without it: $TIMIT_ROOT, then a corpus under data/.
    cache_dir: str | None = "data/cache"  # None computes the features again at every use.
    skip_damaged: bool = False  # Go on without damaged files, and mark the result.
    split_seed: int = 0  # Draws the held-out speakers of a corpus that names none.
    fold: int | None = None  # Pool the train and dev speakers, and hold out this group as dev.
    folds: int = 4
    # Runs of format version 1 have this, so that they keep their utterances. It ignores a custom
    # corpus's own TRAIN and TEST folders, and takes any long overrun of the labels for damage.
    legacy_rules: bool = False
    dictionary: str | None = None  # Pronunciations. In ARPAbet, they add to CMUdict's.
    phones: str | None = (
        None  # A file of the model's phones. By default, those of the training set.
    )
    tier: str | None = None  # The TextGrid tier that holds timed phones, if it is not `phones`.
    dev_speakers: tuple[str | int, ...] = ()
    test_speakers: tuple[str | int, ...] = ()
    synthetic: SyntheticSettings = field(default_factory=SyntheticSettings)
    schwa: bool = False  # An English dictionary's AH0 and ER0 become phones of their own.
    others: dict[str, OtherCorpus] = field(default_factory=dict)  # More to train on, by any name.

    def of_other(self, name: str) -> "DataSettings":
        shared = ("cache_dir", "skip_damaged", "split_seed", "dictionary", "schwa", "synthetic")
        other = self.others[name]
        return DataSettings(other.source, other.root, **{key: getattr(self, key) for key in shared})

    @property
    def cache(self) -> Path | None:
        return expand_path(self.cache_dir) if self.cache_dir else None

    def __post_init__(self) -> None:
        both = set(map(str, self.dev_speakers)) & set(map(str, self.test_speakers))
        require(not both, f"dev_speakers and test_speakers both list {min(both, default='')}")
        require(self.folds >= 2, f"folds must be 2 or more, not {self.folds}")
        in_range = self.fold is None or 0 <= self.fold < self.folds
        require(in_range, f"fold must be from 0 to {self.folds - 1}, not {self.fold}")
