"""`evaluate SWEEP_DIR`: every finished run under a folder, and their table."""

import logging
from pathlib import Path
from typing import Any

from speech.cli.report import name_left_out, print_tables
from speech.cli.sweep_failures import forget_failures, note_failure, raise_failures
from speech.config.overrides import command_line, nearby
from speech.errors import CheckpointError, SpeechError, require, setting
from speech.evaluation.evaluate import evaluate
from speech.evaluation.results import format_headline
from speech.evaluation.settings import EvaluateConfig
from speech.files import expand_path
from speech.model.checkpoint import find_checkpoint
from speech.model.run_folder import find_runs, has_finished
from speech.plain_data import from_plain_data

logger = logging.getLogger(__name__)


def holds_several_runs(checkpoint: object) -> bool:
    if not isinstance(checkpoint, str) or not expand_path(checkpoint).is_dir():
        return False
    try:
        return not find_checkpoint(checkpoint)
    except CheckpointError:
        return bool(find_runs(expand_path(checkpoint)))


def evaluate_sweep(settings: dict[str, Any], out: Path) -> float:
    """Each run's results go where it lies in the sweep, but under `out`. Returns the best PER."""
    from_plain_data(EvaluateConfig, settings)  # A bad setting is named once, not for each run.
    sweep = expand_path(settings["checkpoint"]).resolve()
    require(
        out.resolve() != sweep,
        f"{sweep}: its results would be overwritten. Choose another {setting('folder')}.",
    )
    finished = {run.path: has_finished(run) for run in find_runs(sweep)}
    name_left_out([run for run in finished if not finished[run]], [sweep])
    if not any(finished.values()):
        resume = command_line("train", "resume", sweep)
        raise SpeechError(f"{sweep}: none of its runs has finished. Go on with: {resume}")
    forget_failures(out)
    results = []
    for run in filter(finished.get, finished):
        folder = out / run.relative_to(sweep)
        try:
            results.append(evaluate(folder=folder, **{**settings, "checkpoint": run}))
            logger.info("%s: %s\n", nearby(run), format_headline(results[-1]))
        except SpeechError as error:
            note_failure(error, "evaluate", folder, out)
    if results:
        print_tables(results)
        logger.info("For this table again, or as Markdown or CSV: speech report %s", nearby(out))
    raise_failures(out)
    return min(own.per for own in results)
