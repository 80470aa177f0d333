"""Writing CSV in which text stays text."""

import csv
import io
import re
from collections.abc import Iterable

# A spreadsheet would run these. A number, or a lone sign such as X-SAMPA's @, is harmless.
_FORMULA = re.compile(r"[=+@].|[\t\r]|-(?![\d.e-]*$)", re.DOTALL)


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return output.getvalue()


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
