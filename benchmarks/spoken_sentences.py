"""Align sentences of twelve languages from their spelling, on speech that eSpeak NG generates.

    python -m benchmarks.spoken_sentences

eSpeak NG speaks each sentence, and reports when each word starts. The aligner gets only the audio,
the sentence and the language. Its pronunciations come from eSpeak NG too, so this checks the text
front end in six scripts, and says nothing about real speakers. docs/results.md has the result.
"""

import ctypes
import unicodedata
from argparse import ArgumentParser, RawTextHelpFormatter
from typing import Any, NamedTuple

import numpy as np

import speech
from benchmarks.measuring import print_table
from speech.text import g2p
from speech.text.languages import parse_language

TOLERANCE_SECONDS = 0.1

SENTENCES = {
    "cs": ["Včera jsme v lese našli 25 velkých hub.", "Vlak do Brna odjíždí za 8 minut, pospěš."],
    "de": ["Wie geht's deinen 3 kleinen Brüdern?", "Über 120 Gäste kamen pünktlich zur Hochzeit."],
    "es": ["¿Quién compró 14 naranjas y un melón?", "Mañana llegarán 200 niños a la ciudad."],
    "fr": ["Aujourd'hui l'enfant a mangé 12 cerises.", "Peut-être qu’il reviendra dans 40 jours."],
    "it": ["L'amico di Marco ha comprato 33 libri.", "Quest'anno c'è più neve sulle 5 montagne."],
    "tr": ["İstanbul'da 7 güzel köprü gördük.", "Ayşe'nin kardeşi 19 yaşında."],
    "el": ["Σ'αγαπώ εδώ και 20 χρόνια.", "Ο γιατρός θα έρθει σε 6 μέρες."],
    "ru": ["Вчера в магазине было 45 человек.", "Д'Артаньян купил 2 красивые лошади."],
    "uk": ["Моя сім'я має 9 яблунь.", "Сьогодні п’ятниця, і ми чекаємо 30 гостей."],
    "hi": ["मेरे पास 15 नई किताबें हैं।", "कल बाज़ार में २० लोग आए।"],
    "ko": ["우리는 어제 사과 10 개를 샀습니다.", "학교에 학생이 300 명 있어요."],
    "ka": ["გუშინ 4 წიგნი ვიყიდე.", "ჩვენი სახლი 50 წლისაა."],
}  # fmt: skip

_SAMPLE_RATE = 22_050
_SILENCE_SECONDS = 0.3  # It is added before and after the sentence.
_PUNCTUATION = "¿?.,।"
# Constants from eSpeak NG's speak_lib.h.
_END_OF_EVENTS = 0
_WORD_EVENT = 1
_COUNT_IN_CHARACTERS = 1
_TEXT_IN_UTF8 = 1


class _Event(ctypes.Structure):
    """eSpeak NG's `espeak_EVENT`. `text_position` counts from 1, and `audio_position` is in ms."""

    _fields_ = (
        ("type", ctypes.c_int),
        ("unique_identifier", ctypes.c_uint),
        ("text_position", ctypes.c_int),
        ("length", ctypes.c_int),
        ("audio_position", ctypes.c_int),
        ("sample", ctypes.c_int),
        ("user_data", ctypes.c_void_p),
        ("id", ctypes.c_void_p),
    )


_Callback = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.POINTER(_Event)
)


class SpokenSentence(NamedTuple):
    """Generated speech, its words without punctuation, and their starts in seconds.

    A start is NaN if eSpeak NG reports none, as for the second word of a set phrase.
    """

    samples: np.ndarray
    sample_rate: int
    words: list[str]
    starts: np.ndarray


def speak(sentence: str, language: str) -> SpokenSentence:
    """Return a sentence as eSpeak NG speaks it."""
    samples: list[int] = []
    chunks = sentence.split()
    chunk_ends = np.cumsum([len(chunk) + 1 for chunk in chunks])
    starts = np.full(len(chunks), np.nan)

    def receive(block: Any, sample_count: int, events: Any) -> int:
        samples.extend(block[:sample_count] if block else [])
        for event in events:
            if event.type == _END_OF_EVENTS:
                break
            if event.type == _WORD_EVENT and event.length:
                index = chunk_ends.searchsorted(event.text_position)
                # A number has an event for each of its words, and the first one counts.
                starts[index] = np.fmin(starts[index], event.audio_position / 1000)
        return 0

    callback = _Callback(receive)
    text = sentence.encode()
    voice = g2p.list_voices()[parse_language(language) or ""]
    with g2p.use_voice(voice.file) as espeak:
        espeak.espeak_SetSynthCallback(callback)
        espeak.espeak_Synth(
            text, len(text) + 1, 0, _COUNT_IN_CHARACTERS, 0, _TEXT_IN_UTF8, None, None
        )
    padded = np.pad(np.array(samples) / 2**15, round(_SILENCE_SECONDS * _SAMPLE_RATE))
    words = [unicodedata.normalize("NFC", chunk.strip(_PUNCTUATION)) for chunk in chunks]
    return SpokenSentence(padded, _SAMPLE_RATE, words, starts + _SILENCE_SECONDS)


def measure_start_errors(recognizer: speech.Recognizer, sentence: str, language: str) -> np.ndarray:
    """Return the error of each start that eSpeak NG reports, in seconds.

    All are infinite unless every word comes back as spoken and as written.
    """
    spoken = speak(sentence, language)
    alignment = recognizer.align(spoken.samples, sentence, spoken.sample_rate, language=language)
    words = [word for word in alignment.words if word.end > word.start]
    if [word.text for word in words] != spoken.words:
        return np.full(len(spoken.words), np.inf)
    errors = np.abs([word.start for word in words] - spoken.starts)
    return errors[np.isfinite(spoken.starts)]


def main() -> None:
    """Print a row for each language."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("--checkpoint", default="english2")
    recognizer = speech.Recognizer.load(parser.parse_args().checkpoint)
    rows = []
    for language, sentences in SENTENCES.items():
        errors = np.concatenate(
            [measure_start_errors(recognizer, sentence, language) for sentence in sentences]
        )
        close_count = np.sum(errors <= TOLERANCE_SECONDS)
        rows.append([language, f"{close_count} of {len(errors)}", f"{1000 * errors.max():.0f} ms"])
    print_table(["Generated speech", "Starts within 100 ms", "Largest error"], rows)


if __name__ == "__main__":
    main()
