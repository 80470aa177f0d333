"""The Corpus class, and `read_corpus`, which reads, checks, labels and splits a corpus."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from speech.audio import SAMPLE_RATE
from speech.data.corpora.checking import check_utterances, remove_data_leakage
from speech.data.corpora.formats import READERS
from speech.data.corpora.formats.timit import read_timit
from speech.data.corpora.formats.timit_tree import TimitTree
from speech.data.corpora.reading import CorpusFindings, FileIndex, ReaderContext
from speech.data.corpora.reference_phones import PhoneLabeller, collect_phones
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.splits import STANDARD_SPLIT_SIZES, identify_corpus, split_corpus
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError, setting
from speech.text.inventory import Inventory
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import NOISE
from speech.text.timit import timit_inventory

_MAX_MESSAGES_IN_REPORT = 1000
_FINGERPRINT_HEX_DIGITS = 16


@dataclass(frozen=True)
class CorpusFolder:
    """The location of a corpus that is not in TIMIT's format. For that format, see TimitTree."""

    # The format: a key of READERS.
    source: str
    root: Path

    @property
    def location(self) -> Path:
        """The folder to give as `data.root`, to find this corpus again."""
        return self.root


# A corpus that has been found, but not yet read.
CorpusLocation = TimitTree | CorpusFolder


