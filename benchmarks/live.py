"""Live recognition beside whole files: python -m benchmarks.live TIMIT_ROOT"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks.measuring import peak_memory, print_table
from speech import Recognizer
from speech.audio import DEFAULT_LOOKAHEAD_SECONDS, SAMPLE_RATE
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.corpora.utterance import Utterance
from speech.evaluation.scoring import score
from speech.inference.results import Segment
from speech.text.timit import timit_inventory

_PIECE = 160  # samples


def live(
    recognizer: Recognizer, samples: np.ndarray, lookahead: float
) -> tuple[list[Segment], float]:
    """With the longest time from a phone's end to the sample that made it final."""
    stream, phones, delay = recognizer.stream(lookahead=lookahead), [], 0.0
    for end in range(_PIECE, len(samples) + _PIECE, _PIECE):
        for phone in stream.feed(samples[end - _PIECE : end]):
            phones.append(phone)
            delay = max(delay, end / SAMPLE_RATE - phone.end)
    return phones + stream.finish(), delay


def error_rate(utterances: Sequence[Utterance], heard: Sequence[Sequence[Segment]]) -> float:
    scores = [
        score(u.phones, [s.phone.lower() for s in own], "no_silence", timit_inventory())
        for u, own in zip(utterances, heard, strict=True)
    ]
    return 100 * sum(own.errors for own in scores) / sum(len(own.reference) for own in scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--checkpoint", default="english2")
    parser.add_argument("--split", default="test")
    parser.add_argument(
        "--lookahead", type=float, nargs="+", default=[0.05, DEFAULT_LOOKAHEAD_SECONDS, 0.85]
    )
    parser.add_argument("--minutes", type=int, default=60, help="of one stream, for its memory")
    options = parser.parse_args()
    torch.set_num_threads(1)
    recognizer = Recognizer.load(options.checkpoint, "cpu")
    utterances = read_corpus(find_timit_tree(options.root)).split(options.split)
    sounds = [utterance.read() for utterance in utterances]
    whole = [recognizer.transcribe(samples, SAMPLE_RATE) for samples in sounds]
    rows = [["Whole files", "", f"{error_rate(utterances, whole):.1f}"]]
    for lookahead in options.lookahead:
        heard, delays = zip(*(live(recognizer, own, lookahead) for own in sounds), strict=True)
        rows.append(
            [f"{lookahead} s", f"{max(delays):.2f} s", f"{error_rate(utterances, heard):.1f}"]
        )
    print_table(["Look-ahead", "Longest delay", "PER"], rows)
    stream, minute = recognizer.stream(), np.resize(np.concatenate(sounds), 60 * SAMPLE_RATE)
    started = time.monotonic()
    for done in range(1, options.minutes + 1):
        stream.feed(minute)
        if done in (1, options.minutes):
            speed = 60 * done / (time.monotonic() - started)
            print(
                f"After {done} min: {speed:.1f}× real time on one core, peak {peak_memory():.3f} GB"
            )


if __name__ == "__main__":
    main()
