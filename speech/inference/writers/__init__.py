"""A format is a function from an Annotation to text. Listing it here offers it to the commands."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from speech.errors import require, setting
from speech.inference.results import Annotation
from speech.inference.writers.json_line import as_json
from speech.inference.writers.subtitles import as_srt, as_vtt
from speech.inference.writers.tables import as_csv, as_ctm, as_phn, as_text
from speech.inference.writers.textgrid import as_textgrid

FORMATS: dict[str, tuple[str, Callable[[Annotation], str]]] = {
    "text": (".txt", as_text),
    "json": (".json", as_json),
    "ctm": (".ctm", as_ctm),
    "phn": (".phn", as_phn),
    "textgrid": (".TextGrid", as_textgrid),
    "csv": (".csv", as_csv),
    "srt": (".srt", as_srt),
    "vtt": (".vtt", as_vtt),
}
_BY_WORD = {".txt": as_text, ".ctm": as_ctm, ".csv": as_csv}


def writer_for(path: Path, level: str = "phones") -> Callable[[Annotation], str]:
    writers = {suffix.lower(): writer for suffix, writer in FORMATS.values()}
    known = ", ".join(suffix for suffix, _ in FORMATS.values())
    require(path.suffix.lower() in writers, f"{path}: names no format. End it in one of {known}.")
    require(level in ("phones", "words"), f"{setting('level')} is phones or words, not {level!r}.")
    if level == "words" and path.suffix.lower() in _BY_WORD:
        return partial(_BY_WORD[path.suffix.lower()], by_word=True)
    require(level == "phones" or path.suffix.lower() != ".phn", "A .phn file holds only phones.")
    return writers[path.suffix.lower()]
