"""A corpus that has been read, checked and split."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from speech.audio import SAMPLE_RATE
from speech.data.corpora.checking import check_utterances, without_leaks
from speech.data.corpora.file_index import FileIndex
from speech.data.corpora.formats import READERS
from speech.data.corpora.formats.timit import read_timit
from speech.data.corpora.formats.timit_tree import TimitTree
from speech.data.corpora.reading import CorpusFindings, ReaderContext
from speech.data.corpora.reference_phones import Phonetics
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.splits import (
    EXPECTED_COUNTS,
    hold_out_fold,
    identify_corpus,
    split_speakers,
    split_utterances,
)
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError, setting
from speech.text.inventory import Inventory
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import NOISE
from speech.text.timit import timit_inventory

_LISTED = 1000  # faults in a report
_TIMIT_FILE = re.compile(r".*[mf][a-z]{3}\d[-_]s[aix]\d+")


@dataclass(frozen=True)
class CorpusFolder:
    """Where a corpus is that one of READERS reads. A Tree says the same of TIMIT's format."""

    source: str
    root: Path

    @property
    def location(self) -> Path:
        return self.root


@dataclass(frozen=True)
class Corpus:
    kind: str
    root: Path
    splits: dict[str, list[Utterance]]
    inventory: Inventory  # of its labels
    findings: CorpusFindings
    split_notes: list[str] = field(default_factory=list)  # How its splits are not the usual ones.
    lexicon: Lexicon | None = None  # if some of its labels are words

    @property
    def problems(self) -> list[str]:
        return self.findings.problems

    def _count_phones(self, utterances: Sequence[Utterance]) -> int:
        scoring = self.inventory.folds.get(self.inventory.scored_as, {})
        deleted = [label for label, symbol in scoring.items() if symbol is None]
        return sum(len(u.phones) - sum(map(u.phones.count, deleted)) for u in utterances)

    def split(self, name: str) -> list[Utterance]:
        if not self.splits.get(name):
            present = ", ".join(split for split, members in self.splits.items() if members)
            raise CorpusError(
                f"{self.root}: this {self.kind} corpus has no usable {name} split (it has: "
                f"{present or 'none'}). Choose another split, or name the whole corpus."
            )
        return self.splits[name]

    def fingerprint(self, split: str) -> str:
        """Equal for the same speech and labels, wherever and however they are stored."""
        digest = hashlib.sha256()
        for u in self.splits.get(split, []):
            # Without times, quoting each of the phones would be most of the work.
            labels = " ".join(u.phones) if u.times is None else u.phones
            starts = [] if u.times is None else u.starts.tolist()
            digest.update(ascii((u.id, u.digest, labels, starts)).encode())
        return digest.hexdigest()[:16]

    def deviations(self) -> list[str]:
        """Why results on this corpus cannot stand beside others of its kind."""
        notes = (
            [f"damaged files were skipped ({len(self.problems)} faults)"] if self.problems else []
        )
        if doubts := self.findings.doubts:
            notes.append(f"some audio is repeated or has copies that differ ({len(doubts)} cases)")
        if self.split_notes:
            return [*notes, *self.split_notes]
        for name, (utterances, phones) in EXPECTED_COUNTS.get(self.kind, {}).items():
            found = self.splits[name]
            if len(found) != utterances:
                notes.append(f"{name} has {len(found):,} utterances, not {utterances:,}")
            elif phones not in (None, count := self._count_phones(found)):
                notes.append(f"{name} has {count:,} phones, not {phones:,}")
        return notes

    def summary(self) -> str:
        generated = " (generated speech)" if self.kind == "synthetic" else ""
        lines = [f"Corpus: {self.kind}{generated} at {self.root}"]
        for name, members in self.splits.items():
            minutes = sum(u.samples for u in members) / SAMPLE_RATE / 60
            phones = self._count_phones(members)
            lines.append(
                f"  {name:<9} {len({u.speaker for u in members}):>4} speakers {len(members):>6,} "
                f"utterances {phones:>8,} phones {minutes:>7.1f} min"
            )
        if tolerated := self.findings.tolerated:
            counts = ", ".join(f"{count} {kind}" for kind, count in sorted(tolerated.items()))
            lines.append(f"  Tolerated in the labels: {counts}")
        if self.lexicon and self.lexicon.guesses:
            outcome = "guessed" if self.lexicon.is_english else "taken for spoken noise"
            count = len(self.lexicon.guesses)
            lines.append(f"  {count:,} words are not in the dictionary, and are {outcome}")
        for name in ("dev", "test"):
            labels = {
                phone for utterance in self.splits.get(name, []) for phone in utterance.phones
            }
            if unseen := sorted(labels - {NOISE, *self.inventory.phones}):
                lines.append(f"  Not in the training set, so errors in {name}: {' '.join(unseen)}")
        lines.extend(f"  Warning: {doubt}" for doubt in _first_of(self.findings.doubts))
        lines.extend(f"  Non-standard: {note}" for note in self.deviations())
        return "\n".join(lines)

    def damage_report(self) -> str:
        listing = "".join(f"\n  {problem}" for problem in _first_of(self.problems))
        return f"{self.root}: damage found ({len(self.problems)}):{listing}"


