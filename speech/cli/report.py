"""`speech report`: comparison tables for the terminal, Markdown or CSV."""

import csv
import io
import re
import sys
from argparse import Namespace
from collections.abc import Sequence

from speech.evaluation.comparison import Row, Table, compare, find_results


def report(options: Namespace) -> int:
    tables = compare(find_results(options.folders))
    if len(tables) > 1:
        print(
            "These differ in corpus, split or protocol, so they are ranked apart.", file=sys.stderr
        )
    if options.format == "csv":
        print(_csv(tables), end="")
    else:
        render = _markdown if options.format == "markdown" else _text
        print("\n\n".join(f"{_title(table)}\n\n{render(_cells(table))}" for table in tables))
    return 0


def _title(table: Table) -> str:
    corpus = "synthetic (generated speech)" if table.corpus == "synthetic" else table.corpus
    title = (
        f"PER (%) on {corpus}, {table.split} split, {table.protocol} protocol, "
        f"{table.reference_phones:,} reference phones"
    )
    return "\n".join([title, *(f"Non-standard: {note}" for note in table.notes)])


def _cells(table: Table) -> list[list[str]]:
    def figures(row: Row) -> list[str]:
        deviation = "" if row.deviation is None else f"{row.deviation:.2f}"
        paired = ["best", ""]
        if row.difference is not None:
            paired = ["{:+.2f} [{:+.2f}, {:+.2f}]".format(*row.difference), f"{row.p_value:.3f}"]
        return [str(row.runs), f"{row.mean:.2f}", deviation, *paired]

    header = [*table.rows[0].settings, "runs", "PER", "sd", "against best [95%]", "p"]
    return [header, *([*row.settings.values(), *figures(row)] for row in table.rows)]


def _text(cells: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rows = [cells[0], ["-" * width for width in widths], *cells[1:]]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _markdown(cells: list[list[str]]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\|<*`&]|(?<=\])\()", r"\\\1", " ".join(text.splitlines()))

    rows = [cells[0], ["---"] * len(cells[0]), *cells[1:]]
    return "\n".join(f"| {' | '.join(map(escaped, row))} |" for row in rows)


def _csv(tables: Sequence[Table]) -> str:
    def as_text(text: str) -> str:
        """A spreadsheet would run a cell that begins like a formula."""
        return f"'{text}" if re.match(r"[=+@\t\r]|-(?![\d.e-]+$)", text) else text

    keys = list(dict.fromkeys(key for table in tables for key in table.rows[0].settings))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    figures = ["runs", "per", "sd", "against_best", "low", "high", "p"]
    writer.writerow(
        ["table", "corpus", "split", "protocol", "notes", *map(as_text, keys), *figures]
    )
    for number, table in enumerate(tables, 1):
        for row in table.rows:
            texts = [table.corpus, table.split, table.protocol, "; ".join(table.notes)]
            texts += [row.settings.get(key, "") for key in keys]
            values = [
                row.runs,
                row.mean,
                row.deviation,
                *(row.difference or [None] * 3),
                row.p_value,
            ]
            rounded = [None if value is None else round(value, 3) for value in values]
            writer.writerow([number, *map(as_text, texts), *rounded])
    return output.getvalue()
