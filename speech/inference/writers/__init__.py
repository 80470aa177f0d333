"""The output formats. A writer is a function that takes a result and returns the text of a file.

    tables.py              a row for each phone or word: plain text, CTM, TIMIT's .phn and CSV
    textgrid.py            Praat's TextGrid
    json_lines.py          JSON, the most complete format
    subtitles.py           SRT, WebVTT and ASS, and the division of words into cues
    page.py                the web page of `--report`, with page.html and page.js. It needs audio.

To add a format, write its function, and add an entry to FORMATS below. `--format`, `--help` and
`save` then offer it. ../records.py has the fields that the function can read. For example:

    def format_labels(annotation: AnnotationData) -> str:
        return " ".join(segment.phone for segment in annotation.phones)

    FORMATS = {"labels": Format(".labels", format_labels), ...}
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from speech.errors import ConfigError, require, setting
from speech.inference.records import AlignmentData, AnnotationData
from speech.inference.writers import json_lines, subtitles, tables, textgrid


@dataclass(frozen=True)
class Format:
    """An output format.

    Attributes:
        suffix: The suffix of its files. If two formats share one, `save` uses the first.
        writer: Its function. It takes an AnnotationData, or with `needs_words` an AlignmentData.
        word_writer: The function for `level="words"`, which asks a table for a row for each word
            and not for each phone. Without one, `writer` serves both levels.
        needs_words: Whether it needs an alignment. `speech transcribe` does not offer it then.
        holds_only_phones: Whether `level="words"` is an error.
        holds_scores: Whether it holds pronunciation scores, so that `speech score` offers it.
        can_concatenate: Whether several recordings can be printed one after another.
    """

    suffix: str
    writer: Callable[[Any], str]
    word_writer: Callable[[AlignmentData], str] | None = None
    _: KW_ONLY
    needs_words: bool = False
    holds_only_phones: bool = False
    holds_scores: bool = False
    can_concatenate: bool = False

    def check_level(self, level: str) -> None:
        """Raise a ConfigError unless the format can be written at this level."""
        is_known_level = level in ("phones", "words")
        require(is_known_level, f"{setting('level')} is phones or words, not {level!r}.")
        if level == "words":
            require(not self.holds_only_phones, f"A {self.suffix} file holds only phones.")

    def render(self, result: AnnotationData, level: str = "phones") -> str:
        """Return the text of a file that holds the result in this format."""
        self.check_level(level)
        if level == "words" and self.word_writer:
            return self.word_writer(_require_words(result, setting("level", "words")))
        if self.needs_words:
            return self.writer(_require_words(result, f"A {self.suffix} file"))
        return self.writer(result)


# The formats, by the name that `--format` takes.
FORMATS = {
    "text": Format(".txt", tables.format_phone_text, tables.format_word_text, can_concatenate=True),
    "json": Format(".json", json_lines.format_json, holds_scores=True, can_concatenate=True),
    "ctm": Format(".ctm", tables.format_phone_ctm, tables.format_word_ctm, can_concatenate=True),
    "phn": Format(".phn", tables.format_phn, holds_only_phones=True),
    "textgrid": Format(".TextGrid", textgrid.format_textgrid, holds_scores=True),
    "csv": Format(
        ".csv",
        tables.format_phone_csv,
        tables.format_word_csv,
        holds_scores=True,
        can_concatenate=True,
    ),
    "srt": Format(".srt", subtitles.format_srt, needs_words=True),
    "vtt": Format(".vtt", subtitles.format_vtt, needs_words=True),
    "ass": Format(".ass", subtitles.format_ass, needs_words=True),
}


def get_format(name: str) -> Format:
    """Return the format of this name."""
    is_known = isinstance(name, str) and name in FORMATS
    require(is_known, f"The format is one of {', '.join(FORMATS)}, not {name!r}.")
    return FORMATS[name]


def get_format_of_file(path: Path) -> Format:
    """Return the format that a path's suffix names, in upper or lower case."""
    for output_format in FORMATS.values():
        if output_format.suffix.lower() == path.suffix.lower():
            return output_format
    suffixes = ", ".join(output_format.suffix for output_format in FORMATS.values())
    raise ConfigError(f"{path}: names no format. End it in one of {suffixes}.")


def _require_words(result: AnnotationData, subject: str) -> AlignmentData:
    """Return the result if it has words, or else raise a ConfigError that begins with `subject`."""
    if not isinstance(result, AlignmentData):
        raise ConfigError(
            f"{subject} needs words, and a transcription has only phones. Use `align` to get words."
        )
    return result
