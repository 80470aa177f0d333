"""Grapheme-to-phoneme conversion (G2P), with the spelling rules of eSpeak NG.

It pronounces the out-of-vocabulary (OOV) words, which results list under `guessed`. Only English
has a dictionary built in, so in another language those are all that the user's dictionary lacks.

    predict_pronunciation("blorf")  # ("B", "L", "AO1", "R", "F"), for English
    predict_ipa("čaj", "cs")        # ("tʃ", "ˈa", "j"), for any other language

eSpeak NG's C library is called directly. Its usual Python wrapper loads a temporary copy of the
library, which a killed process leaves behind.
"""

import atexit
import ctypes
import functools
import os
import re
import shutil
import tempfile
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from speech.errors import AlignmentError, SpeechError, import_extra, setting
from speech.text import ipa
from speech.text.arpabet import parse_espeak_ipa
from speech.text.dictionary import Pronunciation

_ENGLISH_VOICE = "en-us"

# Constants from eSpeak NG's speak_lib.h.
_AUDIO_OUTPUT_SYNCHRONOUS = 2  # It opens no sound device.
_DEFAULT_BUFFER_LENGTH = 0
_INITIALIZE_DONT_EXIT = 0x8000  # Without this flag, missing data ends the whole process.
_TEXT_IN_UTF8 = 1
_PHONEMES_IN_IPA = 2
_SEPARATE_WITH_UNDERSCORES = ord("_") << 8  # The separator goes in the bits above the flags.

# eSpeak NG keeps its data path in a buffer of 160 bytes. This limit leaves room for the
# "/espeak-ng-data" that it appends.
_MAX_DATA_PATH_BYTES = 140
_OPEN_FILES_FOLDER = Path("/proc/self/fd")  # Linux has a link here to each open file or folder.

_LANGUAGE_SWITCH = re.compile(r"\([a-zA-Z-]+\)")  # eSpeak NG writes "(fr)" before a French word.
# In a few languages, eSpeak NG leaves some symbols in its own ASCII notation.
_IPA_BY_ASCII = str.maketrans("ANSXZΦ?`", "ɑŋʃχʒɸʔʼ", '-^#["')
_RETROFLEX_BY_ASCII = {"s.": "ʂ", "z.": "ʐ", "r.": "ɽ", "i.": "ɨ"}
# Its tones are numbers of its own, which follow a vowel. It writes the number 3 as ɜ.
_TONE_NUMBER = re.compile(r"\d|(?<=[^_ ˈˌ])ɜ(?![^_ ])")
_CHINESE_VOICES = ("cmn", "yue", "hak")  # Only these read Chinese characters.

_ESPEAK_LOCK = threading.Lock()  # The library has one state for the whole process.


class Voice(NamedTuple):
    """One of eSpeak NG's languages. `name` is in English, and `file` selects it."""

    name: str
    file: str


class _VoiceRecord(ctypes.Structure):
    """The first fields of `espeak_VOICE`. `languages` is a list of a priority byte and a code."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("languages", ctypes.c_void_p),
        ("identifier", ctypes.c_char_p),
    )


def predict_pronunciation(word: str) -> Pronunciation:
    """Return an English word's phones in ARPAbet, or () if eSpeak NG has no sound for it.

    Several threads may call the functions of this module.
    """
    espeak_ipa = _convert_to_ipa(word, _ENGLISH_VOICE)
    return parse_espeak_ipa(_LANGUAGE_SWITCH.sub("", espeak_ipa))


def predict_ipa(word: str, language: str) -> Pronunciation:
    """Return the phones of a word or a number. Raise AlignmentError if eSpeak NG cannot read it.

    `language` is a key of `list_voices()`.
    """
    voice = list_voices()[language]
    phones = _parse_phones(_convert_word(word, voice))
    if not phones or not _can_read_script(word, voice):
        raise AlignmentError(
            f"eSpeak NG cannot read {word!r} in {voice.name}. Write it in the language's alphabet "
            f"or syllabary, or give its phones with {setting('dictionary', 'FILE')}. For words in "
            f"IPA, give {setting('language', 'ipa')}."
        )
    return phones


def _convert_word(word: str, voice: Voice) -> str:
    """Return eSpeak NG's IPA for a word as it is said within a sentence."""
    if len(word) == 1 and word.isalpha():
        # Alone, a word like the Czech "v" would be read as the name of its letter.
        spoken_words = _convert_to_ipa(f"{word} {word}", voice.file).split()
        if len(spoken_words) == 2:  # eSpeak NG may also join them, or say a name of several words.
            return spoken_words[0]
    return _convert_to_ipa(word, voice.file)


def _can_read_script(word: str, voice: Voice) -> bool:
    """Return whether eSpeak NG reads a word's letters outside the Latin alphabet.

    It leaves out a letter that it cannot read, or switches to English to say the letter's name.
    """
    names = {
        character: unicodedata.name(character, "")
        for character in word
        if unicodedata.category(character)[0] in "LM"
    }
    if any(name.startswith(("CJK", "IDEOGRAPHIC")) for name in names.values()):
        return Path(voice.file).name.startswith(_CHINESE_VOICES)
    letters = "".join(each for each in word if each in names and "LATIN" not in names[each])
    return not letters or "(en)" not in _convert_word(letters, voice)


