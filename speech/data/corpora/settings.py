"""The `data.*` settings: which corpus a run reads, how it gets its phones, and how it is split."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from speech.errors import require
from speech.files import expand_path

# Part of a generated corpus's folder name. Increase it when the output of synthetic.py changes, so
# that a corpus from an older version is not reused.
GENERATOR_VERSION = 1

# The lowest and the highest value of each field of SyntheticSettings.
_SYNTHETIC_RANGES = {
    "train_speakers": (1, 10_000),
    "dev_speakers": (1, 50),
    "test_speakers": (1, 24),
    "other_test_speakers": (0, 1_000),
    "utterances": (3, 10),
    "words": (1, 40),
    "seed": (0, 2**32 - 1),
}
_MAX_CORPUS_WEIGHT = 100
# These corpora can be found, downloaded or generated when no folder is named.
_SOURCES_WITH_DEFAULT_ROOT = ("timit", "sample", "synthetic", "librispeech")


@dataclass(frozen=True)
class SyntheticSettings:
    """`data.synthetic.*`: the size of the generated corpus.

    TIMIT itself has 462 train, 50 dev, 24 test and 94 other test speakers. Each reads 10 utterances
    of about 7 words.
    """

    # The number of speakers in the training split, from 1 to 10,000.
    train_speakers: int = 12

    # The number of speakers in the dev split, from 1 to 50. They take TIMIT's dev speaker ids.
    dev_speakers: int = 3

    # The number of speakers in the test split, from 1 to 24. They take TIMIT's core test ids.
    test_speakers: int = 4

    # The number of speakers who are only in the complete test set, `test_full`, from 0 to 1,000.
    other_test_speakers: int = 0

    # The number of utterances of each speaker, from 3 to 10. Two of them are SA1 and SA2, the
    # sentences that every TIMIT speaker reads, which are in no split.
    utterances: int = 10

    # The average number of invented words in a sentence, from 1 to 40.
    words: int = 3

    # The seed of the voices and the sentences. The same settings always give the same corpus.
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (lowest, highest) in _SYNTHETIC_RANGES.items():
            is_in_range = lowest <= getattr(self, name) <= highest
            require(is_in_range, f"{name} must be from {lowest} to {highest:,}")

    @property
    def folder_name(self) -> str:
        """The corpus's folder name: the version and all settings, such as `v1-12-3-4-0-10-3-0`."""
        values = "-".join(str(value) for value in asdict(self).values())
        return f"v{GENERATOR_VERSION}-{values}"


@dataclass(frozen=True)
class OtherCorpus:
    """`data.others.NAME.*`: one more corpus, whose speech is added to the training split."""

    # The corpus's folder. It may be left out if `source` is timit, sample, synthetic or
    # librispeech.
    root: str | None = None

    # The corpus's format, with the same choices as `data.source`.
    source: str = "auto"

    # How many times each of its utterances is trained on per epoch, above 0 and up to 100. The
    # corpus in `data.root` has the weight 1. With 0.25, each is used in one epoch out of four.
    weight: float = 1.0

    # Which of its utterances are trained on. `train` keeps its dev and test speakers out of
    # training, so that a model can be scored on them later. `all` uses them too.
    split: Literal["train", "all"] = "train"

    def __post_init__(self) -> None:
        require(
            0 < self.weight <= _MAX_CORPUS_WEIGHT,
            f"weight must be above 0 and at most {_MAX_CORPUS_WEIGHT}, not {self.weight}",
        )
        if self.source not in _SOURCES_WITH_DEFAULT_ROOT:
            require(bool(self.root), "root must name the corpus's folder")


