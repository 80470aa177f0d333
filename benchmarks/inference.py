"""Time the commands `speech align` and `speech transcribe`, and check their long alignments.

    python -m benchmarks.inference TIMIT_ROOT LIBRISPEECH_ROOT

Each time is that of a whole process, with its start-up. `--only` chooses among five tables:

short  The median time for one TIMIT sentence, from the checkpoint and from its ONNX export.
hour   The time and peak memory for an hour of different LibriSpeech sentences. A random tenth of
       them are missing from the transcript. A word is in its sentence if its aligned middle is. A
       missing sentence is reported if doubts cover over half of it. "Others with a doubt" counts
       the remaining sentences that any doubt overlaps.
list   The same for an hour of TIMIT's test sentences, which are shuffled and read again and again.
       The word boundaries within 50 ms are compared with those of the sentences aligned one by
       one. It is hardest for a weak model: give one with `--checkpoint`. `--seed` shuffles anew.
wrong  Ten minutes of speech with transcripts that are mostly or wholly of other recordings. A word
       is placed if the alignment takes it as spoken, which is right only for the recording's own.
files  The time for 2,000 and for 20,000 files of one word, with two processes. A ratio of 10
       means that the time grows linearly.

It needs TIMIT or its open sample, and LibriSpeech or Mini LibriSpeech, whose test speakers are used
first. The first four results are in docs/results.md.
"""

import json
import math
import statistics
import tempfile
from argparse import ArgumentParser, RawTextHelpFormatter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

import speech
from benchmarks.measuring import ProcessUsage, print_table, run_python
from benchmarks.word_boundaries import WIDE_TOLERANCE_SECONDS, read_timit_words
from speech.audio import SAMPLE_RATE
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.data.corpora.utterance import Utterance
from speech.text.label_files import Interval

TABLES = ["short", "hour", "list", "wrong", "files"]

_SHORT_REPEATS = 5
_HOUR_SECONDS = 3600
_MISSING_SENTENCE_SHARE = 0.1
_MIN_REPORTED_SHARE = 0.5
_WRONG_TEXT_SECONDS = 600
_FILE_COUNTS = (2_000, 20_000)


class TextMixture(NamedTuple):
    """A row of the `wrong` table: a recording, and how its transcript is put together.

    Attributes:
        recording: `speech` or `silence`.
        has_true_text: Whether the transcript contains the speech's own text.
        multiples_before, multiples_after: The amount of other text before and after the speech's
            own text, in multiples of the length of that text.
    """

    name: str
    recording: str = "speech"
    has_true_text: bool = True
    multiples_before: int = 0
    multiples_after: int = 0


TEXT_MIXTURES = [
    TextMixture("Its own text"),
    TextMixture("First in a text ten times as long", multiples_after=9),
    TextMixture("In the middle of it", multiples_before=4, multiples_after=5),
    TextMixture("Last in it", multiples_before=9),
    TextMixture("Another text", has_true_text=False, multiples_before=1),
    TextMixture("Silence", recording="silence", has_true_text=False, multiples_before=1),
]


def time_one_sentence(checkpoint: Path, utterance: Utterance, scratch: Path) -> None:
    """Print the `short` table."""
    onnx_path = scratch / "model.onnx"
    speech.export(checkpoint, onnx_path)
    commands = [
        (command, model, utterance.audio, "--out", scratch / "short")
        for command in ("align", "transcribe")
        for model in (checkpoint, onnx_path)
    ]
    seconds_by_command: list[list[float]] = [[] for _ in commands]
    for _ in range(_SHORT_REPEATS):
        for command, seconds in zip(commands, seconds_by_command, strict=True):
            seconds.append(_run_speech(*command).seconds)
    row = [f"{statistics.median(seconds):.2f} s" for seconds in seconds_by_command]
    print_table(["Aligning one sentence", "From ONNX", "Transcribing it", "From ONNX"], [row])


def time_an_hour(checkpoint: Path, utterances: Sequence[Utterance], scratch: Path) -> None:
    """Print the `hour` table."""
    audio_path = scratch / "hour.wav"
    boundaries = write_joined_speech(utterances, audio_path, _HOUR_SECONDS)
    sentence_count = len(boundaries) - 1
    is_missing = np.random.default_rng(0).random(sentence_count) < _MISSING_SENTENCE_SHARE
    words_by_sentence = [
        [] if is_missing[index] else _list_words([utterances[index]])
        for index in range(sentence_count)
    ]
    transcript = "\n".join(" ".join(words) for words in words_by_sentence)
    alignment, align_usage = _align(checkpoint, audio_path, transcript, scratch / "hour")
    transcribe_usage = _run_speech("transcribe", checkpoint, audio_path)

    word_middles = [(word["start"] + word["end"]) / 2 for word in alignment["words"]]
    # For each word, the index of the sentence in whose audio it was placed, and that of its own.
    aligned_sentences = boundaries.searchsorted(word_middles) - 1
    true_sentences = np.arange(sentence_count).repeat([len(words) for words in words_by_sentence])
    cells = {
        "Aligning an hour": _format_usage(align_usage),
        "Words in their sentence": f"{np.mean(aligned_sentences == true_sentences):.2%}",
        **_count_doubted_sentences(alignment["doubtful"], boundaries, is_missing),
        "Transcribing it": _format_usage(transcribe_usage),
    }
    print_table(list(cells), [list(cells.values())])


