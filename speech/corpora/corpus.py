"""A corpus that has been read, checked and split."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from speech.audio import SAMPLE_RATE
from speech.corpora.audio_index import AudioIndex
from speech.corpora.findings import Findings
from speech.corpora.formats.timit import read_timit
from speech.corpora.formats.timit_tree import Tree
from speech.corpora.settings import DataSettings
from speech.corpora.splits import (
    EXPECTED_COUNTS,
    CorpusKind,
    corpus_kind,
    hold_out_fold,
    split_speakers,
)
from speech.corpora.utterance import Utterance
from speech.errors import CorpusError
from speech.text.inventory import Inventory
from speech.text.timit import timit_inventory


@dataclass(frozen=True)
class Corpus:
    kind: CorpusKind
    root: Path
    splits: dict[str, list[Utterance]]
    inventory: Inventory  # of its labels
    findings: Findings
    fold: str = ""

    @property
    def problems(self) -> list[str]:
        return self.findings.problems

    def _count_phones(self, utterances: Sequence[Utterance]) -> int:
        return sum(len(self.inventory.scored(u.phones)) for u in utterances)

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
        if doubts := self.findings.doubts:
            notes.append(f"some audio is repeated or has copies that differ ({len(doubts)} cases)")
        if self.fold:
            return [*notes, f"dev is speaker fold {self.fold}"]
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
        lines.extend(f"  Warning: {doubt}" for doubt in self.findings.doubts)
        lines.extend(f"  Non-standard: {note}" for note in self.deviations())
        return "\n".join(lines)

    def damage_report(self) -> str:
        listing = "".join(f"\n  {problem}" for problem in self.problems)
        return f"{self.root}: damage found ({len(self.problems)}):{listing}"


def read_corpus(
    tree: Tree, settings: DataSettings | None = None, cache_dir: Path | None = None
) -> Corpus:
    """Read every file. Damaged utterances are left out and described in `problems`."""
    settings = settings or DataSettings()
    speakers = split_speakers(tree, settings.split_seed, by_folder=not settings.legacy_rules)
    if settings.fold is not None:
        speakers = hold_out_fold(speakers, settings.fold, settings.folds)
    findings, index = Findings(), AudioIndex(cache_dir, tree.location)
    utterances = list(read_timit(tree, index, findings, not settings.legacy_rules))
    index.save()
    leaked = _find_repeats(utterances, speakers, findings)
    splits = {
        name: [u for u in utterances if u.speaker in members and u.digest not in leaked]
        for name, members in speakers.items()
    }
    fold = "" if settings.fold is None else f"{settings.fold} of {settings.folds}"
    return Corpus(corpus_kind(tree), tree.location, splits, timit_inventory(), findings, fold)


def _find_repeats(
    utterances: list[Utterance], speakers: dict[str, set[str]], findings: Findings
) -> set[str]:
    """Report audio that stands twice, and return the digests of what stands in two splits."""
    split_of = {s: name for name, members in reversed(speakers.items()) for s in members}
    copies = defaultdict(list)
    for utterance in utterances:
        copies[utterance.digest].append(utterance)
    leaked = set()
    for digest, same in copies.items():
        if len(same) == 1:
            continue
        places = " and ".join(f"{u.audio} ({split_of[u.speaker]})" for u in same)
        if len({split_of[u.speaker] for u in same}) > 1:
            findings.problems.append(
                f"{places}: the same audio in two splits. Restore the overwritten file."
            )
            leaked.add(digest)
        else:
            findings.doubts.append(f"{places}: the same audio twice. Restore or remove one.")
    return leaked
