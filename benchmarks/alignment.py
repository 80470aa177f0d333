"""Measure the alignment of real speech whose audio or transcript is edited at random.

    python -m benchmarks.alignment TIMIT_ROOT

Each row is one kind of edit from benchmarks/edits.py, made `--count` times. A doubt is a span that
the alignment asks the user to check. A word is lost if its start or end is over 200 ms off, or if
it is wrongly taken as spoken or as not spoken. "Lost words in a doubt" is a count, and the other
columns are percentages.

Boundaries within 20 ms  The starts and ends of spoken words that are this near to the true ones.
Cases with a lost word   The edited recordings in which any word is lost.
Lost words in a doubt    How many of the lost words have their aligned middle inside a doubt.
Mistakes reported        The places where the edit made the transcript wrong, and which have a
                         doubt within 50 ms.
False alarms             The recordings with a doubt over 200 ms from any mistake or unusual sound.

It needs TIMIT or its open sample. A corpus without times works too, but its true times are then
model-labelled. The result is in docs/results.md.
"""

import zlib
from argparse import ArgumentParser, RawTextHelpFormatter
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.cases import Case, Span
from benchmarks.edits import EDITS, NOISY_OR_DISFLUENT_EDITS, Editor
from benchmarks.measuring import print_table
from benchmarks.word_boundaries import (
    NARROW_TOLERANCE_SECONDS,
    WIDE_TOLERANCE_SECONDS,
    measure_start_and_end_errors,
    read_timit_words,
)
from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.data.corpora.utterance import Utterance
from speech.decoding.costs import STRICT_COSTS, Costs
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.alignment.aligner import Aligner
from speech.inference.results import Alignment, Word
from speech.inference.windows import Window, Windows
from speech.text.inventory import OutputSymbols
from speech.text.label_files import Interval
from speech.text.lexicon import Lexicon

# The limits that the module's docstring gives.
_MAX_WORD_ERROR_SECONDS = 0.2
_MAX_REPORT_DISTANCE_SECONDS = 0.05
_FALSE_ALARM_DISTANCE_SECONDS = 0.2

# Every edit is possible if an utterance has enough words, and an unreduced vowel that is long
# enough to be stretched.
_MIN_WORD_COUNT = 4
_MIN_VOWEL_SECONDS = 0.05
_UNREDUCED_VOWELS = "aa ae ah ao aw ay eh er ey ih iy ow oy uh uw ux".split()


class ScoredCase(Windows):
    """A case with the model's outputs, which are computed once for any number of alignments.

    An `Aligner` reads those outputs by iterating over a `Windows`. This subclass keeps them in a
    list, so that aligning again with other costs does not run the model again.
    `cleaning` removes clicks, hum and a DC offset from the audio first.
    """

    def __init__(self, model: AcousticModel, case: Case, cleaning: bool = True) -> None:
        super().__init__(model, Recording(case.samples, SAMPLE_RATE), cleaning)
        self.case = case
        self._windows = list(super().__iter__())

    def __iter__(self) -> Iterator[Window]:
        return iter(self._windows)

    def align(self, costs: Costs, lexicon: Lexicon) -> Alignment:
        """Align the case's transcript with these costs."""
        text = " ".join(self.case.labels)
        return Aligner(self, costs).align_words(text, lexicon, OutputSymbols(self.model.inventory))


def read_cases(root: Path, splits: Sequence[str], model: AcousticModel) -> list[Case]:
    """Return the utterances of a corpus that can be edited, as unedited cases.

    A corpus with phone times must have TIMIT's .wrd files. If it has no times, the true times are
    those of `model`'s alignment.
    """
    settings = DataSettings(root=str(root), cache_dir=None)
    corpus = read_corpus(locate_corpus(settings), settings)
    lexicon = Lexicon()
    cases = [
        _build_case(utterance, model, lexicon)
        for split in splits
        for utterance in corpus.split(split)
    ]
    return [case for case in cases if _is_editable(case)]


def _build_case(utterance: Utterance, model: AcousticModel, lexicon: Lexicon) -> Case:
    """Return an utterance with the times of its words and vowels."""
    samples = utterance.read()
    if utterance.times is not None:
        words = read_timit_words(utterance)
        phones = [
            Interval(start, end, phone)
            for (start, end), phone in zip(utterance.times, utterance.phones, strict=True)
        ]
    else:
        # `align` reads only the labels, so one interval without times can hold the whole text.
        transcript = Interval(0, 0, (utterance.words or "").lower())
        alignment = ScoredCase(model, Case(samples, [transcript])).align(STRICT_COSTS, lexicon)
        words = [Interval(word.start, word.end, word.word) for word in alignment.words]
        phones = [
            Interval(segment.start, segment.end, segment.phone.lower())
            for segment in alignment.phones
        ]
    vowels = [
        phone
        for phone in phones
        if phone.label in _UNREDUCED_VOWELS and phone.end - phone.start > _MIN_VOWEL_SECONDS
    ]
    return Case(samples, words, vowels, utterance.speaker)


def _is_editable(case: Case) -> bool:
    """Return whether every edit can be made of the case, and be judged word by word."""
    has_hyphen = any("-" in label for label in case.labels)  # Alignment may split such a word.
    return len(case.words) >= _MIN_WORD_COUNT and bool(case.vowels) and not has_hyphen


