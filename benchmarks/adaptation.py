"""Measure how much `speech adapt` improves a model's boundaries, and whether its verdict is right.

    python -m benchmarks.adaptation TIMIT_ROOT
    python -m benchmarks.adaptation TIMIT_ROOT --draws 10

TIMIT's labels of a few training speakers take the place of a user's corrected TextGrids. The model
is adapted to them, and then measured on the speakers of another split.

Speakers         How many training speakers were used. "None" is the model without adaptation.
Tiers            Whether the TextGrids had only words, or words and phones.
Words            The percentage of the words' starts and ends within 20 ms, or 50 ms, of TIMIT's,
                 as in `python -m benchmarks.english`.
Phones           The same for the phones that `speech compare` pairs with TIMIT's.
Time             How long it took to write the TextGrids and recordings, and to adapt the model.

With `--draws`, the model is instead adapted to random draws of 20 training utterances.

Verdict          What `speech adapt` concluded from the draw's own files.
Estimated gain   The gain that it printed, with its 95% confidence interval.
Held-out gain    The rise in the percentage of boundaries within 20 ms on the other speakers, by
                 `speech compare`. It counts the tiers that were corrected.

It needs TIMIT or its open sample. The result is in docs/results.md.
"""

import random
import tempfile
import time
from argparse import ArgumentParser, RawTextHelpFormatter
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

import speech
from benchmarks.english import ProjectModel, measure_accuracy
from benchmarks.measuring import print_table
from benchmarks.word_boundaries import read_timit_words
from speech.audio import SAMPLE_RATE
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.corpora.utterance import Utterance
from speech.evaluation.boundaries import compare_boundaries
from speech.inference.results import Alignment, Segment, Word
from speech.text.label_files import Interval

FILES_PER_DRAW = 20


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


def compare_with_timit(
    checkpoint: str | Path, utterances: Sequence[Utterance], with_phones: bool
) -> dict[str, Any]:
    """Align the utterances, and return what `speech compare` measures against TIMIT's labels."""
    recognizer = speech.Recognizer.load(checkpoint)
    with tempfile.TemporaryDirectory() as scratch:
        reference_folder = Path(scratch, "reference")
        aligned_folder = Path(scratch, "aligned")
        write_corrections(reference_folder, utterances, with_phones)
        for utterance in utterances:
            transcript = " ".join(word.label for word in read_timit_words(utterance))
            alignment = recognizer.align(utterance.audio, transcript)
            alignment.save(aligned_folder / f"{utterance.id}.TextGrid")
        return compare_boundaries(reference_folder, aligned_folder)


def measure_accuracy_columns(checkpoint: str, utterances: Sequence[Utterance]) -> list[str]:
    """Return a model's three percentages in the table of gains, as text."""
    accuracy = measure_accuracy(ProjectModel(checkpoint), utterances, "As recorded")
    phones = compare_with_timit(checkpoint, utterances, with_phones=True)["phones"]
    percentages = [
        accuracy.boundaries_within_20_ms,
        accuracy.boundaries_within_50_ms,
        phones["within_20ms"],
    ]
    return [f"{percentage:.1f}" for percentage in percentages]


def print_gains(
    checkpoint: str,
    training_utterances: Sequence[Utterance],
    held_out_utterances: Sequence[Utterance],
    speaker_counts: Sequence[int],
) -> None:
    """Adapt the model to each number of speakers and each choice of tiers, and print the table."""
    rows = [["None", "", *measure_accuracy_columns(checkpoint, held_out_utterances), ""]]
    for speaker_count in speaker_counts:
        corrected_utterances = select_speakers(training_utterances, speaker_count)
        for tiers, with_phones in (("Words", False), ("Words and phones", True)):
            with tempfile.TemporaryDirectory() as scratch:
                corrections_folder = Path(scratch, "corrected")
                run_folder = Path(scratch, "run")
                start_time = time.monotonic()
                write_corrections(corrections_folder, corrected_utterances, with_phones)
                speech.adapt(checkpoint, corrections_folder, run_folder)
                seconds = time.monotonic() - start_time
                percentages = measure_accuracy_columns(str(run_folder), held_out_utterances)
            rows.append([str(speaker_count), tiers, *percentages, f"{seconds:.0f} s"])
    accuracy_headings = ["Words within 20 ms", "Words within 50 ms", "Phones within 20 ms"]
    print_table(["Speakers", "Tiers", *accuracy_headings, "Time"], rows)


def measure_percent_within_20_ms(
    checkpoint: str | Path, utterances: Sequence[Utterance], with_phones: bool
) -> float:
    """Align the utterances, and return the percentage of paired boundaries within 20 ms."""
    comparison = compare_with_timit(checkpoint, utterances, with_phones)
    tiers = [comparison["words"], comparison["phones"]] if with_phones else [comparison["words"]]
    percentages = [tier["within_20ms"] for tier in tiers]
    return float(np.average(percentages, weights=[tier["paired"] for tier in tiers]))


def judge_verdict(verdict: str, held_out_gain: float) -> str:
    """Return "right" or "wrong" for a verdict, or "undecided" if it was "unclear"."""
    if verdict == "unclear":
        return "undecided"
    return "right" if (verdict == "better") == (held_out_gain > 0) else "wrong"


def print_verdicts(
    checkpoint: str,
    training_utterances: Sequence[Utterance],
    held_out_utterances: Sequence[Utterance],
    draw_count: int,
    with_phones: bool,
) -> None:
    """Adapt the model to random draws of files, and print each verdict beside the true gain."""
    percent_before = measure_percent_within_20_ms(checkpoint, held_out_utterances, with_phones)
    rows = []
    outcomes: Counter[str] = Counter()
    for draw in range(draw_count):
        corrected_utterances = random.Random(draw).sample(training_utterances, FILES_PER_DRAW)
        with tempfile.TemporaryDirectory() as scratch:
            corrections_folder = Path(scratch, "corrected")
            write_corrections(corrections_folder, corrected_utterances, with_phones)
            result = speech.adapt(checkpoint, corrections_folder, Path(scratch, "run"))
            percent_after = measure_percent_within_20_ms(
                result.folder, held_out_utterances, with_phones
            )
        held_out_gain = percent_after - percent_before
        outcomes[judge_verdict(result.verdict, held_out_gain)] += 1
        assert result.gain is not None
        estimated_gain = "{:+.1f} ({:+.1f} to {:+.1f})".format(*result.gain)
        rows.append([str(draw), result.verdict, estimated_gain, f"{held_out_gain:+.1f}"])
    print_table(["Draw", "Verdict", "Estimated gain", "Held-out gain"], rows)
    print(", ".join(f"{outcomes[name]} {name}" for name in ("right", "undecided", "wrong")))


def main() -> None:
    """Print the table of gains, or with `--draws` the table of verdicts."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("--checkpoint", default="english2")
    parser.add_argument("--split", default="test")
    table = parser.add_mutually_exclusive_group()
    table.add_argument("--speakers", type=int, nargs="+", default=[3, 10])
    table.add_argument("--draws", type=int, help="check the verdict on this many draws of files")
    parser.add_argument(
        "--words-only", action="store_true", help="with --draws: give no phone tiers"
    )
    options = parser.parse_args()

    corpus = read_corpus(find_timit_tree(options.root))
    training = corpus.split("train")
    held_out = corpus.split(options.split)
    if options.draws:
        with_phones = not options.words_only
        print_verdicts(options.checkpoint, training, held_out, options.draws, with_phones)
    else:
        print_gains(options.checkpoint, training, held_out, options.speakers)


if __name__ == "__main__":
    main()
