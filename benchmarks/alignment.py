"""Alignment of real speech that is edited at random: python -m benchmarks.alignment TIMIT_ROOT"""

import argparse
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.edits import KINDS, NOISY_OR_DISFLUENT, Case, Editor, Span
from benchmarks.measuring import print_table
from benchmarks.word_edges import spoken_words
from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.data.corpora.utterance import Utterance
from speech.decoding.graph import STRICT_COSTS, Costs
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.alignment.aligner import Aligner
from speech.inference.results import Alignment
from speech.inference.windows import Window, Windows
from speech.text.inventory import OutputSymbols
from speech.text.label_files import Interval
from speech.text.lexicon import Lexicon

FAR, NEAR = 0.2, 0.05  # seconds
_VOWELS = "aa ae ah ao aw ay eh er ey ih iy ow oy uh uw ux".split()


class Scored(Windows):
    """A case that the model has scored once, to be aligned at any costs."""

    def __init__(self, model: AcousticModel, case: Case, cleaning: bool = True) -> None:
        super().__init__(model, Recording(case.samples, SAMPLE_RATE), cleaning)
        self.case, self._kept = case, list(super().__iter__())

    def __iter__(self) -> Iterator[Window]:
        return iter(self._kept)

    def align(self, costs: Costs, lexicon: Lexicon) -> Alignment:
        text = " ".join(word.label for word in self.case.words)
        return Aligner(self, costs).align_words(text, lexicon, OutputSymbols(self.model.inventory))


def read_cases(root: Path, splits: Sequence[str], model: AcousticModel) -> list[Case]:
    """Where a corpus has no times, they are model-labelled."""
    settings, lexicon = DataSettings(root=str(root), cache_dir=None), Lexicon()
    corpus = read_corpus(locate_corpus(settings), settings)
    utterances = [u for split in splits for u in corpus.split(split)]
    cases = (_case(utterance, model, lexicon) for utterance in utterances)
    return [
        c
        for c in cases
        if len(c.words) > 3 and c.vowels and "-" not in str([w.label for w in c.words])
    ]


def _case(utterance: Utterance, model: AcousticModel, lexicon: Lexicon) -> Case:
    samples = utterance.read()
    if utterance.times is not None:
        words = spoken_words(utterance)
        phones = [
            Interval(a, b, p) for (a, b), p in zip(utterance.times, utterance.phones, strict=True)
        ]
    else:
        unplaced = Case(samples, [Interval(0, 0, (utterance.words or "").lower())])
        found = Scored(model, unplaced).align(STRICT_COSTS, lexicon)
        words = [Interval(word.start, word.end, word.word) for word in found.words]
        phones = [Interval(own.start, own.end, own.phone.lower()) for own in found.phones]
    vowels = [own for own in phones if own.label in _VOWELS and own.end - own.start > 0.05]
    return Case(samples, words, vowels, utterance.speaker)


def edited(utterances: Sequence[Case], kind: str, count: int, seed: int) -> Iterator[Case]:
    editor = Editor(utterances, seed + zlib.crc32(kind.encode()))
    order = np.random.default_rng([seed, len(kind)]).permutation(len(utterances))
    return (KINDS[kind](editor, utterances[index]) for index in np.resize(order, count).tolist())


def judge(case: Case, found: Alignment) -> Counter[str]:
    """A word is lost if an edge is far off, or if it is wrongly taken as spoken or as not."""
    counts = Counter(cases=1, faults=len(case.faults))
    doubts = [(doubt.start, doubt.end) for doubt in found.doubtful]
    if len(found.words) != len(case.words):  # An aside was taken for the other kind.
        return counts + Counter(lost=1, spoilt=1)
    for true, word in zip(case.words, found.words, strict=True):
        was_said, has_place = true.end > true.start, word.end > word.start
        errors = np.abs([word.start - true.start, word.end - true.end]).round(6)
        if was_said:
            counts.update(edges=2, within_20=int(has_place * (errors <= 0.02).sum()))
            counts.update(within_50=int(has_place * (errors <= 0.05).sum()))
        if was_said != has_place or (was_said and errors.max() > FAR):
            middle = (word.start + word.end) / 2
            counts.update(lost=1, lost_in_doubt=_touches((middle, middle), doubts, 0))
    expected = [*case.faults, *case.oddities]
    counts["reported"] = sum(_touches(fault, doubts, NEAR) for fault in case.faults)
    counts["false_alarms"] = any(not _touches(doubt, expected, FAR) for doubt in doubts)
    counts["spoilt"] = counts["lost"] > 0
    return counts


def _touches(span: Span, others: Sequence[Span], slack: float) -> bool:
    return any(start - slack <= span[1] and span[0] <= end + slack for start, end in others)


def print_counts(by_kind: dict[str, Counter[str]]) -> None:
    def share(own: Counter[str], part: str, whole: str, digits: int = 0) -> str:
        return f"{100 * own[part] / own[whole]:.{digits}f}" if own[whole] else ""

    noisy = sum((by_kind.get(kind, Counter()) for kind in NOISY_OR_DISFLUENT), Counter[str]())
    rows = [
        [
            kind,
            *(share(own, f"within_{ms}", "edges", 1) for ms in (20, 50)),
            share(own, "spoilt", "cases"),
            f"{own['lost_in_doubt']} of {own['lost']}",
            share(own, "reported", "faults"),
            share(own, "false_alarms", "cases"),
        ]
        for kind, own in {**by_kind, "All from the held vowel on": noisy}.items()
    ]
    header = ["Edit", "Edges within 20 ms", "50 ms", "Cases with a lost word"]
    print_table([*header, "Lost words in a doubt", "Faults reported", "False alarms"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--checkpoint", default="english2")
    parser.add_argument("--split", nargs="+", default=["test"])
    parser.add_argument("--count", type=int, default=64, help="cases of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-cleaning", action="store_true")
    options = parser.parse_args()
    model, lexicon = ModelSource(options.checkpoint).load(), Lexicon()
    utterances = read_cases(options.root, options.split, model)
    by_kind = {kind: Counter[str]() for kind in KINDS}
    for kind, counts in by_kind.items():
        for case in edited(utterances, kind, options.count, options.seed):
            found = Scored(model, case, not options.no_cleaning).align(Costs(), lexicon)
            counts.update(judge(case, found))
    print_counts(by_kind)


if __name__ == "__main__":
    main()
