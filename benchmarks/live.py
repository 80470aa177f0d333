"""Compare live recognition with the recognition of whole files.

    python -m benchmarks.live TIMIT_ROOT

Each utterance is fed to a stream in blocks of 10 ms, once for each look-ahead. The look-ahead is
how much audio the stream waits for after a phone's end before it returns that phone.

Longest delay  The most audio that the stream took in after the end of a phone before it returned
               that phone. It does not include the time of computing, or the phones that are
               returned only when the stream is finished.
PER            The phone error rate against TIMIT's phones, in the usual 39 classes, without
               silence.

Then one stream gets an hour of speech on one core. Its speed and the process's peak memory are
printed after the first minute and at the end, to show whether either changes as a stream goes on.

It needs TIMIT or its open sample. The result is in docs/results.md.
"""

import time
from argparse import ArgumentParser, RawTextHelpFormatter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.measuring import compute_per, print_table, read_peak_gigabytes
from speech import Recognizer
from speech.audio import DEFAULT_LOOKAHEAD_SECONDS, SAMPLE_RATE
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.corpora.utterance import Utterance
from speech.evaluation.scoring import score
from speech.inference.results import Segment
from speech.text.timit import timit_inventory

_BLOCK_SAMPLES = 160  # 10 ms


class LiveResult(NamedTuple):
    """The phones that a stream returned, and the longest delay of any of them in seconds."""

    phones: list[Segment]
    longest_delay: float


def recognise_live(recognizer: Recognizer, samples: np.ndarray, lookahead: float) -> LiveResult:
    """Feed a waveform to a new stream, block by block, with a look-ahead in seconds."""
    stream = recognizer.stream(lookahead=lookahead)
    phones = []
    longest_delay = 0.0
    for block_start in range(0, len(samples), _BLOCK_SAMPLES):
        block_end = block_start + _BLOCK_SAMPLES
        for phone in stream.feed(samples[block_start:block_end]):
            phones.append(phone)
            longest_delay = max(longest_delay, block_end / SAMPLE_RATE - phone.end)
    return LiveResult(phones + stream.finish(), longest_delay)


def measure_per(utterances: Sequence[Utterance], hypotheses: Sequence[Sequence[Segment]]) -> float:
    """Return the PER in percent, without silence, of a hypothesis for each TIMIT utterance."""
    scores = []
    for utterance, segments in zip(utterances, hypotheses, strict=True):
        phones = [segment.phone.lower() for segment in segments]
        scores.append(score(utterance.phones, phones, "no_silence", timit_inventory()))
    return compute_per(scores)


def measure_long_stream(recognizer: Recognizer, samples: np.ndarray, minute_count: int) -> None:
    """Feed one minute of `samples` to a stream repeatedly, and print its speed and memory."""
    stream = recognizer.stream()
    one_minute = np.resize(samples, 60 * SAMPLE_RATE)
    start_time = time.monotonic()
    for minute in range(1, minute_count + 1):
        stream.feed(one_minute)
        if minute in (1, minute_count):
            speed = 60 * minute / (time.monotonic() - start_time)
            memory = f"peak {read_peak_gigabytes():.3f} GB"
            print(f"After {minute} min: {speed:.1f}× real time on one core, {memory}")


def main() -> None:
    """Print a row for whole files and for each look-ahead, and then measure a long stream."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("root", type=Path, help="the folder of TIMIT or of its open sample")
    parser.add_argument("--checkpoint", default="english2", help="the model to measure")
    parser.add_argument("--split", default="test")
    parser.add_argument(
        "--lookahead",
        type=float,
        nargs="+",
        default=[0.05, DEFAULT_LOOKAHEAD_SECONDS, 0.85],
        help="the look-aheads, in seconds",
    )
    parser.add_argument("--minutes", type=int, default=60, help="the length of the long stream")
    options = parser.parse_args()

    torch.set_num_threads(1)
    recognizer = Recognizer.load(options.checkpoint, "cpu")
    utterances = read_corpus(find_timit_tree(options.root)).split(options.split)
    waveforms = [utterance.read() for utterance in utterances]

    file_hypotheses = [recognizer.transcribe(samples, SAMPLE_RATE) for samples in waveforms]
    rows = [["Whole files", "", f"{measure_per(utterances, file_hypotheses):.1f}"]]
    for lookahead in options.lookahead:
        results = [recognise_live(recognizer, samples, lookahead) for samples in waveforms]
        longest_delay = max(result.longest_delay for result in results)
        per = measure_per(utterances, [result.phones for result in results])
        rows.append([f"{lookahead} s", f"{longest_delay:.2f} s", f"{per:.1f}"])
    print_table(["Look-ahead", "Longest delay", "PER"], rows)

    measure_long_stream(recognizer, np.concatenate(waveforms), options.minutes)


if __name__ == "__main__":
    main()