@dataclass(frozen=True)
class Corpus:
    """The usable utterances of a corpus, by split, with its phone inventory."""

    # In TIMIT's format "timit", "sample", "synthetic" or "custom". Otherwise the format's name.
    kind: str
    root: Path
    # "train", "dev" and "test", and for TIMIT "test_full". A corpus that is not split has "all".
    splits: dict[str, list[Utterance]]
    # The phone inventory of the labels. A model may map it to fewer phones, such as 61 to 48.
    inventory: Inventory
    # The errors and warnings from reading the corpus.
    findings: CorpusFindings
    # How the splits differ from the usual ones, in phrases that are stored with the results.
    split_notes: list[str] = field(default_factory=list)
    # None if no transcript is written in words.
    lexicon: Lexicon | None = None
    # The phones that `data.phones` lists, which decide how the lexicon's phones are spelt.
    listed_phones: tuple[str, ...] = ()

    @property
    def problems(self) -> list[str]:
        """The error messages about damaged files. Their utterances are in no split."""
        return self.findings.problems

    def split(self, name: str) -> list[Utterance]:
        """Return the utterances of a split. Raise CorpusError if it is missing or empty."""
        if not self.splits.get(name):
            usable_splits = [split for split, utterances in self.splits.items() if utterances]
            raise CorpusError(
                f"{self.root}: this {self.kind} corpus has no usable {name} split (it has: "
                f"{', '.join(usable_splits) or 'none'}). Name the folder that holds the whole "
                "corpus, or add recordings. In evaluate.py, you can also choose another split."
            )
        return self.splits[name]

    def fingerprint(self, split: str) -> str:
        """Return a hash of a split's utterance ids, samples, phones and phone start times.

        Error rates are comparable only if this hash is equal. It does not depend on where or in
        which lossless format the audio is stored. Checkpoints and results record it, so the hashed
        text must stay exactly as it is.
        """
        hasher = hashlib.sha256()
        for utterance in self.splits.get(split, []):
            hasher.update(_encode_with_phones(utterance))
        return hasher.hexdigest()[:_FINGERPRINT_HEX_DIGITS]

    def source_fingerprint(self, split: str) -> str:
        """Return a hash like `fingerprint`, of only what the user's files say about a split.

        In place of the phones that the text front end derived, it hashes their sources: the
        transcripts, the user's dictionary, the language and `data.phones`. So a change of the front
        end's rules does not change it. Checkpoints record it, so the hashed text must not change.
        """
        utterances = self.splits.get(split, [])
        hasher = hashlib.sha256()
        for utterance in utterances:
            if utterance.from_dictionary:
                hasher.update(ascii((utterance.id, utterance.digest, utterance.words)).encode())
            else:
                hasher.update(_encode_with_phones(utterance))
        if self.lexicon and any(utterance.from_dictionary for utterance in utterances):
            entries = sorted(self.lexicon.user_entries.items())
            hasher.update(ascii((entries, self.listed_phones)).encode())
            if self.lexicon.maps_phones:
                hasher.update(ascii(self.lexicon.language).encode())
        return hasher.hexdigest()[:_FINGERPRINT_HEX_DIGITS]

    def deviations(self) -> list[str]:
        """Return the reasons why scores on this corpus are not comparable with standard ones."""
        notes = []
        if self.problems:
            notes.append(f"damaged files were skipped ({len(self.problems)} faults)")
        if self.findings.warnings:
            case_count = len(self.findings.warnings)
            notes.append(f"some audio is repeated or has copies that differ ({case_count} cases)")
        if self.split_notes:
            return notes + self.split_notes
        return notes + self._compare_with_standard_sizes()

    def summary(self) -> str:
        """Return a table of the splits, followed by all findings except damage."""
        kind_suffix = " (generated speech)" if self.kind == "synthetic" else ""
        lines = [self._describe_split(name) for name in self.splits]
        lines += self._describe_labels()
        lines += [f"Warning: {warning}" for warning in _limit_messages(self.findings.warnings)]
        lines += [f"Non-standard: {note}" for note in self.deviations()]
        return _format_report(f"Corpus: {self.kind}{kind_suffix} at {self.root}", lines)

    def damage_report(self) -> str:
        """Return the list of damaged files, each with its cause and its fix."""
        heading = f"{self.root}: damage found ({len(self.problems)}):"
        return _format_report(heading, _limit_messages(self.problems))

    def _compare_with_standard_sizes(self) -> list[str]:
        """Return a note for each split of TIMIT or its sample that has an unexpected size."""
        notes = []
        for name, expected in STANDARD_SPLIT_SIZES.get(self.kind, {}).items():
            utterances = self.splits[name]
            if len(utterances) != expected.utterances:
                notes.append(
                    f"{name} has {len(utterances):,} utterances, not {expected.utterances:,}"
                )
            elif expected.phones is not None:
                phone_count = self._count_scored_phones(utterances)
                if phone_count != expected.phones:
                    notes.append(f"{name} has {phone_count:,} phones, not {expected.phones:,}")
        return notes

    def _describe_split(self, name: str) -> str:
        """Return a split's row of the summary."""
        utterances = self.splits[name]
        speaker_count = len({utterance.speaker for utterance in utterances})
        phone_count = self._count_scored_phones(utterances)
        minutes = sum(utterance.sample_count for utterance in utterances) / SAMPLE_RATE / 60
        return (
            f"{name:<9} {speaker_count:>4} speakers {len(utterances):>6,} utterances "
            f"{phone_count:>8,} phones {minutes:>7.1f} min"
        )

    def _describe_labels(self) -> list[str]:
        """Return the summary's lines on labelling mistakes, OOV words and unseen phones."""
        lines = []
        if self.findings.tolerated:
            mistakes = sorted(self.findings.tolerated.items())
            counts = ", ".join(f"{count} {mistake}" for mistake, count in mistakes)
            lines.append(f"Tolerated in the labels: {counts}")
        if self.lexicon and self.lexicon.oov_pronunciations:
            oov_word_count = len(self.lexicon.oov_pronunciations)
            has_g2p = self.lexicon.is_english or self.lexicon.maps_phones
            outcome = "guessed" if has_g2p else "taken for spoken noise"
            lines.append(f"{oov_word_count:,} words are not in the dictionary, and are {outcome}")
        for name in ("dev", "test"):
            phones = collect_phones(self.splits.get(name, []))
            unseen_phones = sorted(phones - {NOISE, *self.inventory.phones})
            if unseen_phones:
                lines.append(
                    f"Not in the training set, so errors in {name}: {' '.join(unseen_phones)}"
                )
        return lines

    def _count_scored_phones(self, utterances: Sequence[Utterance]) -> int:
        """Return the number of reference phones, without those that scoring deletes, such as q."""
        # It maps each phone to the symbol that is scored, or to None if the phone is deleted.
        scoring_map = self.inventory.folds.get(self.inventory.scored_as, {})
        count = sum(len(utterance.phones) for utterance in utterances)
        for phone, scored_symbol in scoring_map.items():
            if scored_symbol is None:
                count -= sum(utterance.phones.count(phone) for utterance in utterances)
        return count


