"""Divide a corpus into speaker-disjoint train, dev and test splits.

TIMIT, its free subset that NLTK distributes (the "sample"), and generated speech have standard
splits, whose speakers and sizes are listed below. In any other corpus, or if the user names
speakers, dev and test each come from the first of these that applies:

1. The corpus's folder of that name.
2. The speakers in `data.dev_speakers` or `data.test_speakers`, or those listed below for Mini
   LibriSpeech.
3. A tenth of the speakers, drawn by `data.split_seed`.

With `data.fold`, train and dev are then divided again, for k-fold cross-validation.
"""

import hashlib
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Literal, NamedTuple

from speech.data.corpora.formats.timit_tree import TimitTree
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError, require, suggest_name

# Which corpus a folder in TIMIT's format holds. "custom" is any other, such as a user's own.
CorpusKind = Literal["timit", "sample", "synthetic", "custom"]
# Utterances by the name of their split.
Splits = dict[str, list[Utterance]]

# The fraction of the speakers that is drawn for dev, and again for test.
_HELD_OUT_FRACTION = 0.1
# Added to errors about `data.dev_speakers` and `data.test_speakers`. evaluate.py reads these from
# the checkpoint, so its user cannot correct them.
_EVALUATION_ADVICE = "To evaluate a run on a different corpus, use split=all."


# ---- The speakers and sizes of the standard splits ----

TIMIT_SPEAKER_COUNT = 630

# TIMIT's 50 dev speakers, as in Kaldi's recipe egs/timit/s5. They are in the corpus's TEST folder.
DEV_SPEAKERS = tuple(
    """fadg0 faks0 fcal1 fcmh0 fdac1 fdms0 fdrw0 fedw0 fgjd0 fjem0 fjmg0 fjsj0 fkms0 fmah0
    fmml0 fnmr0 frew0 fsem0 majc0 mbdg0 mbns0 mbwm0 mcsh0 mdlf0 mdls0 mdvc0 mers0 mgjf0
    mglb0 mgwt0 mjar0 mjfc0 mjsw0 mmdb1 mmdm2 mmjr0 mmwh0 mpdf0 mrcs0 mreb0 mrjm4 mrjr0
    mroa0 mrtk0 mrws1 mtaa0 mtdt0 mteb0 mthc0 mwjg0""".split()
)

# The 24 speakers of TIMIT's core test set, on which phone error rates are published.
CORE_TEST_SPEAKERS = tuple(
    """fdhc0 felc0 fjlm0 fmgd0 fmld0 fnlp0 fpas0 fpkt0 mbpm0 mcmj0 mdab0 mgrt0 mjdh0 mjln0
    mjmp0 mklt0 mlll0 mlnt0 mnjm0 mpam0 mtas1 mtls0 mwbt0 mwew0""".split()
)

# All 16 speakers of the TIMIT sample are in TIMIT's TRAIN folder, so this project chose this split.
SAMPLE_SPLITS = {
    "train": set("faem0 falk0 fapb0 fbcg1 ftlg0 madd0 maeb0 marc0 mbcg0 mcpm0".split()),
    "dev": {"falr0", "mbma1"},
    "test": {"fblv0", "fvmh0", "madc0", "mbgt0"},
}
SAMPLE_SPEAKERS = SAMPLE_SPLITS["train"] | SAMPLE_SPLITS["dev"] | SAMPLE_SPLITS["test"]

# Mini LibriSpeech's train-clean-5 has no dev or test speakers, so this project chose some.
MINI_LIBRISPEECH_SPEAKERS = set(
    """19 32 118 163 226 332 460 669 1088 1737 1867 1898 1970 2136 2416 3242 3526 3664 3947
    4640 4680 5789 6272 6848 7312 7367 7859 8629""".split()
)
MINI_LIBRISPEECH_DEV_SPEAKERS = ("3947", "6848")
MINI_LIBRISPEECH_TEST_SPEAKERS = ("1898", "5789", "2136", "7312")


class SplitSize(NamedTuple):
    """How many utterances a complete split has, and how many reference phones, if that is known."""

    utterances: int
    phones: int | None = None


# By corpus, and then by split. "test_full" is all of TIMIT's TEST folder. If a split has another
# size, the results are marked as non-standard.
STANDARD_SPLIT_SIZES = {
    "timit": {
        "train": SplitSize(utterances=3696),
        "dev": SplitSize(utterances=400, phones=15057),
        "test": SplitSize(utterances=192, phones=7215),
        "test_full": SplitSize(utterances=1344),
    },
    "sample": {
        "train": SplitSize(utterances=80, phones=3036),
        "dev": SplitSize(utterances=16, phones=605),
        "test": SplitSize(utterances=32, phones=1252),
    },
}


# ---- Splitting a corpus ----


