"""`speech report`: comparison tables for the terminal, Markdown or CSV."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from speech.cli.tables import markdown_table, text_table
from speech.config.overrides import nearby
from speech.config.sweep import PLAN, Sweep
from speech.errors import SpeechError
from speech.evaluation.comparison import Results, Row, Table, compare_results, find_results
from speech.evaluation.results import describe_split
from speech.text.spreadsheet import csv_lines

logger = logging.getLogger(__name__)


def report(options: Namespace) -> int:
    results, unfinished = find_results(options.folders)
    name_left_out(unfinished, options.folders)
    if not results:
        raise SpeechError("No run there has finished. Go on with: speech train resume=DIR")
    print_tables(results, options.format)
    return 0


def name_left_out(unfinished: Sequence[Path], searched: Sequence[Path]) -> None:
    for folder in unfinished:
        logger.warning("%s: left out, as its training has not finished.", nearby(folder))
    plans = {plan.resolve() for folder in searched for plan in folder.rglob(PLAN)}
    for plan in sorted(plans):
        with suppress(SpeechError):  # The runs that are there can be compared without it.
            for folder in Sweep(plan.parent).waiting:
                logger.warning("%s: left out, as its training has not begun.", nearby(folder))


def print_tables(results: Sequence[Results], form: str = "text") -> None:
    tables = compare_results(results)
    if len(tables) > 1:
        logger.info("These differ in corpus, split or protocol, so they are ranked apart.")
    if form == "csv":
        print(_csv(tables), end="")
    else:
        render = markdown_table if form == "markdown" else text_table
        print("\n\n".join(f"{_title(table)}\n\n{render(_cells(table))}" for table in tables))


def _title(table: Table) -> str:
    corpus = "synthetic (generated speech)" if table.corpus == "synthetic" else table.corpus
    title = (
        f"PER (%) on {corpus}, {describe_split(table.split)}, {table.protocol} protocol, "
        f"{table.reference_phones:,} reference phones in {table.coverage}"
    )
    return "\n".join([title, *(f"Non-standard: {note}" for note in table.notes)])


def _cells(table: Table) -> list[list[str]]:
    def figures(row: Row) -> list[str]:
        deviation = "" if row.deviation is None else f"{row.deviation:.2f}"
        paired = ["best", ""]
        if row.difference is not None:
            paired = ["{:+.2f} [{:+.2f}, {:+.2f}]".format(*row.difference), f"{row.p_value:.3f}"]
        size = "" if row.parameters is None else f"{row.parameters:,.0f}"
        seconds = row.training_seconds
        time = "" if seconds is None else str(timedelta(seconds=round(seconds)))
        return [str(row.runs), f"{row.mean:.2f}", deviation, *paired, size, time]

    header = [*table.rows[0].settings, "runs", "PER", "sd", "against best [95%]", "p"]
    header += ["parameters", "training time"]
    return [header, *([*row.settings.values(), *figures(row)] for row in table.rows)]


def _csv(tables: Sequence[Table]) -> str:
    keys = list(dict.fromkeys(key for table in tables for key in table.rows[0].settings))
    figures = [
        "runs",
        "per",
        "sd",
        "against_best",
        "low",
        "high",
        "p",
        "parameters",
        "training_seconds",
    ]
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
                row.parameters,
                row.training_seconds,
            ]
            rounded = [None if value is None else round(value, 3) for value in values]
            rows.append([number, *texts, *rounded])
    return csv_lines(rows)
