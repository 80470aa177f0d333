"""Measure alignment in other languages, on the single words of VoxAngeles, from their IPA.

    python -m benchmarks.languages VOXANGELES [--adapt]

VOXANGELES holds the unpacked files of that corpus's `data/audited_aligned`, with a folder for each
language. The languages whose codes begin with a to e are `dev`, and the others are `test`. Each
word's transcript is its phones without spaces, as the corpus's own words are written.

Words aligned      The words that come back as spoken, with exactly the phones of the reference.
Onsets within      The phones that start this close to the reference. Those of a word that is not
                   aligned count as wrong.
With a doubt       The words that get any doubt or fit badly, although their transcripts are right.
Wrong word found   The same, when each recording gets another word of its language as transcript.
Found in a list    The words that start within 100 ms of the reference, when all recordings of a
                   language are joined into one, and aligned to all of its words.

`--adapt` takes each language with at least 40 words. It runs `speech adapt` on every second word,
and measures the other words before and after. The results are in docs/results.md.
"""

import logging
import shutil
import tempfile
from argparse import ArgumentParser, RawTextHelpFormatter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import speech
from benchmarks.measuring import print_table
from speech.audio import SAMPLE_RATE
from speech.audio.reading import read_audio
from speech.errors import AlignmentError
from speech.inference.results import Alignment
from speech.text.label_files import Interval
from speech.text.phone_sets import SILENCE, normalise_phone
from speech.text.textgrid import read_textgrid

_FIRST_TEST_CODE = "f"
_MIN_WORDS_TO_ADAPT = 40
_TOLERANCES_MS = (20, 50)
_LIST_TOLERANCE_SECONDS = 0.1


class SpokenWord(NamedTuple):
    """A recording of one word, with the reference phones."""

    audio: Path
    phones: list[Interval]

    @property
    def transcript(self) -> str:
        """The word in IPA, without spaces."""
        return "".join(phone.label for phone in self.phones)


def read_words(root: Path, split: str) -> dict[str, list[SpokenWord]]:
    """Return the words of each language of a split, by the language's code."""
    words_by_language: dict[str, list[SpokenWord]] = {}
    for path in sorted(root.glob("???/*.TextGrid")):
        language = path.parent.name
        if (language >= _FIRST_TEST_CODE) != (split == "test"):
            continue
        tiers = read_textgrid(path)
        tier = tiers.get("phones") or tiers["phone"]
        phones = [phone._replace(label=normalise_phone(phone.label)) for phone in tier]
        phones = [phone for phone in phones if phone.label != SILENCE]
        word = SpokenWord(path.with_suffix(".wav"), phones)
        words_by_language.setdefault(language, []).append(word)
    return words_by_language


def measure_onset_errors(word: SpokenWord, alignment: Alignment | None) -> np.ndarray:
    """Return each phone's error in milliseconds. All are infinite if the word is not aligned."""
    phones = (
        [phone for phone in alignment.phones if phone.word_index is not None] if alignment else []
    )
    if [phone.phone for phone in phones] != [phone.label for phone in word.phones]:
        return np.full(len(word.phones), np.inf)
    errors = np.subtract([phone.start for phone in phones], [phone.start for phone in word.phones])
    return (1000 * np.abs(errors)).round(3)


def has_doubt(alignment: Alignment | None) -> bool:
    """Return whether the user is told to check the alignment, or gets none."""
    return alignment is None or bool(alignment.doubtful) or alignment.fits_badly


def _align(recognizer: speech.Recognizer, audio: Path, transcript: str) -> Alignment | None:
    try:
        return recognizer.align(audio, transcript, language="ipa")
    except AlignmentError as error:
        print(f"{audio}: {error}")
        return None


def _measure_close_onsets(errors: Sequence[np.ndarray]) -> list[float]:
    """Return the percentage of all the words' onsets within each tolerance."""
    return [100 * float(np.mean(np.concatenate(errors) <= limit)) for limit in _TOLERANCES_MS]


