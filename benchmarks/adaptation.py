"""Measure how much `speech adapt` improves a model's word boundaries.

    python -m benchmarks.adaptation TIMIT_ROOT

TIMIT's labels of a few training speakers take the place of a user's corrected TextGrids. The model
is adapted to them, and then measured on the speakers of another split.

Speakers         How many training speakers were used. "None" is the model without adaptation.
Tiers            Whether the TextGrids had only words, or words and phones.
Word boundaries  The percentage of the words' starts and ends within 20 ms, or 50 ms, of TIMIT's,
                 as in `python -m benchmarks.english`.
Time             How long it took to write the TextGrids and recordings, and to adapt the model.

It needs TIMIT or its open sample. The result is in docs/results.md.
"""

import tempfile
import time
from argparse import ArgumentParser, RawTextHelpFormatter
from collections.abc import Sequence
from pathlib import Path

import soundfile

import speech
from benchmarks.english import ProjectModel, measure_accuracy
from benchmarks.measuring import print_table
from benchmarks.word_edges import read_timit_words
from speech.audio import SAMPLE_RATE
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.corpora.utterance import Utterance
from speech.inference.results import Alignment, Segment, Word
from speech.text.label_files import Interval


def write_corrections(folder: Path, utterances: Sequence[Utterance], with_phones: bool) -> None:
    """Write each TIMIT utterance as a recording and a TextGrid, as a user would supply them."""
    for utterance in utterances:
        phones = []
        if with_phones:
            assert utterance.times is not None
            for phone, (start, end) in zip(utterance.phones, utterance.times.tolist(), strict=True):
                phones.append(Segment(phone, start, end, confidence=1))
        alignment = Alignment(
            words=build_word_tier(read_timit_words(utterance)),
            phones=phones,
            duration=utterance.sample_count / SAMPLE_RATE,
        )
        alignment.save(folder / f"{utterance.id}.TextGrid")
        soundfile.write(folder / f"{utterance.id}.wav", utterance.read(), SAMPLE_RATE)


def build_word_tier(timit_words: Sequence[Interval]) -> list[Word]:
    """Return the words without overlaps. A phone that two words share goes to the second one."""
    words = []
    for index, (start, end, label) in enumerate(timit_words):
        if index + 1 < len(timit_words):
            end = min(end, timit_words[index + 1].start)
        words.append(Word(label, start, end, confidence=1, text=label))
    return words


def select_speakers(utterances: Sequence[Utterance], speaker_count: int) -> list[Utterance]:
    """Return the utterances of `speaker_count` speakers, evenly spaced in alphabetical order."""
    speakers = sorted({utterance.speaker for utterance in utterances})
    selected = {speakers[index * len(speakers) // speaker_count] for index in range(speaker_count)}
    return [utterance for utterance in utterances if utterance.speaker in selected]


def measure_boundary_cells(checkpoint: str, utterances: Sequence[Utterance]) -> list[str]:
    """Return the table's two cells of word boundaries for a model."""
    accuracy = measure_accuracy(ProjectModel(checkpoint), utterances, "As recorded")
    return [f"{accuracy.boundaries_within_20_ms:.1f}", f"{accuracy.boundaries_within_50_ms:.1f}"]


def main() -> None:
    """Adapt the model to each number of speakers and each choice of tiers, and print the table."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("--checkpoint", default="english2")
    parser.add_argument("--split", default="test")
    parser.add_argument("--speakers", type=int, nargs="+", default=[3, 10])
    options = parser.parse_args()

    corpus = read_corpus(find_timit_tree(options.root))
    held_out_utterances = corpus.split(options.split)
    rows = [["None", "", *measure_boundary_cells(options.checkpoint, held_out_utterances), ""]]
    for speaker_count in options.speakers:
        corrected_utterances = select_speakers(corpus.split("train"), speaker_count)
        for tiers, with_phones in (("Words", False), ("Words and phones", True)):
            with tempfile.TemporaryDirectory() as scratch:
                corrections_folder = Path(scratch, "corrected")
                run_folder = Path(scratch, "run")
                start_time = time.monotonic()
                write_corrections(corrections_folder, corrected_utterances, with_phones)
                speech.adapt(options.checkpoint, corrections_folder, run_folder)
                seconds = time.monotonic() - start_time
                boundary_cells = measure_boundary_cells(str(run_folder), held_out_utterances)
            rows.append([str(speaker_count), tiers, *boundary_cells, f"{seconds:.0f} s"])
    print_table(["Speakers", "Tiers", "Word boundaries within 20 ms", "Within 50 ms", "Time"], rows)


if __name__ == "__main__":
    main()