def identify_corpus(tree: TimitTree) -> CorpusKind:
    """Return which corpus a folder in TIMIT's format holds, judged by its speaker ids.

    More than half of the known speakers are enough. An incomplete copy is thus still recognised,
    and its results are marked as non-standard (see `Corpus.deviations`).
    """
    if tree.is_generated:
        return "synthetic"
    speakers = tree.speakers
    timit_held_out_speakers = {*DEV_SPEAKERS, *CORE_TEST_SPEAKERS}
    if len(speakers & timit_held_out_speakers) > len(timit_held_out_speakers) / 2:
        return "timit"
    if speakers <= SAMPLE_SPEAKERS and len(speakers) > len(SAMPLE_SPEAKERS) / 2:
        return "sample"
    return "custom"


def split_corpus(
    utterances: Sequence[Utterance], settings: DataSettings, root: Path, tree: TimitTree | None
) -> tuple[Splits, list[str]]:
    """Return the splits, and notes on how they differ from the usual ones.

    `tree` is None unless the corpus is in TIMIT's format. `root` is for error messages.
    """
    notes: list[str] = []
    if tree is not None and _uses_standard_or_legacy_splits(tree, settings):
        speakers_by_split = split_speakers(tree, settings.split_seed)
        splits = {
            name: [utterance for utterance in utterances if utterance.speaker in speakers]
            for name, speakers in speakers_by_split.items()
        }
        # This includes speakers whose files are all damaged, so damage does not change the folds.
        fold_speakers = speakers_by_split["train"] | speakers_by_split["dev"]
    else:
        splits = _split_by_folders(utterances)
        _hold_out_named_speakers(splits, settings, root)
        notes += _draw_missing_splits(splits, settings.split_seed)
        if tree is not None and identify_corpus(tree) in STANDARD_SPLIT_SIZES:
            notes.append("the user chose the held-out speakers")
        fold_speakers = _collect_speakers(splits["train"] + splits["dev"])

    if settings.fold is not None:
        splits = _hold_out_fold(splits, fold_speakers, settings.fold, settings.folds)
        notes.append(f"dev is speaker fold {settings.fold} of {settings.folds}")
    return splits, notes


def _uses_standard_or_legacy_splits(tree: TimitTree, settings: DataSettings) -> bool:
    """Return whether the standard splits apply, or the random ones of `data.legacy_rules`."""
    if settings.dev_speakers or settings.test_speakers:
        return False
    return identify_corpus(tree) != "custom" or settings.legacy_rules


def split_speakers(tree: TimitTree, seed: int = 0) -> dict[str, set[str]]:
    """Return the speakers of each standard split of a corpus in TIMIT's format.

    A custom corpus has no standard splits. Its speakers are drawn with `seed`, as older releases
    drew them (see `data.legacy_rules`).
    """
    kind = identify_corpus(tree)
    speakers = tree.speakers
    if kind == "sample":
        return {name: members & speakers for name, members in SAMPLE_SPLITS.items()}
    if kind == "custom":
        return _draw_legacy_splits(tree, seed)

    dev_speakers = speakers & set(DEV_SPEAKERS)
    core_speakers = speakers & set(CORE_TEST_SPEAKERS)
    all_test_speakers = _find_timit_test_speakers(tree, core_speakers)
    all_test_speakers |= dev_speakers | core_speakers
    return {
        "train": speakers - all_test_speakers,
        "dev": dev_speakers,
        "test": core_speakers,
        "test_full": all_test_speakers,
    }


def _find_timit_test_speakers(tree: TimitTree, core_speakers: set[str]) -> set[str]:
    """Return the speakers of TIMIT's TEST folder, even if the copy has no such folder."""
    predefined_splits = {entry.predefined_split for entry in tree.entries}
    if {"train", "test"} <= predefined_splits:
        return {entry.speaker for entry in tree.entries if entry.predefined_split == "test"}
    # TIMIT's TEST holds everyone who reads one of the SX sentences of a core test speaker.
    core_sentences = {
        entry.sentence
        for entry in tree.entries
        if entry.speaker in core_speakers and entry.sentence.startswith("sx")
    }
    return {entry.speaker for entry in tree.entries if entry.sentence in core_sentences}


def _draw_legacy_splits(tree: TimitTree, seed: int) -> dict[str, set[str]]:
    """Draw the test and dev speakers as older releases did, ignoring the split folders."""
    speakers = _shuffle_by_hash(tree.speakers, seed)
    if len(speakers) < 3:
        raise CorpusError(
            f"{tree.root}: has {len(speakers)} speaker folders, and train, dev and test need "
            "one each. Give every speaker a folder, and name the folder above them."
        )
    held_out_count = _count_held_out(len(speakers))
    return {
        "train": set(speakers[2 * held_out_count :]),
        "dev": set(speakers[held_out_count : 2 * held_out_count]),
        "test": set(speakers[:held_out_count]),
    }


def _split_by_folders(utterances: Sequence[Utterance]) -> Splits:
    """Return the splits that the corpus defines. All other utterances are in "train"."""
    splits: Splits = {"train": [], "dev": [], "test": []}
    for utterance in utterances:
        splits[utterance.predefined_split or "train"].append(utterance)
    nonempty_splits = [name for name in splits if splits[name]]
    if len(nonempty_splits) == 1:
        # A single folder, such as dev-clean, is the whole corpus, and still has to be divided.
        return {"train": list(utterances), "dev": [], "test": []}
    return splits