def read_corpus(
    location: CorpusLocation,
    settings: DataSettings | None = None,
    cache_dir: Path | None = None,
    whole: bool = False,
) -> Corpus:
    """Read and check a corpus, give its utterances their phones, and split it.

    Damage raises no error here. Damaged utterances are left out, and `Corpus.problems` describes
    them. `open_corpus` in sources.py is the caller that stops on damage.

    `cache_dir` holds the file index. Without it, every file is read. With `whole`, the corpus is
    not split, and its only split is named "all".
    """
    settings = settings or DataSettings()
    root = location.location
    context = ReaderContext(root, settings, FileIndex(cache_dir, root))
    findings = context.findings

    kind: str
    if isinstance(location, TimitTree):
        kind = identify_corpus(location)
        utterances = list(read_timit(context, location))
        labeller = None
    else:
        kind = location.source
        read_utterances = READERS[kind]
        utterances = list(check_utterances(read_utterances(context), context))
        utterances.sort(key=lambda utterance: utterance.id)
        labeller = PhoneLabeller(utterances, settings)
        utterances = labeller.add_phones(utterances, findings)
    context.index.save()
    if not utterances and not findings.problems:
        raise CorpusError(
            f"{location.root}: holds no {kind} corpus. Check the path, or name the corpus's format "
            f"with {setting('data', 'FORMAT')}."
        )

    if whole:
        splits = {"all": utterances}
        notes = []
        if kind in STANDARD_SPLIT_SIZES:
            notes.append("all of the corpus is scored, not a standard split")
    else:
        tree = location if isinstance(location, TimitTree) else None
        splits, notes = split_corpus(utterances, settings, location.root, tree)
    splits = remove_data_leakage(splits, findings)

    if labeller is None:
        return Corpus(kind, root, splits, timit_inventory(), findings, notes)
    if not whole:
        inventory = labeller.build_inventory(splits["train"])
    elif settings.phones:
        # `data.phones` is checked only against a training split, and this corpus has none.
        inventory = labeller.build_inventory([])
    else:
        inventory = labeller.build_inventory(utterances)
    return Corpus(
        kind, root, splits, inventory, findings, notes, labeller.lexicon, labeller.listed_phones
    )


def _encode_with_phones(utterance: Utterance) -> bytes:
    """Return the bytes that a fingerprint hashes for an utterance and its phones."""
    phones: str | tuple[str, ...]
    if utterance.times is None:
        phones = " ".join(utterance.phones)  # `ascii` is much faster on one string than on a tuple.
        starts = []
    else:
        phones = utterance.phones
        starts = utterance.starts.tolist()
    return ascii((utterance.id, utterance.digest, phones, starts)).encode()


def _limit_messages(messages: list[str]) -> list[str]:
    """Return the messages. If there are too many, a count replaces the last ones."""
    omitted_count = len(messages) - _MAX_MESSAGES_IN_REPORT
    if omitted_count <= 0:
        return messages
    return [*messages[:_MAX_MESSAGES_IN_REPORT], f"and {omitted_count:,} more"]


def _format_report(heading: str, lines: list[str]) -> str:
    return heading + "".join(f"\n  {line}" for line in lines)
