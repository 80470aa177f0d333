"""summary.csv: a row for each recording of a batch, with the ones that need attention first."""

import csv
import io
import itertools
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from speech.files import format_csv, write_text_in_place
from speech.inference.batch.process import FileResult
from speech.inference.batch.provenance import Provenance, SavedFiles
from speech.inference.results import Alignment, Annotation

SUMMARY_NAME = "summary.csv"

# The values of the column `outcome`.
FAILED = "failed"
FITS_BADLY = "fits badly"  # The transcript probably belongs to another recording.
DOUBTFUL = "doubtful"  # The alignment has spans that the user should check.
WARNING = "warning"  # The result has another warning, such as for telephone speech.
OK = "ok"
SKIPPED = "skipped"  # It has a result already, about which nothing more is known.
PASSED_OVER = "passed over"  # The file was not opened, as its suffix is not that of a recording.

_OUTCOMES_WITH_RESULT = (FITS_BADLY, DOUBTFUL, WARNING, OK)
_OUTCOMES_WORST_FIRST = (FAILED, *_OUTCOMES_WITH_RESULT, SKIPPED, PASSED_OVER)


class SummaryRow(NamedTuple):
    """One row of the summary, as text. The field names are the file's heading."""

    audio: str
    channel: str
    outcome: str
    mismatch: str = ""  # how badly the transcript fits (see AlignmentData in ../records.py)
    doubtful_seconds: str = ""  # the total length of the spans to check
    confidence: str = ""  # the mean over the phones
    duration: str = ""  # of the recording, in seconds
    result: str = ""  # the path of the saved result
    message: str = ""  # the error, or the warnings and notes


def make_summary_row(result: FileResult) -> SummaryRow:
    """Return a recording's row. The figures that do not apply to its result are left empty."""
    value = result.value
    figures: dict[str, float] = {}
    if isinstance(value, Annotation):
        total_confidence = sum(phone.confidence for phone in value.phones)
        figures["confidence"] = total_confidence / max(len(value.phones), 1)
        figures["duration"] = value.duration
    if isinstance(value, Alignment):
        figures["mismatch"] = value.mismatch
        figures["doubtful_seconds"] = sum(doubt.end - doubt.start for doubt in value.doubtful)
    return SummaryRow(
        audio=str(result.audio),
        channel=str(result.channel or ""),
        outcome=_judge_outcome(result),
        result=str(result.path or ""),
        message=result.error or " ".join([*result.warnings, *result.notes]),
        **{column: f"{figure:.3f}" for column, figure in figures.items()},
    )


def _judge_outcome(result: FileResult) -> str:
    """Return the worst outcome that applies to a result."""
    if result.error:
        return FAILED
    if result.is_skipped:
        return SKIPPED
    if isinstance(result.value, Alignment):
        if result.value.fits_badly:
            return FITS_BADLY
        if result.value.doubtful:
            return DOUBTFUL
    return WARNING if result.warnings else OK


def write_summary(folder: Path, rows: Sequence[SummaryRow]) -> Path:
    """Write the summary and return its path. A skipped recording keeps any row that it had."""
    path = _choose_path(folder, result_paths={row.result for row in rows})
    previous_rows = {(row.audio, row.channel): row for row in _read_rows_with_results(path)}
    merged_rows = [
        previous_rows.get((row.audio, row.channel), row) if row.outcome == SKIPPED else row
        for row in rows
    ]
    text = format_csv([SummaryRow._fields, *sorted(merged_rows, key=_rank_worst_first)])
    SavedFiles(folder).save(path, partial(write_text_in_place, text=text), Provenance())
    return path


def _choose_path(folder: Path, result_paths: set[str]) -> Path:
    """Return summary.csv, or summary.2.csv and so on if that would replace any other file."""
    heading = format_csv([SummaryRow._fields])
    numbered_names = (f"summary.{number}.csv" for number in itertools.count(2))
    path = folder / SUMMARY_NAME
    while str(path) in result_paths or (path.is_file() and not _read(path).startswith(heading)):
        path = folder / next(numbered_names)
    return path


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _read_rows_with_results(path: Path) -> list[SummaryRow]:
    """Return the rows of an existing summary that describe a result.

    The user may have edited the file, so a row that cannot be read is left out.
    """
    if not path.is_file():
        return []
    rows = [
        SummaryRow(*cells)
        for cells in csv.reader(io.StringIO(_read(path)))
        if len(cells) == len(SummaryRow._fields)
    ]
    return [row for row in rows if row.outcome in _OUTCOMES_WITH_RESULT and _can_be_ranked(row)]


def _can_be_ranked(row: SummaryRow) -> bool:
    """Return whether each figure that `_rank_worst_first` reads is empty or a number like 0.25."""
    cells = (row.doubtful_seconds, row.mismatch, row.confidence)
    return all(cell.replace(".", "", 1).isdecimal() for cell in cells if cell)


def _rank_worst_first(row: SummaryRow) -> tuple[float, ...]:
    """Return the sort key: the outcome, then more doubt, more mismatch and less confidence."""
    return (
        _OUTCOMES_WORST_FIRST.index(row.outcome),
        -float(row.doubtful_seconds or 0),
        -float(row.mismatch or 0),
        float(row.confidence or 0),
    )
