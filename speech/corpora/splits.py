"""Which corpus a set of speakers is, and which of them go in which split."""

import hashlib
import itertools
from collections.abc import Collection, Sequence
from typing import Literal

from speech.corpora.formats.timit_tree import Tree
from speech.errors import CorpusError, require

CorpusKind = Literal["timit", "sample", "synthetic", "custom"]
SplitName = Literal["train", "dev", "test", "test_full"]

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


def corpus_kind(tree: Tree) -> CorpusKind:
    """A corpus that lost some speakers keeps its kind, and its results are marked."""
    if tree.generated:
        return "synthetic"
    speakers, official = tree.speakers, {*DEV_SPEAKERS, *CORE_TEST_SPEAKERS}
    if len(speakers & official) > len(official) / 2:
        return "timit"
    sample = set().union(*SAMPLE_SPLITS.values())
    return "sample" if speakers <= sample and len(speakers) > len(sample) / 2 else "custom"


def split_speakers(tree: Tree, seed: int = 0, by_folder: bool = True) -> dict[str, set[str]]:
    kind, speakers = corpus_kind(tree), tree.speakers
    if kind == "sample":
        return {name: members & speakers for name, members in SAMPLE_SPLITS.items()}
    if kind == "custom":
        if by_folder and (splits := _by_folder(tree, seed)):
            return splits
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


def hold_out_fold(splits: dict[str, set[str]], fold: int, folds: int) -> dict[str, set[str]]:
    """Pool the train and dev speakers, and make one of `folds` groups the dev split."""
    pool = splits["train"] | splits["dev"]
    require(folds <= len(pool), f"`folds` cannot exceed the {len(pool)} train and dev speakers")
    by_sex = sorted(_shuffled(pool, seed=0), key=lambda speaker: speaker[0])
    dev = set(by_sex[fold::folds])
    return {**splits, "train": pool - dev, "dev": dev}


def _by_folder(tree: Tree, seed: int) -> dict[str, set[str]] | None:
    """The corpus's own splits. One that it lacks is drawn from its training speakers."""
    splits: dict[str, set[str]] = {"train": set(), "dev": set(), "test": set()}
    for entry in tree.entries:
        splits[entry.part or "train"].add(entry.speaker)
    if not splits["train"] or not (splits["dev"] or splits["test"]):
        return None
    for one, other in itertools.combinations(splits, 2):
        if both := sorted(splits[one] & splits[other]):
            raise CorpusError(
                f"{tree.root}: the speaker {both[0]} is in both its {one} and its {other} folder. "
                "Move each speaker's files into one of them."
            )
    for name in ("test", "dev"):
        if not splits[name]:
            order = _shuffled(splits["train"], seed)
            if len(order) < 2:
                raise CorpusError(
                    f"{tree.root}: has one training speaker, and no {name} folder. Add another "
                    "speaker's folder to either."
                )
            splits[name] = set(order[: max(1, round(_HELD_OUT_SHARE * len(order)))])
            splits["train"] -= splits[name]
    return splits


def _test_speakers(tree: Tree, core: set[str]) -> set[str]:
    if {"train", "test"} <= {entry.part for entry in tree.entries}:
        return {entry.speaker for entry in tree.entries if entry.part == "test"}
    # With no TRAIN and TEST folders: TEST is everyone who reads a core speaker's SX sentence.
    sentences = {e.name for e in tree.entries if e.speaker in core and e.name.startswith("sx")}
    return {entry.speaker for entry in tree.entries if entry.name in sentences}


def _shuffled(speakers: Collection[str], seed: int) -> Sequence[str]:
    """A hash, unlike a library's generator, gives the same order in every release."""
    return sorted(speakers, key=lambda name: hashlib.sha256(ascii((seed, name)).encode()).digest())
