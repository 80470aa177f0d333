"""The ready model beside PocketSphinx: python -m benchmarks.english TIMIT_ROOT

PocketSphinx is left out unless it is installed: pip install pocketsphinx==5.1.1
"""

import argparse
import logging
import re
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import conditions
from benchmarks.measuring import print_table
from benchmarks.word_edges import edge_errors, spoken_words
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
    "As recorded": np.asarray,
    "Telephone": conditions.telephone,
    "Pink noise at 10 dB": conditions.pink_noise,
    "Room, 0.5 s": conditions.room,
}


class Ours:
    def __init__(self, checkpoint: str) -> None:
        self.name, self.recognizer = Path(checkpoint).name, Recognizer.load(checkpoint)

    def phones(self, samples: np.ndarray) -> list[str]:
        return [segment.phone for segment in self.recognizer.transcribe(samples, SAMPLE_RATE)]

    def words(self, samples: np.ndarray, text: str) -> list[Word]:
        return self.recognizer.align(samples, text, SAMPLE_RATE).words


class PocketSphinx:
    """Its stock model, with the phone recognition settings of its own tutorial."""

    name = "PocketSphinx"

    def __init__(self) -> None:
        from pocketsphinx import Decoder, get_model_path

        phone_model = get_model_path("en-us/en-us-phone.lm.bin")
        beams = {"beam": 1e-20, "pbeam": 1e-20}
        self.recognizer = Decoder(lm=None, allphone=phone_model, lw=2.0, loglevel="FATAL", **beams)
        self.aligner = Decoder(lm=None, bestpath=False, loglevel="FATAL")

    def phones(self, samples: np.ndarray) -> list[str]:
        return [segment.word for segment in self._decode(self.recognizer, samples)]

    def words(self, samples: np.ndarray, text: str) -> list[Word]:
        for word in text.split():
            if not self.aligner.lookup_word(word):  # It cannot guess, so it is given our guess.
                tokens = Tokenizer(Lexicon()).list_spoken_tokens(word)
                phones = (phone for token in tokens for phone in token.first_phones)
                self.aligner.add_word(word, " ".join(map(remove_stress, phones)))
        self.aligner.set_align_text(text)
        return [
            Word(re.sub(r"\(\d+\)$", "", s.word), s.start_frame / 100, (s.end_frame + 1) / 100, 1)
            for s in self._decode(self.aligner, samples)
        ]

    @staticmethod
    def _decode(decoder: Any, samples: np.ndarray) -> list[Any]:
        decoder.start_utt()
        decoder.process_raw((samples * 32768).astype(np.int16).tobytes(), full_utt=True)
        decoder.end_utt()
        return list(decoder.seg() or ())


def figures(
    system: Ours | PocketSphinx, utterances: Sequence[Utterance], condition: str
) -> list[float]:
    """PER without silence, and the word edges within 20 and 50 ms, all in percent."""
    scores, errors = [], []
    for utterance in utterances:
        samples, true = CONDITIONS[condition](utterance.read()), spoken_words(utterance)
        with console_log(level=logging.ERROR):
            heard = [phone.lower() for phone in system.phones(samples) if is_arpabet(phone)]
            errors.append(edge_errors(true, system.words(samples, " ".join(w.label for w in true))))
        scores.append(score(utterance.phones, heard, "no_silence", timit_inventory()))
    per = sum(own.errors for own in scores) / sum(len(own.reference) for own in scores)
    within = (float(np.mean(np.concatenate(errors).round(6) <= s)) for s in (0.02, 0.05))
    return [100 * share for share in (per, *within)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--checkpoint", default="english2")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    corpus = read_corpus(find_timit_tree(options.root))
    systems: list[Ours | PocketSphinx] = [Ours(options.checkpoint)]
    systems += [PocketSphinx()] if find_spec("pocketsphinx") else []
    print(f"{corpus.kind} corpus, {options.split} split\n")
    rows = [
        [
            name,
            system.name,
            *(f"{x:.1f}" for x in figures(system, corpus.split(options.split), name)),
        ]
        for name in CONDITIONS
        for system in systems
    ]
    print_table(["Recording", "System", "PER", "Word edges within 20 ms", "Within 50 ms"], rows)


if __name__ == "__main__":
    main()