def _hold_out_named_speakers(splits: Splits, settings: DataSettings, root: Path) -> None:
    """Move the speakers that the settings name from "train" to "test" and "dev", in place.

    If they name none and the corpus is Mini LibriSpeech, move its standard held-out speakers.
    """
    training_speakers = _collect_speakers(splits["train"])
    names_by_split: dict[str, Sequence[str | int]] = {
        "test": settings.test_speakers,
        "dev": settings.dev_speakers,
    }
    is_undivided = not (splits["dev"] or splits["test"] or any(names_by_split.values()))
    if is_undivided and training_speakers == MINI_LIBRISPEECH_SPEAKERS:
        names_by_split["test"] = MINI_LIBRISPEECH_TEST_SPEAKERS
        names_by_split["dev"] = MINI_LIBRISPEECH_DEV_SPEAKERS

    for split, names in names_by_split.items():
        if not names:
            continue
        if splits[split]:
            raise CorpusError(
                f"{root}: has a {split} folder of its own. Leave out data.{split}_speakers. "
                f"{_EVALUATION_ADVICE}"
            )
        speakers = set()
        for name in map(str, names):
            speaker = _match_speaker(name, training_speakers)
            if speaker is None:
                raise CorpusError(
                    f"{root}: has no training speaker {name}. "
                    f"{suggest_name(name, training_speakers)} Correct data.{split}_speakers. "
                    f"{_EVALUATION_ADVICE}"
                )
            speakers.add(speaker)
        _move_from_train(splits, split, attrgetter("speaker"), speakers)


def _match_speaker(name: str, speakers: set[str]) -> str | None:
    """Return the speaker id that the user means by `name`, or None if there is none.

    Letter case and leading zeros may differ, because YAML reads 007 as the number 7.
    """
    if name in speakers:
        return name
    for speaker in sorted(speakers):
        if speaker.lower().lstrip("0") == name.lower().lstrip("0"):
            return speaker
    return None


def _draw_missing_splits(splits: Splits, seed: int) -> list[str]:
    """Fill an empty "test" or "dev" with a tenth of the training speakers, in place.

    If no speaker would be left to train on, single utterances are drawn instead. The splits are
    then not speaker-disjoint, and the returned notes say so.
    """
    missing_splits = [name for name in ("test", "dev") if not splits[name]]
    if not missing_splits:
        return []
    has_enough_speakers = len(_collect_speakers(splits["train"])) > len(missing_splits)
    # The keys that are drawn are speaker ids, or else utterance ids.
    get_key = attrgetter("speaker" if has_enough_speakers else "id")
    keys = _shuffle_by_hash({get_key(utterance) for utterance in splits["train"]}, seed)
    held_out_count = _count_held_out(len(keys))
    for index, name in enumerate(missing_splits):
        drawn_keys = set(keys[index * held_out_count : (index + 1) * held_out_count])
        _move_from_train(splits, name, get_key, drawn_keys)
    if has_enough_speakers:
        return []
    return ["there are too few speakers, so the corpus is split by utterance"]


def _move_from_train(
    splits: Splits, target_split: str, get_key: Callable[[Utterance], str], keys: set[str]
) -> None:
    """Move the training utterances whose key, such as their speaker, is in `keys`. In place."""
    utterances = splits["train"]
    splits[target_split] = [utterance for utterance in utterances if get_key(utterance) in keys]
    splits["train"] = [utterance for utterance in utterances if get_key(utterance) not in keys]


def _hold_out_fold(splits: Splits, speakers: set[str], fold: int, fold_count: int) -> Splits:
    """Return the splits of one fold of a k-fold cross-validation over `speakers`.

    Train and dev are pooled. The speakers of the fold become dev, and the test split is unchanged.
    """
    require(
        fold_count <= len(speakers),
        f"data.folds cannot exceed the {len(speakers)} train and dev speakers",
    )
    # A TIMIT speaker id starts with f or m. Sorting by that letter, and then taking every k-th
    # speaker, gives each fold a similar share of women and men.
    speakers_by_sex = sorted(_shuffle_by_hash(speakers, seed=0), key=lambda speaker: speaker[0])
    dev_speakers = set(speakers_by_sex[fold::fold_count])
    pooled_utterances = sorted(splits["train"] + splits["dev"], key=attrgetter("id"))
    fold_splits = {**splits, "train": pooled_utterances}
    _move_from_train(fold_splits, "dev", attrgetter("speaker"), dev_speakers)
    return fold_splits


def _collect_speakers(utterances: Sequence[Utterance]) -> set[str]:
    return {utterance.speaker for utterance in utterances}


def _count_held_out(total_count: int) -> int:
    """Return how many of `total_count` speakers or utterances go into dev, or into test."""
    return max(1, round(_HELD_OUT_FRACTION * total_count))


def _shuffle_by_hash(names: Collection[str], seed: int) -> list[str]:
    """Return the names in a random order that depends only on the names and the seed.

    A library's random generator may change between releases, and a hash does not.
    """
    return sorted(names, key=lambda name: hashlib.sha256(ascii((seed, name)).encode()).digest())
