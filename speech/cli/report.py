"""`speech report`: print tables that compare runs, for the terminal, as Markdown or as CSV.

speech/evaluation/comparison.py computes the numbers. This file only formats them.
"""

import logging
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from speech.cli.tables import format_markdown_table, format_text_table
from speech.config.overrides import shorten_path
from speech.config.sweep import PLAN_FILE_NAME, Sweep
from speech.errors import SpeechError
from speech.evaluation.comparison import ResultsDict, Row, Table, compare_results, find_results
from speech.evaluation.results import describe_split
from speech.files import format_csv

# The columns that follow a row's settings, for text or Markdown, and for CSV. "sd" is the standard
# deviation of the runs' phone error rates (PER). "against best" is the PER minus that of the best
# row. Its 95% confidence interval (low, high) and its p-value come from a paired bootstrap.
_NUMBER_HEADINGS = ("runs", "PER", "sd", "against best [95%]", "p", "parameters", "training time")
_CSV_NUMBER_HEADINGS = (
    "runs",
    "per",
    "sd",
    "against_best",
    "low",
    "high",
    "p",
    "parameters",
    "training_seconds",
)
_CSV_DECIMALS = 3

logger = logging.getLogger(__name__)


def report(options: Namespace) -> int:
    """Run `speech report`: compare the results of all the finished runs under some folders."""
    results, unfinished_folders = find_results(options.folders)
    warn_of_omitted_runs(unfinished_folders, options.folders)
    if not results:
        raise SpeechError("No run there has finished. Go on with: speech train resume=DIR")
    print_tables(results, options.format)
    return 0


def warn_of_omitted_runs(
    unfinished_folders: Sequence[Path], searched_folders: Sequence[Path]
) -> None:
    """Log a warning for each unfinished run, and for each sweep job that has not begun."""
    for folder in unfinished_folders:
        logger.warning("%s: left out, as its training has not finished.", shorten_path(folder))
    plan_files: set[Path] = set()  # A sweep's plan is the file that lists its jobs.
    for folder in searched_folders:
        plan_files.update(file.resolve() for file in folder.rglob(PLAN_FILE_NAME))
    for plan_file in sorted(plan_files):
        with suppress(SpeechError):  # If a plan is damaged, its runs can still be compared.
            for folder in Sweep(plan_file.parent).waiting_jobs:
                logger.warning("%s: left out, as its training has not begun.", shorten_path(folder))


def print_tables(results: Sequence[ResultsDict], output_format: str = "text") -> None:
    """Print a table for each corpus, split and protocol, as "text", "markdown" or "csv"."""
    tables = compare_results(results)
    if len(tables) > 1:
        logger.info("These differ in corpus, split or protocol, so they are ranked apart.")
    if output_format == "csv":
        print(_format_csv(tables), end="")
        return
    format_table = format_markdown_table if output_format == "markdown" else format_text_table
    sections = [
        f"{_format_title(table)}\n\n{format_table(_build_cells(table))}" for table in tables
    ]
    print("\n\n".join(sections))


def _format_title(table: Table) -> str:
    """Return the lines above a table: what was scored, and what was not standard about it."""
    corpus = "synthetic (generated speech)" if table.corpus == "synthetic" else table.corpus
    title = (
        f"PER (%) on {corpus}, {describe_split(table.split)}, {table.protocol} protocol, "
        f"{table.reference_phones:,} reference phones in {table.coverage}"
    )
    notes = [f"Non-standard: {note}" for note in table.notes]
    return "\n".join([title, *notes])


def _build_cells(table: Table) -> list[list[str]]:
    """Return a table as rows of text, with the headings in the first row."""
    cells = [[*table.rows[0].settings, *_NUMBER_HEADINGS]]
    for row in table.rows:
        cells.append([*row.settings.values(), *_format_numbers(row)])
    return cells


def _format_numbers(row: Row) -> list[str]:
    """Return a row's cells under `_NUMBER_HEADINGS`. A number that is unknown is left empty."""
    deviation = "" if row.deviation is None else f"{row.deviation:.2f}"
    against_best = "best"
    p_value = ""
    if row.difference is not None:
        difference, low, high = row.difference
        against_best = f"{difference:+.2f} [{low:+.2f}, {high:+.2f}]"
        p_value = f"{row.p_value:.3f}"
    parameters = "" if row.parameters is None else f"{row.parameters:,.0f}"
    duration = ""
    if row.training_seconds is not None:
        duration = str(timedelta(seconds=round(row.training_seconds)))
    return [
        str(row.runs),
        f"{row.mean:.2f}",
        deviation,
        against_best,
        p_value,
        parameters,
        duration,
    ]


def _format_csv(tables: Sequence[Table]) -> str:
    """Return all the tables as one CSV text. Its first column numbers the tables from 1."""
    setting_keys: list[str] = []
    for table in tables:
        setting_keys += [key for key in table.rows[0].settings if key not in setting_keys]

    lines: list[Sequence[object]] = [
        ["table", "corpus", "split", "protocol", "notes", *setting_keys, *_CSV_NUMBER_HEADINGS]
    ]
    for table_number, table in enumerate(tables, start=1):
        description = [table.corpus, table.split, table.protocol, "; ".join(table.notes)]
        for row in table.rows:
            settings = [row.settings.get(key, "") for key in setting_keys]
            lines.append([table_number, *description, *settings, *_round_numbers(row)])
    return format_csv(lines)


def _round_numbers(row: Row) -> list[float | None]:
    """Return a row's numbers under `_CSV_NUMBER_HEADINGS`, with None for one that is unknown."""
    difference, low, high = row.difference or (None, None, None)
    numbers = [
        row.runs,
        row.mean,
        row.deviation,
        difference,
        low,
        high,
        row.p_value,
        row.parameters,
        row.training_seconds,
    ]
    return [None if number is None else round(number, _CSV_DECIMALS) for number in numbers]
