"""A corpus that has been read, audited and split."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speech.audio import SAMPLE_RATE, AudioFile
from speech.data.audio_index import AudioIndex, Facts
from speech.data.discovery import Entry, Tree
from speech.data.labels import read_labels
from speech.data.splits import (
    EXPECTED_COUNTS,
    CorpusKind,
    corpus_kind,
    hold_out_fold,
    split_speakers,
)
from speech.errors import AudioError, CorpusError, SpeechError

MAX_UTTERANCE_SECONDS = 120

_DIALECT_SENTENCES = ("sa1", "sa2")  # Every speaker reads them, so they would bias any score.


@dataclass(frozen=True, eq=False)
class Utterance:
    id: str
    speaker: str
    dialect: str
    audio: Path
    digest: str  # of the samples, so that it is the same in any container
    samples: int
    phones: tuple[str, ...]
    starts: np.ndarray
    ends: np.ndarray


@dataclass(frozen=True)
class Corpus:
    kind: CorpusKind
    root: Path
    splits: dict[str, list[Utterance]]
    problems: list[str]
    untidy: Counter[str]
    fold: str = ""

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
            digest.update(ascii((u.id, u.digest, u.phones, u.starts.tolist())).encode())
        return digest.hexdigest()[:16]

    def deviations(self) -> list[str]:
        """Why results on this corpus cannot stand beside others of its kind."""
        notes = (
            [f"damaged files were skipped ({len(self.problems)} faults)"] if self.problems else []
        )
        if self.fold:
            return [*notes, f"dev is speaker fold {self.fold}"]
        for name, (utterances, phones) in EXPECTED_COUNTS.get(self.kind, {}).items():
            found = self.splits[name]
            if len(found) != utterances:
                notes.append(f"{name} has {len(found):,} utterances, not {utterances:,}")
            elif phones not in (None, _count_phones(found)):
                notes.append(f"{name} has {_count_phones(found):,} phones, not {phones:,}")
        return notes

    def summary(self) -> str:
        generated = " (generated speech)" if self.kind == "synthetic" else ""
        lines = [f"Corpus: {self.kind}{generated} at {self.root}"]
        for name, members in self.splits.items():
            minutes = sum(u.samples for u in members) / SAMPLE_RATE / 60
            lines.append(
                f"  {name:<9} {len({u.speaker for u in members}):>4} speakers {len(members):>6,} "
                f"utterances {_count_phones(members):>8,} phones {minutes:>7.1f} min"
            )
        if self.untidy:
            counts = ", ".join(f"{count} {kind}" for kind, count in sorted(self.untidy.items()))
            lines.append(f"  Tolerated in the labels: {counts}")
        lines.extend(f"  Non-standard: {note}" for note in self.deviations())
        return "\n".join(lines)

    def damage_report(self) -> str:
        listing = "".join(f"\n  {problem}" for problem in self.problems)
        return f"{self.root}: damage found ({len(self.problems)}):{listing}"


def read_corpus(
    tree: Tree,
    split_seed: int = 0,
    fold: int | None = None,
    folds: int = 4,
    cache_dir: Path | None = None,
) -> Corpus:
    """Read every file. Damaged utterances are left out and described in `problems`."""
    speakers = split_speakers(tree, split_seed)
    if fold is not None:
        speakers = hold_out_fold(speakers, fold, folds)
    problems: list[str] = []
    untidy: Counter[str] = Counter()
    entries = (entry for entry in tree.entries if entry.name not in _DIALECT_SENTENCES)
    index = AudioIndex(cache_dir, tree.location)
    utterances = [u for entry in entries if (u := _read_entry(entry, index, problems, untidy))]
    index.save()
    leaked = _find_leaks(utterances, speakers, problems)
    splits = {
        name: [u for u in utterances if u.speaker in members and u.digest not in leaked]
        for name, members in speakers.items()
    }
    fold_name = "" if fold is None else f"{fold} of {folds}"
    return Corpus(corpus_kind(tree), tree.location, splits, problems, untidy, fold_name)


def digest_samples(samples: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(samples).data).hexdigest()[:32]


def _count_phones(utterances: Sequence[Utterance]) -> int:
    return sum(len(u.phones) - u.phones.count("q") for u in utterances)


def _read_entry(
    entry: Entry, index: AudioIndex, problems: list[str], untidy: Counter[str]
) -> Utterance | None:
    if entry.labels is None:
        problems.append(f"{entry.audio[0]}: its .phn label file is missing. Restore it.")
        return None
    audio, digest, samples, errors = None, "", None, []
    for twin in entry.audio:
        try:
            audio, (digest, samples) = twin, index.facts(twin, _read_facts)
            break
        except AudioError as error:
            errors.append(str(error))
    if samples is None:
        problems.extend(errors or [f"{entry.labels}: its audio file is missing. Restore it."])
    try:
        labels = read_labels(entry.labels, samples)
    except SpeechError as error:
        problems.append(str(error))
        return None
    problems.extend(labels.problems)
    if audio is None or samples is None or labels.problems:
        return None
    untidy.update(labels.untidy)
    return Utterance(
        entry.id, entry.speaker, entry.dialect, audio, digest, samples,
        tuple(labels.phones), np.array(labels.starts), np.array(labels.ends),
    )  # fmt: skip


def _read_facts(path: Path) -> Facts:
    file = AudioFile(path)
    if file.rate != SAMPLE_RATE:
        raise AudioError(
            f"{path}: sampled at {file.rate} Hz, and label times count 16,000 Hz samples. "
            "Resample it to 16 kHz."
        )
    if file.frames > MAX_UTTERANCE_SECONDS * SAMPLE_RATE:
        raise AudioError(f"{path}: longer than {MAX_UTTERANCE_SECONDS} s. Cut it into utterances.")
    samples = np.concatenate(list(file.blocks()))
    if not samples.any():
        raise AudioError(f"{path}: empty: every sample is zero. Copy or convert it again.")
    return digest_samples(samples), len(samples)


def _find_leaks(
    utterances: list[Utterance], speakers: dict[str, set[str]], problems: list[str]
) -> set[str]:
    """The digests of audio that stands in two splits."""
    split_of = {s: name for name, members in reversed(speakers.items()) for s in members}
    copies = defaultdict(list)
    for utterance in utterances:
        copies[utterance.digest].append(utterance)
    leaked = set()
    for digest, same in copies.items():
        if len({split_of[u.speaker] for u in same}) > 1:
            places = " and ".join(f"{u.audio} ({split_of[u.speaker]})" for u in same)
            problems.append(
                f"{places}: the same audio in two splits. Restore the overwritten file."
            )
            leaked.add(digest)
    return leaked
