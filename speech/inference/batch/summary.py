"""summary.csv: what became of each recording of a command, worst first."""

import csv
import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from speech.files import format_csv, write_text
from speech.inference.results import Alignment, Annotation
from speech.inference.tasks import FileResult

FAILED, BAD_FIT, DOUBTFUL, WARNING, OK, SKIPPED, PASSED_OVER = _WORST_FIRST = (
    "failed", "fits badly", "doubtful", "warning", "ok", "skipped", "passed over",
)  # fmt: skip


class SummaryRow(NamedTuple):
    audio: str
    channel: str
    outcome: str
    mismatch: str = ""
    doubtful_seconds: str = ""
    confidence: str = ""
    duration: str = ""
    result: str = ""
    message: str = ""


def summary_row(file: FileResult) -> SummaryRow:
    found, figures = file.value, dict[str, float]()
    outcome = (
        FAILED if file.error else SKIPPED if found is None else WARNING if file.warnings else OK
    )
    if isinstance(found, Annotation):
        confidence = sum(phone.confidence for phone in found.phones) / max(len(found.phones), 1)
        figures |= {"confidence": confidence, "duration": found.duration}
    if isinstance(found, Alignment):
        doubtful = sum(doubt.end - doubt.start for doubt in found.doubtful)
        figures |= {"mismatch": found.mismatch, "doubtful_seconds": doubtful}
        outcome = BAD_FIT if found.fits_badly else DOUBTFUL if found.doubtful else outcome
    cells = {name: f"{figure:.3f}" for name, figure in figures.items()}
    cells |= {"result": str(file.path or ""), "message": file.error or " ".join(file.warnings)}
    return SummaryRow(str(file.audio), str(file.channel or ""), outcome, **cells)


def write_summary(folder: Path, rows: Sequence[SummaryRow]) -> Path:
    """A recording that was skipped keeps its row. No file but an earlier summary is replaced."""
    heading, results = format_csv([SummaryRow._fields]), {row.result for row in rows}
    for number in itertools.count(1):
        path = folder / ("summary.csv" if number == 1 else f"summary.{number}.csv")
        text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else heading
        if text.startswith(heading) and str(path) not in results:
            break
    earlier = {(row[0], row[1]): row for row in csv.reader(io.StringIO(text)) if _is_finished(row)}
    merged = [earlier.get(row[:2], row) if row.outcome == SKIPPED else row for row in rows]
    write_text(path, heading + format_csv(sorted(merged, key=_badness)))
    return path


def _is_finished(row: list[str]) -> bool:
    is_whole = len(row) == len(SummaryRow._fields) and row[2] in (BAD_FIT, DOUBTFUL, WARNING, OK)
    return is_whole and all(cell.replace(".", "", 1).isdecimal() for cell in row[3:6] if cell)


def _badness(row: Sequence[str]) -> tuple[float, ...]:
    mismatch, doubtful, confidence = (float(cell or 0) for cell in row[3:6])
    return _WORST_FIRST.index(row[2]), -doubtful, -mismatch, confidence