def time_a_repeated_list(
    checkpoint: Path, utterances: Sequence[Utterance], scratch: Path, seed: int
) -> None:
    """Print the `list` table. The `utterances` are TIMIT's, which have word times."""
    rng = np.random.default_rng(seed)
    round_seconds = sum(utterance.sample_count for utterance in utterances) / SAMPLE_RATE
    round_count = math.ceil(_HOUR_SECONDS / round_seconds)
    order = np.concatenate([rng.permutation(len(utterances)) for _ in range(round_count)])
    sentences = [utterances[index] for index in order]
    audio_path = scratch / "list.wav"
    boundaries = write_joined_speech(sentences, audio_path, _HOUR_SECONDS)
    is_missing = rng.random(len(boundaries) - 1) < _MISSING_SENTENCE_SHARE
    true_words = [
        Interval(boundaries[index] + word.start, boundaries[index] + word.end, word.label)
        for index in np.flatnonzero(~is_missing)
        for word in read_timit_words(sentences[index])
    ]
    transcript = " ".join(word.label for word in true_words)
    alignment, usage = _align(checkpoint, audio_path, transcript, scratch / "list")

    word_times = [(word["start"], word["end"]) for word in alignment["words"]]
    unspoken_count = sum(start == end for start, end in word_times)
    cells = {
        "Aligning an hour of a list": _format_usage(usage),
        "Boundaries within 50 ms": f"{measure_close_share(true_words, word_times):.1%}",
        "In single sentences": f"{_measure_single_sentences(checkpoint, utterances):.1%}",
        "Words taken as not spoken": f"{unspoken_count:,} of {len(true_words):,}",
        **_count_doubted_sentences(alignment["doubtful"], boundaries, is_missing),
    }
    print_table(list(cells), [list(cells.values())])


def _measure_single_sentences(checkpoint: Path, utterances: Sequence[Utterance]) -> float:
    """Align each TIMIT utterance by itself, and return the share of close word boundaries."""
    recognizer = speech.Recognizer.load(checkpoint)
    true_words = []
    word_times = []
    for utterance in utterances:
        words = read_timit_words(utterance)
        transcript = " ".join(word.label for word in words)
        alignment = recognizer.align(utterance.read(), transcript, SAMPLE_RATE)
        true_words += words
        word_times += [(word.start, word.end) for word in alignment.words]
    return measure_close_share(true_words, word_times)


def measure_close_share(
    true_words: Sequence[Interval], word_times: Sequence[tuple[float, float]]
) -> float:
    """Return the share of the words' starts and ends that are within 50 ms of the true ones.

    Words are paired by position. In a repeated list, pairing by spelling could take another round.
    """
    true_times = [(word.start, word.end) for word in true_words]
    errors = np.abs(np.subtract(word_times, true_times))
    return float(np.mean(errors <= WIDE_TOLERANCE_SECONDS))


def _count_doubted_sentences(
    doubts: Sequence[dict[str, Any]], boundaries: np.ndarray, is_missing: np.ndarray
) -> dict[str, str]:
    """Return two cells by heading: the missing sentences reported, and the others with a doubt."""
    doubted_shares = measure_doubted_shares(doubts, boundaries)
    reported_count = np.sum(doubted_shares[is_missing] > _MIN_REPORTED_SHARE)
    false_alarm_count = np.sum(doubted_shares[~is_missing] > 0)
    return {
        "Missing sentences reported": f"{reported_count} of {np.sum(is_missing)}",
        "Others with a doubt": f"{false_alarm_count} of {np.sum(~is_missing):,}",
    }


def measure_doubted_shares(doubts: Sequence[dict[str, Any]], boundaries: np.ndarray) -> np.ndarray:
    """Return the share of each sentence's time that the doubts of a JSON result cover."""
    doubted_seconds = np.zeros(len(boundaries) - 1)
    for doubt in doubts:
        # Clipped to the doubt, each sentence is as long as its overlap with the doubt.
        doubted_seconds += np.diff(boundaries.clip(doubt["start"], doubt["end"]))
    return doubted_seconds / np.diff(boundaries)