def _first_of(lines: list[str]) -> list[str]:
    return (
        lines if len(lines) <= _LISTED else [*lines[:_LISTED], f"and {len(lines) - _LISTED:,} more"]
    )


def read_corpus(
    place: TimitTree | CorpusFolder,
    settings: DataSettings | None = None,
    cache_dir: Path | None = None,
    whole: bool = False,
) -> Corpus:
    """Read every file. Damaged utterances are left out and described in `problems`.

    With `whole`, the only split is `all`.
    """
    settings = settings or DataSettings()
    reading = ReaderContext(place.location, settings, FileIndex(cache_dir, place.location))
    findings, phonetics = reading.findings, None
    if isinstance(place, TimitTree):
        kind: str = identify_corpus(place)
        _refuse_flattened(place)
        utterances = list(read_timit(reading, place))
    else:
        kind = place.source
        utterances = sorted(check_utterances(READERS[kind](reading), reading), key=lambda u: u.id)
        phonetics = Phonetics(utterances, reading)
        utterances = _with_phones(utterances, phonetics, reading)
    reading.index.save()
    if not utterances and not findings.problems:
        raise CorpusError(
            f"{place.root}: holds no {kind} corpus. Check the path and {setting('data')}."
        )

    if whole:
        splits = {"all": utterances}
        notes = ["all of the corpus is scored, not a standard split"] * (kind in EXPECTED_COUNTS)
    else:
        splits, notes = _split(utterances, place, kind, settings)
    splits = without_leaks(splits, findings)
    if phonetics is None:
        return Corpus(kind, place.location, splits, timit_inventory(), findings, notes)
    # A list of phones need cover only what is trained on.
    inventory = phonetics.inventory(splits.get("train", [] if settings.phones else utterances))
    return Corpus(kind, place.location, splits, inventory, findings, notes, phonetics.lexicon)


def _split(
    utterances: list[Utterance], place: TimitTree | CorpusFolder, kind: str, settings: DataSettings
) -> tuple[dict[str, list[Utterance]], list[str]]:
    named, pool = settings.dev_speakers or settings.test_speakers, None
    if isinstance(place, TimitTree) and not named and (kind != "custom" or settings.legacy_rules):
        speakers, notes = split_speakers(place, settings.split_seed), list[str]()
        splits = {
            name: [u for u in utterances if u.speaker in own] for name, own in speakers.items()
        }
        pool = speakers["train"] | speakers["dev"]
    else:
        splits, notes = split_utterances(utterances, settings, place.root)
        notes += ["the user chose the held-out speakers"] if kind in EXPECTED_COUNTS else []
    if settings.fold is not None:
        pool = pool or {utterance.speaker for utterance in splits["train"] + splits["dev"]}
        splits = hold_out_fold(splits, pool, settings.fold, settings.folds)
        notes.append(f"dev is speaker fold {settings.fold} of {settings.folds}")
    return splits, notes


def _with_phones(
    utterances: list[Utterance], phonetics: Phonetics, reading: ReaderContext
) -> list[Utterance]:
    labelled = list(map(phonetics.labelled, utterances))
    for utterance in (u for u in labelled if not u.phones):
        if utterance.words and utterance.words.strip():  # Only notes such as [noise].
            reading.findings.tolerated["utterances without a word, which are left out"] += 1
        else:
            problem = f"{utterance.place}: its transcript is empty. Write in it what is said."
            reading.findings.problems.append(problem)
    return [utterance for utterance in labelled if utterance.phones]


def _refuse_flattened(tree: TimitTree) -> None:
    if len(tree.speakers) < 3 and all(_TIMIT_FILE.fullmatch(e.name) for e in tree.entries):
        raise CorpusError(
            f"{tree.location}: is TIMIT flattened into one folder, with the speakers in the files' "
            "names. Restore a folder for each speaker for the standard splits and scores, or "
            f"train on it as it is with {setting('data', 'folder')}."
        )
