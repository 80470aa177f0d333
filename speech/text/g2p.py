"""English grapheme-to-phoneme conversion (G2P), with the spelling rules of eSpeak NG.

It pronounces the out-of-vocabulary (OOV) words, which results list under `guessed`.

    predict_pronunciation("blorf")  # ("B", "L", "AO1", "R", "F")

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
from pathlib import Path

from speech.errors import SpeechError, import_extra
from speech.text.arpabet import parse_espeak_ipa
from speech.text.dictionary import Pronunciation

_ENGLISH_VOICE = b"en-us"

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

_LANGUAGE_SWITCH = re.compile(r"\([a-z-]+\)")  # eSpeak NG writes "(fr)" before a French word.
_ESPEAK_LOCK = threading.Lock()  # The library has one state for the whole process.


def predict_pronunciation(word: str) -> Pronunciation:
    """Return a word's phones in ARPAbet with stress, or () if eSpeak NG has no sound for it.

    Several threads may call this function.
    """
    ipa = _convert_to_ipa(word)
    return parse_espeak_ipa(_LANGUAGE_SWITCH.sub("", ipa))


def _convert_to_ipa(text: str) -> str:
    """Return eSpeak NG's IPA for `text`, with an underscore between two phones."""
    encoded_text = text.encode(errors="ignore")
    remaining_text = ctypes.c_char_p(encoded_text)
    clauses = []
    with _ESPEAK_LOCK:
        espeak = _load_espeak()
        # Each call converts one clause and advances the pointer, which is null after the last one.
        while remaining_text.value is not None:
            clause = espeak.espeak_TextToPhonemes(
                ctypes.byref(remaining_text),
                _TEXT_IN_UTF8,
                _PHONEMES_IN_IPA | _SEPARATE_WITH_UNDERSCORES,
            )
            clauses.append((clause or b"").decode())
    return " ".join(clauses)


@functools.cache
def _load_espeak() -> ctypes.CDLL:
    """Load the library, and select its English voice. The caller must hold `_ESPEAK_LOCK`."""
    loader = import_extra(
        "espeakng_loader", "align", "Guessing a word that is not in the dictionary"
    )
    data_folder = Path(loader.get_data_path())
    espeak = ctypes.CDLL(loader.get_library_path())
    espeak.espeak_TextToPhonemes.restype = ctypes.c_char_p

    data_path = os.fsencode(_shorten_path(data_folder))
    espeak.espeak_Initialize(
        _AUDIO_OUTPUT_SYNCHRONOUS, _DEFAULT_BUFFER_LENGTH, data_path, _INITIALIZE_DONT_EXIT
    )
    status = espeak.espeak_SetVoiceByName(_ENGLISH_VOICE)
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
