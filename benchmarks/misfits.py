"""Count the TextGrids that `speech adapt` leaves out, because they do not fit their audio.

    python -m benchmarks.misfits TIMIT_ROOT

Each row pairs recordings with TextGrids that hold TIMIT's word times. In the first rows the two
belong together, and the audio may be degraded so that the model is poor at it. None of those should
be left out. In the other rows they do not belong together, and should be left out. The smallest
shift shows the limit of the check.

A TextGrid that is longer than its audio is always left out, so no row has such a pair. The TextGrid
of another sentence is the longest one that the audio can hold, which is the hardest to tell apart.

It needs TIMIT or its open sample. The result is in docs/results.md.
"""

import itertools
from argparse import ArgumentParser, RawTextHelpFormatter
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
import torch

from benchmarks.adaptation import build_word_tier
from benchmarks.conditions import generate_background, simulate_room, simulate_telephone
from benchmarks.measuring import print_table
from benchmarks.word_boundaries import read_timit_words
from speech.audio import SAMPLE_RATE
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.corpora.utterance import Utterance
from speech.inference.results import Alignment
from speech.model.model import Model
from speech.text.label_files import Interval
from speech.text.lexicon import Lexicon
from speech.training.adaptation.corrections import read_corrections
from speech.training.adaptation.fit import find_misfits

_SPEED_UP_FACTOR = 1.6  # It raises the pitch and the formants beyond a child's.
_SHIFTS_SECONDS = (0.1, 0.2, 0.5)


class LabelledAudio(NamedTuple):
    """A recording, and the words of the TextGrid that is put beside it."""

    samples: np.ndarray
    words: Sequence[Interval]

    @property
    def seconds(self) -> float:
        """The length of the recording."""
        return len(self.samples) / SAMPLE_RATE


def build_rows(
    pairs: Sequence[LabelledAudio], same_sentence_pairs: Sequence[LabelledAudio]
) -> Iterator[tuple[str, list[LabelledAudio]]]:
    """Yield each row's name and pairs. `same_sentence_pairs` are one sentence by each speaker."""
    rng = np.random.default_rng(0)

    def add_white_noise(samples: np.ndarray) -> np.ndarray:
        return samples + rng.normal(scale=samples.std(), size=len(samples))

    yield "Its own, as recorded", list(pairs)
    for name, degrade in (
        ("by telephone", simulate_telephone),
        ("in a reverberant room", simulate_room),
        ("in white noise at 0 dB SNR", add_white_noise),
    ):
        yield (
            f"Its own, {name}",
            [LabelledAudio(degrade(samples), words) for samples, words in pairs],
        )
    yield f"Its own, played {_SPEED_UP_FACTOR} times as fast", [speed_up(pair) for pair in pairs]

    other_sentence_pairs = []
    for pair in pairs:
        candidates = [other.words for other in pairs if can_hold_words_of(pair, other)]
        # A different first word is enough to show that a sentence is another one.
        other_sentences = [words for words in candidates if words[0].label != pair.words[0].label]
        if other_sentences:
            longest = max(other_sentences, key=lambda words: words[-1].end)
            other_sentence_pairs.append(LabelledAudio(pair.samples, longest))
    yield "Another sentence", other_sentence_pairs

    swaps = itertools.permutations(same_sentence_pairs, 2)
    swapped = [
        LabelledAudio(pair.samples, other.words)
        for pair, other in swaps
        if can_hold_words_of(pair, other)
    ]
    yield "The same sentence by another speaker", swapped

    for seconds in _SHIFTS_SECONDS:  # So much background is added before the audio.
        shifted = [
            LabelledAudio(
                np.concatenate([generate_background(samples, seconds, rng), samples]), words
            )
            for samples, words in pairs
        ]
        yield f"Shifted by {seconds} s", shifted


def can_hold_words_of(pair: LabelledAudio, other: LabelledAudio) -> bool:
    """Return whether the other pair's words end within this pair's recording."""
    return other.words[-1].end <= pair.seconds


def speed_up(pair: LabelledAudio) -> LabelledAudio:
    """Return the pair as if it were played faster."""
    samples = soxr.resample(pair.samples, SAMPLE_RATE, SAMPLE_RATE / _SPEED_UP_FACTOR)
    words = [
        Interval(start / _SPEED_UP_FACTOR, end / _SPEED_UP_FACTOR, label)
        for start, end, label in pair.words
    ]
    return LabelledAudio(samples, words)


def count_left_out(pairs: Sequence[LabelledAudio], model: Model, lexicon: Lexicon) -> int:
    """Write the pairs as a user would supply them, and count those that `adapt` leaves out."""
    with TemporaryDirectory() as scratch:
        for index, pair in enumerate(pairs):
            alignment = Alignment(
                words=build_word_tier(pair.words), phones=[], duration=pair.seconds
            )
            alignment.save(Path(scratch, f"{index}.TextGrid"))
            soundfile.write(Path(scratch, f"{index}.wav"), pair.samples, SAMPLE_RATE, "FLOAT")
        corrections, left_out = read_corrections(Path(scratch))
        return len(left_out | find_misfits(corrections, model, lexicon))


def read_pair(utterance: Utterance) -> LabelledAudio:
    """Return a TIMIT utterance with its own words."""
    return LabelledAudio(utterance.read(), read_timit_words(utterance))


def main() -> None:
    """Count the pairs of each row that are left out, and print the table."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("--checkpoint", default="english2")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()

    tree = find_timit_tree(options.root)
    utterances = read_corpus(tree).split(options.split)
    pairs = [read_pair(utterance) for utterance in utterances]
    # Every speaker reads the sentence SA1, which is in no split.
    same_sentence_pairs = [
        read_pair(Utterance(entry.id, entry.speaker, entry.audio_paths[0]))
        for entry in tree.entries
        if entry.sentence == "sa1" and any(entry.speaker == each.speaker for each in utterances)
    ]

    model = Model.load(options.checkpoint, torch.device("cpu"))
    lexicon = Lexicon()
    rows = [
        [name, f"{count_left_out(row_pairs, model, lexicon)} of {len(row_pairs)}"]
        for name, row_pairs in build_rows(pairs, same_sentence_pairs)
    ]
    print_table(["A recording's TextGrid", "Left out"], rows)


if __name__ == "__main__":
    main()
