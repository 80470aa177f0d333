"""What libraries know of English: CMUdict, how numbers are read, and how a new word may sound."""

import ctypes
import functools
import os
import re
import threading

from speech.errors import import_extra
from speech.text.arpabet import parse_espeak_ipa
from speech.text.dictionary import Pronunciation

_NO_SOUND_OUTPUT, _UTF8, _IPA_APART = 2, 1, 2 | ord("_") << 8  # eSpeak's flags
_ESPEAK_LOCK = threading.Lock()  # Its state is the whole process's.


@functools.cache
def _espeak() -> ctypes.CDLL:
    """Its Python wrapper would load a temporary copy, which a killed process leaves behind."""
    files = import_extra(
        "espeakng_loader", "align", "Guessing a word that is not in the dictionary"
    )
    espeak = ctypes.CDLL(files.get_library_path())
    espeak.espeak_Initialize(_NO_SOUND_OUTPUT, 0, os.fsencode(files.get_data_path()), 0)
    espeak.espeak_SetVoiceByName(b"en-us")
    espeak.espeak_TextToPhonemes.restype = ctypes.c_char_p
    return espeak


def guess(word: str) -> Pronunciation:
    """By eSpeak NG's rules, which also expand abbreviations. Empty if it makes no sound of it."""
    text, symbols = word.encode(errors="ignore"), ""
    rest = ctypes.c_char_p(text)
    with _ESPEAK_LOCK:
        while rest.value is not None:  # Each call takes one clause.
            clause = _espeak().espeak_TextToPhonemes(ctypes.byref(rest), _UTF8, _IPA_APART)
            symbols += f" {(clause or b'').decode()}"
    return parse_espeak_ipa(
        re.sub(r"\([a-z-]+\)", "", symbols)
    )  # It notes a switch of language so.
