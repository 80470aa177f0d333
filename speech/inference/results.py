"""The results that a Recognizer returns. Each has `warnings`, `save(path)` and `to_dict()`.

The fields of Annotation, Alignment and Assessment are defined in records.py. The classes here add
`save`, which calls a writer. The writers import only records.py, so the imports form no circle.
Code that builds a result imports it and its parts, such as Segment and Word, from this module.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speech.errors import require, translate_os_errors
from speech.files import atomic_path, write_text
from speech.inference.checks import parse_path
from speech.inference.records import (
    Added,
    AlignmentData,
    AnnotationData,
    AssessmentData,
    Doubt,
    Ignored,
    ScoredPhone,
    ScoredWord,
    Segment,
    Syllable,
    Word,
)
from speech.inference.writers import get_format_of_file
from speech.inference.writers.json_lines import describe_result

__all__ = [
    "Added",
    "Alignment",
    "Annotation",
    "Assessment",
    "Doubt",
    "Ignored",
    "PhoneSegments",
    "Posteriorgram",
    "ScoredPhone",
    "ScoredWord",
    "Segment",
    "Syllable",
    "Word",
]


@dataclass(frozen=True, kw_only=True)
class Annotation(AnnotationData):
    """The timed phones of one recording.

    Attributes:
        phones: A Segment for each phone, with its `phone`, `start`, `end` and `confidence`.
        duration: The length of the recording. All times are in seconds.
        warnings: What may make the result less accurate, such as a telephone's narrow band.
    """

    def save(self, path: str | Path, level: str = "phones") -> None:
        """Write the result in the format that the suffix names, such as .TextGrid, .json or .srt.

        With `level="words"`, a table such as .csv has a row for each word and not for each phone.
        """
        path = parse_path(path, "path")
        output_format = get_format_of_file(path)
        with translate_os_errors(path):
            write_text(path, output_format.render(self, level))

    def to_dict(self) -> dict[str, Any]:
        """Return what a .json file would hold, as dictionaries, lists, strings and numbers."""
        return describe_result(self)


@dataclass(frozen=True, kw_only=True)
class Alignment(Annotation, AlignmentData):
    """An Annotation that was made from a transcript, and so also has words.

    Attributes:
        words: A Word for each word of the transcript. One that was not spoken has no duration.
        doubtful: The spans to check, each with a `start`, an `end` and a `reason`.
        ignored: The non-speech annotations and speaker labels of the transcript.
        guessed: The pronunciation that was used for each word that no dictionary has.
        phone_map: With a `language`, the model's phones that stood for each of that language's.
        fits_badly: Whether the transcript probably belongs to another recording.
    """


@dataclass(frozen=True, kw_only=True)
class Assessment(Alignment, AssessmentData):
    """An Alignment with pronunciation scores, which run from 0 to 1.

    Attributes:
        phones: A ScoredPhone for each phone, with `expected`, `heard`, `score` and `error`.
        words: A ScoredWord for each word of the prompt. Its `score` is the mean score of its
            phones, and it is `correct` if none of them has an error.
        score: The mean score of all phones that the prompt asks for.
        skipped: The words of the prompt that were not spoken.
        added: The speech that the prompt lacks.
    """


class PhoneSegments(list[Segment]):
    """A list of phones that cover a recording from start to end. It also has `warnings`."""

    def __init__(self, annotation: Annotation) -> None:
        super().__init__(annotation.phones)
        self.warnings = annotation.warnings
        self._annotation = annotation

    def save(self, path: str | Path, level: str = "phones") -> None:
        """Write the phones in the format that the suffix names, such as .TextGrid or .csv."""
        self._annotation.save(path, level)

    def to_dict(self) -> dict[str, Any]:
        """Return what a .json file would hold, as dictionaries, lists, strings and numbers."""
        return self._annotation.to_dict()


class _PosteriorgramArrays(NamedTuple):
    """The three items that a Posteriorgram unpacks to. Its `warnings` must not be a fourth."""

    probabilities: np.ndarray
    phones: list[str]
    times: np.ndarray


class Posteriorgram(_PosteriorgramArrays):
    """The probability of each phone in each frame. It unpacks as `probabilities, phones, times`.

    Attributes:
        probabilities: An array of (frames, phones), in which each row sums to 1.
        phones: The label of each column.
        times: The centre of each frame, in seconds.
        warnings: What may make the result less accurate.
    """

    warnings: Sequence[str] = ()

    def save(self, path: str | Path) -> None:
        """Write a NumPy archive (.npz) with the arrays `probabilities`, `phones` and `times`."""
        path = parse_path(path, "path")
        require(bool(path.name), f"{path}: a folder. Give the path of a file, such as a.npz.")
        with translate_os_errors(path), atomic_path(path) as partial_path:
            self.write_to(partial_path)

    def write_to(self, path: Path) -> None:
        """Write the archive of `save` straight to this path. This is not atomic."""
        with path.open("wb") as file:  # Given a path, NumPy would add a suffix to it.
            np.savez(file, **self._asdict())

    def to_dict(self) -> dict[str, Any]:
        """Return the three arrays as lists, and any warnings, so that JSON can hold them."""
        content = {name: np.asarray(array).tolist() for name, array in self._asdict().items()}
        return content | ({"warnings": list(self.warnings)} if self.warnings else {})