@dataclass(frozen=True)
class DataSettings:
    """`data.*`: the corpus of a run. docs/data.md has examples."""

    # The corpus, or its format. In train.py, `data=NAME` sets it.
    #   auto         Detect the format from the files. It never uses the network.
    #   timit        The full TIMIT corpus. Anything smaller is an error.
    #   sample       The free 16-speaker subset of TIMIT. It is downloaded if no copy is found.
    #   synthetic    Generated speech in TIMIT's format.
    #   librispeech  LibriSpeech's format. Without `root`, Mini LibriSpeech is downloaded.
    #   speechocean  The corpus speechocean762.
    #   folder       Recordings, each with a .TextGrid, .phn, .lab or .txt file beside it.
    #   kaldi        Kaldi data directories.
    source: str = "auto"

    # The corpus's folder. Without it, `auto` and `timit` try $TIMIT_ROOT and then search data/.
    # If that finds nothing, `auto` uses generated speech.
    root: str | None = None

    # The folder for the feature cache and for the results of checking the corpus's files. With
    # None, features are computed again at every use, and every run checks every file.
    cache_dir: str | None = "data/cache"

    # Whether to continue without damaged (missing, unreadable or invalid) files, and mark the
    # results as non-standard. By default, a damaged file stops the run.
    skip_damaged: bool = False

    # The seed that draws the dev and test speakers, a tenth of all speakers each. It has no effect
    # on a split that is standard, that has a folder in the corpus, or whose speakers are named.
    split_seed: int = 0

    # For k-fold cross-validation: the fold that is the dev split, from 0 to `folds` - 1. The train
    # and dev speakers are pooled and divided into folds, and the other folds are trained on. The
    # test split does not change. None turns cross-validation off.
    fold: int | None = None

    # The number of folds, which is the k of k-fold cross-validation. It is used only with `fold`.
    folds: int = 4

    # Whether to read TIMIT's format as the older releases did that wrote checkpoint format 1. It is
    # set when such a checkpoint is loaded, so that the run keeps its utterances. The TRAIN and TEST
    # folders of a user's own corpus are then ignored. Labels that end more than 50 ms after the
    # audio count as damage, even if only the final pause does so.
    legacy_rules: bool = False

    # The lexicon: a file of pronunciations, for transcripts that are words. If it is in ARPAbet, it
    # adds to CMUdict, and G2P pronounces the out-of-vocabulary (OOV) words. If it uses another
    # phone set and `language` is not set, OOV words become spoken noise, `spn`.
    dictionary: str | None = None

    # The language of transcripts that are words: a code such as `cs`, whose words eSpeak NG then
    # pronounces, or `ipa` if they are written in IPA. The dictionary comes first. The model
    # remembers the language. None means English, or the language of the dictionary.
    language: str | None = None

    # A file that lists the model's phone inventory. With None, the inventory holds the phones of
    # the training split and of the lexicon. A corpus in TIMIT's format ignores it.
    phones: str | None = None

    # The name of the TextGrid tier that holds phones with their times. None takes the tier named
    # `phones`, if there is one.
    tier: str | None = None

    # The ids of the speakers who form the dev split, such as [alice,bob]. They replace a standard
    # or random split. It is an error to set this for a corpus that has a dev folder.
    dev_speakers: tuple[str | int, ...] = ()

    # The ids of the speakers who form the test split. They replace a standard or random split. It
    # is an error to set this for a corpus that has a test folder.
    test_speakers: tuple[str | int, ...] = ()

    # The size of the generated corpus, when one is used. See SyntheticSettings.
    synthetic: SyntheticSettings = field(default_factory=SyntheticSettings)

    # Whether an English lexicon's unstressed AH0 and ER0 become the separate phones AX and AXR.
    # They are still scored as AH and ER.
    schwa: bool = False

    # More corpora to train on, each under a name of your choice. See OtherCorpus. The dev and test
    # splits still come from the corpus that `source` and `root` name.
    others: dict[str, OtherCorpus] = field(default_factory=dict)

    def __post_init__(self) -> None:
        in_both_splits = set(map(str, self.dev_speakers)) & set(map(str, self.test_speakers))
        require(
            not in_both_splits,
            f"dev_speakers and test_speakers both list {min(in_both_splits, default='')}",
        )
        require(self.folds >= 2, f"folds must be 2 or more, not {self.folds}")
        if self.fold is not None:
            require(
                0 <= self.fold < self.folds,
                f"fold must be from 0 to {self.folds - 1}, not {self.fold}",
            )

    @property
    def cache(self) -> Path | None:
        """`cache_dir` as a path, or None if caching is off."""
        return expand_path(self.cache_dir) if self.cache_dir else None

    def of_other(self, name: str) -> "DataSettings":
        """Return the settings with which the corpus `others[name]` is read.

        Settings that apply only to the main corpus, such as `dev_speakers`, keep their defaults.
        """
        other = self.others[name]
        return DataSettings(
            source=other.source,
            root=other.root,
            cache_dir=self.cache_dir,
            skip_damaged=self.skip_damaged,
            split_seed=self.split_seed,
            dictionary=self.dictionary,
            language=self.language,
            synthetic=self.synthetic,
            schwa=self.schwa,
        )
