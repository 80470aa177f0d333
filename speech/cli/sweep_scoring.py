"""`speech evaluate SWEEP_DIR`: score every finished run under a folder, and compare them."""

import logging
from pathlib import Path
from typing import Any

from speech.cli.report import print_tables, warn_of_omitted_runs
from speech.cli.sweep_failures import clear_failures, raise_recorded_failures, record_failure
from speech.config.suggested_commands import format_resume_command, shorten_path
from speech.errors import CheckpointError, SpeechError, require, setting
from speech.evaluation.evaluate import evaluate
from speech.evaluation.results import format_headline
from speech.evaluation.settings import EvaluateConfig
from speech.files import expand_path
from speech.model.checkpoint import find_checkpoint
from speech.model.run_folder import find_runs, has_finished
from speech.plain_data import from_plain_data

logger = logging.getLogger(__name__)


def is_folder_of_runs(checkpoint: object) -> bool:
    """Return whether the setting `checkpoint` names a folder of runs, and not a single run."""
    if not isinstance(checkpoint, str) or not expand_path(checkpoint).is_dir():
        return False
    try:
        find_checkpoint(checkpoint)
    except CheckpointError:
        return bool(find_runs(expand_path(checkpoint)))
    return False


def evaluate_sweep(settings: dict[str, Any], output_folder: Path) -> float:
    """Score each finished run under `settings["checkpoint"]`, and return the lowest PER (%).

    The results go into `output_folder`, which gets the same subfolders as the sweep. If a run
    cannot be scored, the others still are, and the error is raised after their table is printed.
    """
    from_plain_data(EvaluateConfig, settings)  # Report a bad setting once, and not for each run.
    sweep_folder = expand_path(settings["checkpoint"]).resolve()
    require(
        output_folder.resolve() != sweep_folder,
        f"{sweep_folder}: its results would be overwritten. Choose another {setting('folder')}.",
    )
    run_folders = _find_finished_runs(sweep_folder)

    clear_failures(output_folder)
    all_results = []
    for run_folder in run_folders:
        results_folder = output_folder / run_folder.relative_to(sweep_folder)
        run_settings = {**settings, "checkpoint": run_folder}
        try:
            results = evaluate(folder=results_folder, **run_settings)
        except SpeechError as error:
            record_failure(error, "evaluate", results_folder, output_folder)
        else:
            logger.info("%s: %s\n", shorten_path(run_folder), format_headline(results))
            all_results.append(results)

    if all_results:
        print_tables(all_results)
        logger.info(
            "For this table again, or as Markdown or CSV: speech report %s",
            shorten_path(output_folder),
        )
    raise_recorded_failures(output_folder)
    return min(results.per for results in all_results)


def _find_finished_runs(sweep_folder: Path) -> list[Path]:
    """Return the folders of the finished runs, and warn of the others. Raise if none finished."""
    finished_folders = []
    unfinished_folders = []
    for run in find_runs(sweep_folder):
        if has_finished(run):
            finished_folders.append(run.path)
        else:
            unfinished_folders.append(run.path)
    warn_of_omitted_runs(unfinished_folders, [sweep_folder])
    if not finished_folders:
        raise SpeechError(
            f"{sweep_folder}: none of its runs has finished. "
            f"Go on with: {format_resume_command(sweep_folder)}"
        )
    return finished_folders