def generate_edited_cases(
    cases: Sequence[Case], edit_name: str, count: int, seed: int
) -> Iterator[Case]:
    """Yield `count` cases with one of the `EDITS`. No case is used again until all were used."""
    # Each edit gets its own draws. Edits whose names have the same length get the same cases.
    editor = Editor(cases, seed + zlib.crc32(edit_name.encode()))
    order = np.random.default_rng([seed, len(edit_name)]).permutation(len(cases))
    for index in np.resize(order, count).tolist():  # It repeats the order as often as needed.
        yield EDITS[edit_name](editor, cases[index])


def judge_alignment(case: Case, alignment: Alignment) -> Counter[str]:
    """Count what an alignment got right and wrong. The counts of several cases can be added.

    The module's docstring defines the terms. The keys are:

        cases                            1, to count the cases
        cases_with_lost_word             1 if the case has a lost word
        false_alarms                     1 if the case has a false alarm
        boundaries                       The starts and ends of the spoken words
        within_20_ms, within_50_ms       The boundaries that are this near to the true ones
        lost_words, lost_words_in_doubt  The lost words, and those inside a doubt
        mistakes, reported               The transcript's mistakes, and those that a doubt reports
    """
    counts = Counter(cases=1, mistakes=len(case.mistakes))
    doubts = [Span(doubt.start, doubt.end) for doubt in alignment.doubtful]
    if len(alignment.words) == len(case.words):
        for true_word, aligned_word in zip(case.words, alignment.words, strict=True):
            counts.update(_judge_word(true_word, aligned_word, doubts))
    else:
        # An annotation was taken for a word, or a word for one, so the words cannot be paired.
        # The case then counts as one lost word, and all its boundaries as wrong.
        spoken_count = sum(word.end > word.start for word in case.words)
        counts.update(lost_words=1, boundaries=2 * spoken_count)
    if counts["lost_words"]:
        counts["cases_with_lost_word"] = 1

    for mistake in case.mistakes:
        if any(mistake.touches(doubt, _MAX_REPORT_DISTANCE_SECONDS) for doubt in doubts):
            counts["reported"] += 1
    edited_spans = [*case.mistakes, *case.unusual_spans]
    for doubt in doubts:
        if not any(doubt.touches(span, _FALSE_ALARM_DISTANCE_SECONDS) for span in edited_spans):
            counts["false_alarms"] = 1
    return counts


def _judge_word(true_word: Interval, aligned_word: Word, doubts: Sequence[Span]) -> Counter[str]:
    """Return one word's part of the counts of boundaries and of lost words."""
    counts = Counter[str]()
    was_spoken = true_word.end > true_word.start
    is_taken_as_spoken = aligned_word.end > aligned_word.start
    if was_spoken:
        counts["boundaries"] = 2
    if was_spoken and is_taken_as_spoken:
        errors = measure_start_and_end_errors(true_word, aligned_word)
        counts["within_20_ms"] = int(np.sum(errors <= NARROW_TOLERANCE_SECONDS))
        counts["within_50_ms"] = int(np.sum(errors <= WIDE_TOLERANCE_SECONDS))
        is_lost = errors.max() > _MAX_WORD_ERROR_SECONDS
    else:
        is_lost = was_spoken != is_taken_as_spoken

    if is_lost:
        counts["lost_words"] = 1
        middle = (aligned_word.start + aligned_word.end) / 2
        if any(doubt.start <= middle <= doubt.end for doubt in doubts):
            counts["lost_words_in_doubt"] = 1
    return counts


def print_counts(counts_by_edit: Mapping[str, Counter[str]]) -> None:
    """Print the table, with a last row for the noisy and disfluent edits together."""
    rows = [[name, *_format_counts(counts)] for name, counts in counts_by_edit.items()]
    total = sum((counts_by_edit[name] for name in NOISY_OR_DISFLUENT_EDITS), Counter[str]())
    rows.append(["All noisy or disfluent cases", *_format_counts(total)])
    header = ["Edit", "Boundaries within 20 ms", "50 ms", "Cases with a lost word"]
    print_table([*header, "Lost words in a doubt", "Mistakes reported", "False alarms"], rows)


def _format_counts(counts: Counter[str]) -> list[str]:
    """Return the figures of one row. A percentage of nothing is an empty cell."""

    def format_percent(part: str, whole: str, decimals: int = 0) -> str:
        return f"{100 * counts[part] / counts[whole]:.{decimals}f}" if counts[whole] else ""

    return [
        format_percent("within_20_ms", "boundaries", decimals=1),
        format_percent("within_50_ms", "boundaries", decimals=1),
        format_percent("cases_with_lost_word", "cases"),
        f"{counts['lost_words_in_doubt']} of {counts['lost_words']}",
        format_percent("reported", "mistakes"),
        format_percent("false_alarms", "cases"),
    ]


def main() -> None:
    """Make, align and judge the cases of each edit, and print the table."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("root", type=Path, help="the folder of TIMIT or of its open sample")
    parser.add_argument("--checkpoint", default="english2", help="the model to measure")
    parser.add_argument("--split", nargs="+", default=["test"])
    parser.add_argument("--count", type=int, default=64, help="the number of cases of each edit")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-cleaning", action="store_true", help="keep clicks, hum and offsets")
    options = parser.parse_args()

    model = ModelSource(options.checkpoint).load()
    lexicon = Lexicon()
    cases = read_cases(options.root, options.split, model)
    counts_by_edit = {name: Counter[str]() for name in EDITS}
    for edit_name, counts in counts_by_edit.items():
        for case in generate_edited_cases(cases, edit_name, options.count, options.seed):
            scored_case = ScoredCase(model, case, cleaning=not options.no_cleaning)
            counts.update(judge_alignment(case, scored_case.align(model.costs, lexicon)))
    print_counts(counts_by_edit)


if __name__ == "__main__":
    main()