def time_wrong_texts(checkpoint: Path, utterances: Sequence[Utterance], scratch: Path) -> None:
    """Print the `wrong` table."""
    boundaries = write_joined_speech(utterances, scratch / "speech.wav", _WRONG_TEXT_SECONDS)
    silence = np.zeros(round(boundaries[-1] * SAMPLE_RATE))
    soundfile.write(scratch / "silence.wav", silence, SAMPLE_RATE)
    sentence_count = len(boundaries) - 1
    speech_words = _list_words(utterances[:sentence_count])
    other_words = _list_words(utterances[sentence_count:])

    rows = []
    for mixture in TEXT_MIXTURES:
        true_words = speech_words if mixture.has_true_text else []
        count_before = mixture.multiples_before * len(speech_words)
        count_after = mixture.multiples_after * len(speech_words)
        words = other_words[: count_before + count_after]
        words[count_before:count_before] = true_words
        audio_path = scratch / f"{mixture.recording}.wav"
        alignment, usage = _align(checkpoint, audio_path, " ".join(words), scratch / "wrong")

        is_placed = [word["end"] > word["start"] for word in alignment["words"]]
        rightly_placed = sum(is_placed[count_before : count_before + len(true_words)])
        wrongly_placed = sum(is_placed) - rightly_placed
        true_words_cell = f"{rightly_placed:,} of {len(true_words):,}"
        rows.append([mixture.name, f"{usage.seconds:.1f} s", true_words_cell, str(wrongly_placed)])
    print_table(["Ten minutes", "Aligning", "Its words placed", "Other words placed"], rows)


def time_many_files(checkpoint: Path, utterance: Utterance, scratch: Path) -> None:
    """Print the `files` table. Each file holds the longest word of the TIMIT `utterance`."""
    word = max(read_timit_words(utterance), key=lambda word: word.end - word.start)
    samples = utterance.read()[round(word.start * SAMPLE_RATE) : round(word.end * SAMPLE_RATE)]
    seconds = []
    for file_count in _FILE_COUNTS:
        folder = scratch / str(file_count)
        folder.mkdir()
        for number in range(file_count):
            soundfile.write(folder / f"{number}.wav", samples, SAMPLE_RATE)
            (folder / f"{number}.lab").write_text(word.label)
        out_folder = scratch / f"aligned{file_count}"
        usage = _run_speech("align", checkpoint, folder, "--jobs", 2, "--out", out_folder)
        seconds.append(usage.seconds)
    few_seconds, many_seconds = seconds
    row = [f"{few_seconds:.0f} s", f"{many_seconds:.0f} s", f"{many_seconds / few_seconds:.1f}×"]
    few_files, many_files = _FILE_COUNTS
    print_table([f"Aligning {few_files:,} files", f"{many_files:,} files", "Ratio"], [row])


def write_joined_speech(utterances: Sequence[Utterance], path: Path, seconds: float) -> np.ndarray:
    """Write the first utterances into one file, until it is at least `seconds` long.

    Return the boundaries in seconds: the start of each written utterance, and the end of the last.
    """
    sample_counts = [utterance.sample_count for utterance in utterances]
    boundaries = np.cumsum([0, *sample_counts]) / SAMPLE_RATE
    utterance_count = int(boundaries.searchsorted(seconds))
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, channels=1) as file:
        for utterance in utterances[:utterance_count]:
            file.write(utterance.read())
    return boundaries[: utterance_count + 1]


def _run_speech(*arguments: object) -> ProcessUsage:
    return run_python("-m", "speech", *arguments)


def _align(
    checkpoint: Path, audio_path: Path, transcript: str, out_folder: Path
) -> tuple[dict[str, Any], ProcessUsage]:
    """Run `speech align` on one recording, and return its JSON result and what it took."""
    audio_path.with_suffix(".txt").write_text(transcript)
    usage = _run_speech("align", checkpoint, audio_path, "--format", "json", "--out", out_folder)
    return json.loads((out_folder / f"{audio_path.stem}.json").read_bytes()), usage


def _list_words(utterances: Sequence[Utterance]) -> list[str]:
    return [word for utterance in utterances for word in (utterance.words or "").split()]


def _format_usage(usage: ProcessUsage) -> str:
    return f"{usage.seconds:.0f} s, {usage.peak_gigabytes:.2f} GB"


def _read_splits(root: str, splits: Sequence[str]) -> list[Utterance]:
    """Return the utterances of some splits of a corpus, in the order of `splits`."""
    settings = DataSettings(root=root, cache_dir=None)
    corpus = read_corpus(locate_corpus(settings), settings)
    return [utterance for split in splits for utterance in corpus.splits[split]]


def main() -> None:
    """Print the tables that the command line asks for."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("timit")
    parser.add_argument("librispeech")
    parser.add_argument("--checkpoint", type=Path, default="english2")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--seed", type=int, default=0, help="of the `list` table")
    options = parser.parse_args()

    timit_utterances = _read_splits(options.timit, ["test"])
    librispeech_utterances = []
    if "hour" in options.only or "wrong" in options.only:
        librispeech_utterances = _read_splits(options.librispeech, ["test", "dev", "train"])
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if "short" in options.only:
            time_one_sentence(options.checkpoint, timit_utterances[0], scratch)
        if "hour" in options.only:
            time_an_hour(options.checkpoint, librispeech_utterances, scratch)
        if "list" in options.only:
            time_a_repeated_list(options.checkpoint, timit_utterances, scratch, options.seed)
        if "wrong" in options.only:
            time_wrong_texts(options.checkpoint, librispeech_utterances, scratch)
        if "files" in options.only:
            time_many_files(options.checkpoint, timit_utterances[0], scratch)


if __name__ == "__main__":
    main()