def _parse_phones(espeak_ipa: str) -> Pronunciation:
    """Return the phones in eSpeak NG's output, in standard IPA and without tones."""
    text = _LANGUAGE_SWITCH.sub("", espeak_ipa).translate(_IPA_BY_ASCII)
    for ascii_symbol, symbol in _RETROFLEX_BY_ASCII.items():
        text = text.replace(ascii_symbol, symbol)
    phones = _TONE_NUMBER.sub("", text.replace(".", "")).replace("_", " ").split()
    parsed_phones = ipa.split_phones(" ".join(filter(ipa.is_ipa, phones)), is_spaced=True)
    # Its stress marks do not show where syllables begin.
    return tuple(phone.removeprefix(ipa.SYLLABLE_BREAK) for phone in parsed_phones)


@functools.cache
def list_voices() -> dict[str, Voice]:
    """Return eSpeak NG's voice for each language code, such as "cs" and "pt-br"."""
    choices = []
    with _ESPEAK_LOCK:
        for pointer in _load_espeak().espeak_ListVoices(None):
            if not pointer:  # A null pointer ends the list.
                break
            record = pointer.contents
            voice = Voice(record.name.decode().strip(), record.identifier.decode())
            address = record.languages
            while entry := ctypes.string_at(address):
                priority, code = entry[0], entry[1:].decode().lower()
                choices.append((priority, len(voice.file), code, voice))
                address += len(entry) + 1
    voices: dict[str, Voice] = {}
    for _, _, code, voice in sorted(choices):  # The lowest number is the highest priority.
        voices.setdefault(code, voice)
    return voices


def _convert_to_ipa(text: str, voice: str) -> str:
    """Return eSpeak NG's IPA for `text`, with an underscore between two phones."""
    encoded_text = text.encode(errors="ignore")
    remaining_text = ctypes.c_char_p(encoded_text)
    clauses = []
    with use_voice(voice) as espeak:
        # Each call converts one clause and advances the pointer, which is null after the last one.
        while remaining_text.value is not None:
            clause = espeak.espeak_TextToPhonemes(
                ctypes.byref(remaining_text),
                _TEXT_IN_UTF8,
                _PHONEMES_IN_IPA | _SEPARATE_WITH_UNDERSCORES,
            )
            clauses.append((clause or b"").decode())
    return " ".join(clauses)


@contextmanager
def use_voice(voice: str) -> Iterator[ctypes.CDLL]:
    """Yield the library, set to the voice with this file name. Other threads wait meanwhile."""
    with _ESPEAK_LOCK:
        yield _select_voice(voice)


@functools.lru_cache(maxsize=1)  # So a voice is loaded only when another one was used last.
def _select_voice(voice: str) -> ctypes.CDLL:
    """Return the library, set to this voice. The caller must hold `_ESPEAK_LOCK`."""
    espeak = _load_espeak()
    espeak.espeak_SetVoiceByName(voice.encode())
    return espeak


@functools.cache
def _load_espeak() -> ctypes.CDLL:
    """Load the library, and check its data. The caller must hold `_ESPEAK_LOCK`."""
    loader = import_extra(
        "espeakng_loader", "align", "Guessing a word that is not in the dictionary"
    )
    data_folder = Path(loader.get_data_path())
    espeak = ctypes.CDLL(loader.get_library_path())
    espeak.espeak_TextToPhonemes.restype = ctypes.c_char_p
    espeak.espeak_ListVoices.restype = ctypes.POINTER(ctypes.POINTER(_VoiceRecord))

    data_path = os.fsencode(_shorten_path(data_folder))
    espeak.espeak_Initialize(
        _AUDIO_OUTPUT_SYNCHRONOUS, _DEFAULT_BUFFER_LENGTH, data_path, _INITIALIZE_DONT_EXIT
    )
    status = espeak.espeak_SetVoiceByName(_ENGLISH_VOICE.encode())
    if status != 0:
        raise SpeechError(
            f"{data_folder}: eSpeak NG cannot load its English voice from here. "
            "Run: pip install --force-reinstall espeakng-loader"
        )
    return espeak


def _shorten_path(folder: Path) -> Path:
    """Return a path to `folder` that fits eSpeak NG's buffer, even in a deep virtual environment.

    The path stays valid until the process ends, because eSpeak NG reads some files only when a word
    needs them.
    """
    if len(os.fsencode(folder)) <= _MAX_DATA_PATH_BYTES:
        return folder
    if _OPEN_FILES_FOLDER.is_dir():  # This link leaves nothing behind if the process is killed.
        descriptor = os.open(folder, os.O_RDONLY)
        return _OPEN_FILES_FOLDER / str(descriptor)
    link = Path(tempfile.mkdtemp(), "data")
    atexit.register(shutil.rmtree, link.parent, ignore_errors=True)
    link.symlink_to(folder, target_is_directory=True)
    return link
