"""Measure a model's recognition and alignment of English, compared with PocketSphinx.

    python -m benchmarks.english TIMIT_ROOT

Each utterance is used as recorded, and in three conditions that benchmarks/conditions.py simulates.

PER              The phone error rate against TIMIT's phones, in the usual 39 classes, without
                 silence.
Word boundaries  The percentage of the words' starts and ends that lie within 20 ms, or 50 ms, of
                 TIMIT's. The system gets the words without their times. A word that it does not
                 return counts as two misses.

It needs TIMIT or its open sample. PocketSphinx is left out unless it is installed:
`pip install pocketsphinx==5.1.1`. The result is in docs/results.md.
"""

import logging
import re
from argparse import ArgumentParser, RawTextHelpFormatter
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import conditions
from benchmarks.measuring import compute_per, print_table
from benchmarks.word_boundaries import (
    NARROW_TOLERANCE_SECONDS,
    WIDE_TOLERANCE_SECONDS,
    measure_boundary_errors,
    read_timit_words,
)
from speech import Recognizer
from speech.audio import SAMPLE_RATE
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.corpora.utterance import Utterance
from speech.evaluation.scoring import score
from speech.inference.results import Word
from speech.logs import console_log
from speech.text.arpabet import is_arpabet, remove_stress
from speech.text.front_end import Tokenizer
from speech.text.lexicon import Lexicon
from speech.text.timit import timit_inventory

CONDITIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "As recorded": lambda samples: samples,
    "Telephone": conditions.simulate_telephone,
    "Pink noise at 10 dB": conditions.add_pink_noise,
    "Room, 0.5 s": conditions.simulate_room,
}

_SPHINX_FRAMES_PER_SECOND = 100
_SPHINX_PRONUNCIATION_NUMBER = re.compile(r"\(\d+\)$")  # As in "the(2)"
_INT16_SCALE = 32768


class ProjectModel:
    """One of the project's models, behind the same interface as `PocketSphinx`."""

    def __init__(self, checkpoint: str) -> None:
        self.name = Path(checkpoint).name
        self._recognizer = Recognizer.load(checkpoint)

    def recognise_phones(self, samples: np.ndarray) -> list[str]:
        """Return the phones of a waveform at 16 kHz."""
        return [segment.phone for segment in self._recognizer.transcribe(samples, SAMPLE_RATE)]

    def align_words(self, samples: np.ndarray, text: str) -> list[Word]:
        """Return the words of `text` with their times."""
        return self._recognizer.align(samples, text, SAMPLE_RATE).words


class PocketSphinx:
    """PocketSphinx's stock model, with the settings for phone recognition from its own tutorial."""

    name = "PocketSphinx"

    def __init__(self) -> None:
        from pocketsphinx import Decoder, get_model_path  # It is optional.

        phone_lm = get_model_path("en-us/en-us-phone.lm.bin")
        # `lw` is the language model's weight, and `pbeam` is the beam for phone transitions.
        self._phone_decoder = Decoder(
            lm=None, allphone=phone_lm, lw=2.0, beam=1e-20, pbeam=1e-20, loglevel="FATAL"
        )
        # `bestpath` is a second search of the word lattice, which alignment does not need.
        self._aligner = Decoder(lm=None, bestpath=False, loglevel="FATAL")
        self._tokenizer = Tokenizer(Lexicon())

    def recognise_phones(self, samples: np.ndarray) -> list[str]:
        """Return the phones of a waveform at 16 kHz."""
        return [segment.word for segment in self._decode(self._phone_decoder, samples)]

    def align_words(self, samples: np.ndarray, text: str) -> list[Word]:
        """Return the words of `text` with their times, and the silences between them."""
        for word in text.split():
            if not self._aligner.lookup_word(word):
                self._add_oov_word(word)
        self._aligner.set_align_text(text)
        return [
            Word(
                _SPHINX_PRONUNCIATION_NUMBER.sub("", segment.word),
                start=segment.start_frame / _SPHINX_FRAMES_PER_SECOND,
                end=(segment.end_frame + 1) / _SPHINX_FRAMES_PER_SECOND,  # It is inclusive.
                confidence=1,
            )
            for segment in self._decode(self._aligner, samples)
        ]

    def _add_oov_word(self, word: str) -> None:
        """Give PocketSphinx the project's pronunciation of a word, because it has no G2P."""
        tokens = self._tokenizer.list_spoken_tokens(word)
        phones = [remove_stress(phone) for token in tokens for phone in token.first_phones]
        self._aligner.add_word(word, " ".join(phones))

    @staticmethod
    def _decode(decoder: Any, samples: np.ndarray) -> list[Any]:
        """Return a PocketSphinx decoder's segments, or an empty list if its search fails."""
        decoder.start_utt()
        decoder.process_raw((samples * _INT16_SCALE).astype(np.int16).tobytes(), full_utt=True)
        decoder.end_utt()
        return list(decoder.seg() or ())


class Accuracy(NamedTuple):
    """The figures of one row of the table, in percent."""

    per: float
    boundaries_within_20_ms: float
    boundaries_within_50_ms: float


def measure_accuracy(
    system: ProjectModel | PocketSphinx, utterances: Sequence[Utterance], condition: str
) -> Accuracy:
    """Measure a system on TIMIT utterances, in one of the `CONDITIONS`."""
    scores = []
    errors_by_utterance = []
    for utterance in utterances:
        samples = CONDITIONS[condition](utterance.read())
        reference_words = read_timit_words(utterance)
        text = " ".join(word.label for word in reference_words)
        with console_log(level=logging.ERROR):
            phones = system.recognise_phones(samples)
            aligned_words = system.align_words(samples, text)
        # This drops labels that are not phones, such as PocketSphinx's for noise.
        hypothesis = [phone.lower() for phone in phones if is_arpabet(phone)]
        scores.append(score(utterance.phones, hypothesis, "no_silence", timit_inventory()))
        errors_by_utterance.append(measure_boundary_errors(reference_words, aligned_words))

    boundary_errors = np.concatenate(errors_by_utterance)
    return Accuracy(
        per=compute_per(scores),
        boundaries_within_20_ms=100 * float(np.mean(boundary_errors <= NARROW_TOLERANCE_SECONDS)),
        boundaries_within_50_ms=100 * float(np.mean(boundary_errors <= WIDE_TOLERANCE_SECONDS)),
    )


def main() -> None:
    """Print a row for each condition and system."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("root", type=Path, help="the folder of TIMIT or of its open sample")
    parser.add_argument("--checkpoint", default="english2", help="the model to measure")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()

    corpus = read_corpus(find_timit_tree(options.root))
    systems: list[ProjectModel | PocketSphinx] = [ProjectModel(options.checkpoint)]
    if find_spec("pocketsphinx"):
        systems.append(PocketSphinx())

    print(f"{corpus.kind} corpus, {options.split} split\n")
    rows = []
    for condition in CONDITIONS:
        for system in systems:
            accuracy = measure_accuracy(system, corpus.split(options.split), condition)
            rows.append([condition, system.name, *(f"{percent:.1f}" for percent in accuracy)])
    print_table(
        ["Recording", "System", "PER", "Word boundaries within 20 ms", "Within 50 ms"], rows
    )


if __name__ == "__main__":
    main()
