"""`speech report`: comparison tables for the terminal, Markdown or CSV."""

import sys
from argparse import Namespace
from collections.abc import Sequence

from speech.cli.tables import markdown_table, text_table
from speech.evaluation.comparison import Row, Table, compare, find_results
from speech.text.spreadsheet import csv_lines


def report(options: Namespace) -> int:
    tables = compare(find_results(options.folders))
    if len(tables) > 1:
        print(
            "These differ in corpus, split or protocol, so they are ranked apart.", file=sys.stderr
        )
    if options.format == "csv":
        print(_csv(tables), end="")
    else:
        render = markdown_table if options.format == "markdown" else text_table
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


def _csv(tables: Sequence[Table]) -> str:
    keys = list(dict.fromkeys(key for table in tables for key in table.rows[0].settings))
    figures = ["runs", "per", "sd", "against_best", "low", "high", "p"]
    rows: list[Sequence[object]] = [
        ["table", "corpus", "split", "protocol", "notes", *keys, *figures]
    ]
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
            rows.append([number, *texts, *rounded])
    return csv_lines(rows)
