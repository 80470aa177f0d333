"""Which corpus a set of speakers is, and which of them go in which split."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Literal

from speech.data.corpora.formats.timit_tree import TimitTree
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError, require, suggest_name

CorpusKind = Literal["timit", "sample", "synthetic", "custom"]

DEV_SPEAKERS = tuple(
    """fadg0 faks0 fcal1 fcmh0 fdac1 fdms0 fdrw0 fedw0 fgjd0 fjem0 fjmg0 fjsj0 fkms0 fmah0
    fmml0 fnmr0 frew0 fsem0 majc0 mbdg0 mbns0 mbwm0 mcsh0 mdlf0 mdls0 mdvc0 mers0 mgjf0
    mglb0 mgwt0 mjar0 mjfc0 mjsw0 mmdb1 mmdm2 mmjr0 mmwh0 mpdf0 mrcs0 mreb0 mrjm4 mrjr0
    mroa0 mrtk0 mrws1 mtaa0 mtdt0 mteb0 mthc0 mwjg0""".split()
)
CORE_TEST_SPEAKERS = tuple(
    """fdhc0 felc0 fjlm0 fmgd0 fmld0 fnlp0 fpas0 fpkt0 mbpm0 mcmj0 mdab0 mgrt0 mjdh0 mjln0
    mjmp0 mklt0 mlll0 mlnt0 mnjm0 mpam0 mtas1 mtls0 mwbt0 mwew0""".split()
)
SAMPLE_SPLITS = {
    "train": {
        "faem0", "falk0", "fapb0", "fbcg1", "ftlg0", "madd0", "maeb0", "marc0", "mbcg0", "mcpm0",
    },
    "dev": {"falr0", "mbma1"},
    "test": {"fblv0", "fvmh0", "madc0", "mbgt0"},
}  # fmt: skip
TIMIT_SPEAKER_COUNT = 630
# Mini LibriSpeech's train-clean-5 has no dev or test part, so this split is the project's own.
MINI_LIBRISPEECH_SPLITS: dict[str, tuple[str | int, ...]] = {
    "test": (1898, 5789, 2136, 7312),
    "dev": (3947, 6848),
}
_MINI_LIBRISPEECH_SPEAKERS = set(
    """19 32 118 163 226 332 460 669 1088 1737 1867 1898 1970 2136 2416 3242 3526 3664 3947
    4640 4680 5789 6272 6848 7312 7367 7859 8629""".split()
)

# Utterances and, where they are published, reference phones.
EXPECTED_COUNTS: dict[str, dict[str, tuple[int, int | None]]] = {
    "timit": {
        "train": (3696, None),
        "dev": (400, 15057),
        "test": (192, 7215),
        "test_full": (1344, None),
    },
    "sample": {"train": (80, 3036), "dev": (16, 605), "test": (32, 1252)},
}

_HELD_OUT_SHARE = 0.1


def identify_corpus(tree: TimitTree) -> CorpusKind:
    """A corpus that lost some speakers keeps its kind, and its results are marked."""
    if tree.generated:
        return "synthetic"
    speakers, official = tree.speakers, {*DEV_SPEAKERS, *CORE_TEST_SPEAKERS}
    if len(speakers & official) > len(official) / 2:
        return "timit"
    sample = set().union(*SAMPLE_SPLITS.values())
    return "sample" if speakers <= sample and len(speakers) > len(sample) / 2 else "custom"


def split_speakers(tree: TimitTree, seed: int = 0) -> dict[str, set[str]]:
    """The standard splits. For a custom corpus, the draw that format version 1 made."""
    kind, speakers = identify_corpus(tree), tree.speakers
    if kind == "sample":
        return {name: members & speakers for name, members in SAMPLE_SPLITS.items()}
    if kind == "custom":
        if len(speakers) < 3:
            raise CorpusError(
                f"{tree.root}: has {len(speakers)} speaker folders, and train, dev and test need "
                "one each. Give every speaker a folder, and name the folder above them."
            )
        order, held = _shuffled(speakers, seed), max(1, round(_HELD_OUT_SHARE * len(speakers)))
        test, dev, train = order[:held], order[held : 2 * held], order[2 * held :]
        return {"train": set(train), "dev": set(dev), "test": set(test)}
    dev_set, core = speakers & set(DEV_SPEAKERS), speakers & set(CORE_TEST_SPEAKERS)
    test_full = _test_speakers(tree, core) | dev_set | core
    return {"train": speakers - test_full, "dev": dev_set, "test": core, "test_full": test_full}


def hold_out_fold(
    splits: dict[str, list[Utterance]], speakers: set[str], fold: int, folds: int
) -> dict[str, list[Utterance]]:
    """Pool train and dev, and make one of `folds` groups of their `speakers` the dev split."""
    require(
        folds <= len(speakers),
        f"data.folds cannot exceed the {len(speakers)} train and dev speakers",
    )
    by_sex = sorted(_shuffled(speakers, seed=0), key=lambda speaker: speaker[0])
    dev, pool = (
        set(by_sex[fold::folds]),
        sorted(splits["train"] + splits["dev"], key=lambda u: u.id),
    )
    train = [utterance for utterance in pool if utterance.speaker not in dev]
    return {**splits, "train": train, "dev": [u for u in pool if u.speaker in dev]}


def split_utterances(
    utterances: Sequence[Utterance], settings: DataSettings, root: Path
) -> tuple[dict[str, list[Utterance]], list[str]]:
    """By the corpus's own folders, else the named speakers, else a seeded draw. With notes."""
    splits: dict[str, list[Utterance]] = {"train": [], "dev": [], "test": []}
    own_parts = len({utterance.part or "train" for utterance in utterances}) > 1
    for utterance in utterances:
        splits[(own_parts and utterance.part) or "train"].append(utterance)

    def move(name: str, is_held: Callable[[Utterance], bool]) -> None:
        splits[name] = [u for u in splits["train"] if is_held(u)]
        splits["train"] = [u for u in splits["train"] if not is_held(u)]

    speakers = {utterance.speaker for utterance in splits["train"]}
    named = {"test": settings.test_speakers, "dev": settings.dev_speakers}
    if not (own_parts or any(named.values())) and speakers == _MINI_LIBRISPEECH_SPEAKERS:
        named = MINI_LIBRISPEECH_SPLITS
    for name, names in named.items():
        if names and splits[name]:
            raise CorpusError(
                f"{root}: has a {name} folder of its own. Leave out data.{name}_speakers."
            )
        if names:
            move(name, _among(_find_speakers(names, speakers, root), "speaker"))

    notes, open_splits = [], [name for name in named if not splits[name]]
    by = "speaker" if len({u.speaker for u in splits["train"]}) > len(open_splits) else "id"
    order = _shuffled({getattr(u, by) for u in splits["train"]}, settings.split_seed)
    held = max(1, round(_HELD_OUT_SHARE * len(order)))
    for index, name in enumerate(open_splits):
        move(name, _among(set(order[index * held : (index + 1) * held]), by))
    if open_splits and by == "id":
        notes.append("there are too few speakers, so the corpus is split by utterance")
    return splits, notes


