"""summary.csv: what became of each recording of a command, worst first."""

import csv
import io
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from speech.files import write_text
from speech.text.spreadsheet import csv_lines

FAILED, BAD_FIT, DOUBTFUL, WARNING, OK, SKIPPED, PASSED_OVER = _WORST_FIRST = (
    "failed", "fits badly", "doubtful", "warning", "ok", "skipped", "passed over",
)  # fmt: skip
_COLUMNS = (
    "audio channel outcome mismatch doubtful_seconds confidence duration result message".split()
)


@dataclass
class Outcome:
    audio: Path
    channel: int | None = None
    outcome: str = OK
    mismatch: float | None = None
    doubtful_seconds: float | None = None
    confidence: float | None = None
    duration: float | None = None
    result: Path | None = None
    messages: list[str] = field(default_factory=list)
    printed: str = ""  # the result itself, when it has no file
    guessed: dict[str, str] = field(default_factory=dict)

    def row(self) -> list[str]:
        figures = self.mismatch, self.doubtful_seconds, self.confidence, self.duration
        return [
            *(str(self.audio), str(self.channel or ""), self.outcome),
            *("" if figure is None else f"{figure:.3f}" for figure in figures),
            *(str(self.result or ""), " ".join(self.messages)),
        ]


def write_summary(folder: Path, outcomes: Sequence[Outcome], results: Collection[Path]) -> Path:
    """A recording that was skipped keeps its row. No file but an earlier summary is replaced."""
    heading, earlier = csv_lines([_COLUMNS]), {}
    for number in itertools.count(1):
        path = folder / ("summary.csv" if number == 1 else f"summary.{number}.csv")
        text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else heading
        if text.startswith(heading) and path not in results:
            rows = csv.reader(io.StringIO(text))
            earlier = {(row[0], row[1]): row for row in rows if _is_finished(row)}
            break
    own = (outcome.row() for outcome in outcomes)
    merged = [earlier.get((row[0], row[1]), row) if row[2] == SKIPPED else row for row in own]
    write_text(path, heading + csv_lines(sorted(merged, key=_badness)))
    return path


def _is_finished(row: list[str]) -> bool:
    is_whole = len(row) == len(_COLUMNS) and row[2] in (BAD_FIT, DOUBTFUL, WARNING, OK)
    return is_whole and all(cell.replace(".", "", 1).isdecimal() for cell in row[3:6] if cell)


def _badness(row: list[str]) -> tuple[float, ...]:
    mismatch, doubtful, confidence = (float(cell or 0) for cell in row[3:6])
    return _WORST_FIRST.index(row[2]), -doubtful, -mismatch, confidence