def _find_words_in_list(recognizer: speech.Recognizer, words: Sequence[SpokenWord]) -> np.ndarray:
    """Join the recordings at equal peak levels, and return whether each word is found in place."""
    recordings = [read_audio(word.audio) for word in words]
    joined = np.concatenate([0.5 * samples / np.abs(samples).max() for samples in recordings])
    offsets = np.cumsum([0, *map(len, recordings[:-1])]) / SAMPLE_RATE
    true_starts = offsets + [word.phones[0].start for word in words]

    transcript = " | ".join(word.transcript for word in words)
    alignment = recognizer.align(joined, transcript, SAMPLE_RATE, language="ipa")
    starts, ends = np.array([(word.start, word.end) for word in alignment.words]).T
    return (ends > starts) & (np.abs(starts - true_starts) <= _LIST_TOLERANCE_SECONDS)


def measure_alignment(checkpoint: str, words_by_language: dict[str, list[SpokenWord]]) -> None:
    """Print the table for a model that has not been adapted."""
    recognizer = speech.Recognizer.load(checkpoint)
    errors = []
    is_doubted = []
    is_wrong_word_doubted = []
    is_found_in_list: list[bool] = []
    for words in words_by_language.values():
        is_found_in_list += _find_words_in_list(recognizer, words).tolist()
        other_words = np.roll(np.arange(len(words)), len(words) // 2)
        for word, other_index in zip(words, other_words, strict=True):
            alignment = _align(recognizer, word.audio, word.transcript)
            errors.append(measure_onset_errors(word, alignment))
            is_doubted.append(has_doubt(alignment))
            wrong_alignment = _align(recognizer, word.audio, words[other_index].transcript)
            is_wrong_word_doubted.append(has_doubt(wrong_alignment))

    within_20_ms, within_50_ms = _measure_close_onsets(errors)
    percentages = {
        "Words aligned": 100 * np.mean([np.isfinite(each).all() for each in errors]),
        "Onsets within 20 ms": within_20_ms,
        "Within 50 ms": within_50_ms,
        "With a doubt": 100 * np.mean(is_doubted),
        "Wrong word found": 100 * np.mean(is_wrong_word_doubted),
        "Found in a list": 100 * np.mean(is_found_in_list),
    }
    print(f"{len(errors):,} words of {len(words_by_language)} languages")
    print_table(list(percentages), [[f"{value:.1f}" for value in percentages.values()]])


def measure_adaptation(checkpoint: str, words_by_language: dict[str, list[SpokenWord]]) -> None:
    """Print a row for each language with enough words, and their mean."""
    percentages_by_language = {}
    for language, words in words_by_language.items():
        if len(words) < _MIN_WORDS_TO_ADAPT:
            continue
        with tempfile.TemporaryDirectory() as folder:
            adapted_model = _adapt(checkpoint, words[::2], Path(folder))
            percentages_by_language[language] = [
                *_measure_model(checkpoint, words[1::2]),
                *_measure_model(adapted_model, words[1::2]),
            ]
    percentages_by_language["Mean"] = np.mean(list(percentages_by_language.values()), axis=0)
    rows = [
        [language, *(f"{value:.1f}" for value in percentages)]
        for language, percentages in percentages_by_language.items()
    ]
    print_table(["Language", "Before: 20 ms", "50 ms", "After: 20 ms", "50 ms"], rows)


def _adapt(checkpoint: str, words: Sequence[SpokenWord], scratch: Path) -> Path:
    """Adapt a model to the words' TextGrids, and return its folder."""
    corrections = scratch / "corrections"
    corrections.mkdir()
    for word in words:
        shutil.copy(word.audio, corrections)
        shutil.copy(word.audio.with_suffix(".TextGrid"), corrections)
    return speech.adapt(checkpoint, corrections, scratch / "run", language="ipa").folder


def _measure_model(checkpoint: str | Path, words: Sequence[SpokenWord]) -> list[float]:
    recognizer = speech.Recognizer.load(checkpoint)
    alignments = [_align(recognizer, word.audio, word.transcript) for word in words]
    return _measure_close_onsets(list(map(measure_onset_errors, words, alignments)))


def main() -> None:
    """Print the table that the command line asks for."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("root", type=Path, help="the folder of VoxAngeles's languages")
    parser.add_argument("--checkpoint", default="english2")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--adapt", action="store_true")
    options = parser.parse_args()

    logging.getLogger("speech").setLevel(logging.ERROR)  # Each wrong word gets a warning.
    measure = measure_adaptation if options.adapt else measure_alignment
    measure(options.checkpoint, read_words(options.root, options.split))


if __name__ == "__main__":
    main()