def _among(values: set[str], field: str) -> Callable[[Utterance], bool]:
    return lambda utterance: getattr(utterance, field) in values


def _find_speakers(names: Sequence[str | int], speakers: set[str], root: Path) -> set[str]:
    """YAML reads 007 as the number 7, and people mix letter cases."""
    loosely = {speaker.lower().lstrip("0"): speaker for speaker in speakers}
    found = set()
    for name in map(str, names):
        if name not in speakers and name.lower().lstrip("0") not in loosely:
            raise CorpusError(
                f"{root}: has no training speaker {name}. {suggest_name(name, speakers)}"
            )
        found.add(name if name in speakers else loosely[name.lower().lstrip("0")])
    return found


def _test_speakers(tree: TimitTree, core: set[str]) -> set[str]:
    if {"train", "test"} <= {entry.part for entry in tree.entries}:
        return {entry.speaker for entry in tree.entries if entry.part == "test"}
    # With no TRAIN and TEST folders: TEST is everyone who reads a core speaker's SX sentence.
    sentences = {e.name for e in tree.entries if e.speaker in core and e.name.startswith("sx")}
    return {entry.speaker for entry in tree.entries if entry.name in sentences}


def _shuffled(speakers: Collection[str], seed: int) -> Sequence[str]:
    """A hash, unlike a library's generator, gives the same order in every release."""
    return sorted(speakers, key=lambda name: hashlib.sha256(ascii((seed, name)).encode()).digest())
