"""The folder of a training run: its files, its state, and the lock that allows only one writer."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from speech.errors import TrainingError, setting
from speech.files import remove_partial_files, walk_folder


class RunFolder:
    """The paths of the files that one training run writes. They need not exist yet.

    None of the files records the folder's path, so the folder can be moved.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.last = path / "checkpoints" / "last.pt"  # The latest model, with the training state.
        self.best = path / "checkpoints" / "best.pt"  # The model with the best dev score.
        self.metrics = path / "metrics.jsonl"
        self.log = path / "train.log"
        self.results = path / "results.json"
        self.report = path / "report.html"
        # Resuming imports the run's plugins (Python files that its config names) without being
        # told to, but only if this file proves that the same user started the run with them.
        self.plugin_token = path / ".token"
        # The id of the cluster job. A job that the scheduler has restarted finds its own id here.
        self.job_id = path / ".job"

    @property
    def has_checkpoint(self) -> bool:
        """Whether the folder has a checkpoint."""
        return self.last.exists() or self.best.exists()

    @property
    def has_begun(self) -> bool:
        """Whether a run was started here, even if it stopped before its first checkpoint."""
        return self.has_checkpoint or self.config.is_file()

    @property
    def is_best_missing(self) -> bool:
        """Whether best.pt once existed, as results.json shows, and has been deleted or moved."""
        return self.results.exists() and not self.best.exists()

    def read_metrics(self) -> list[dict[str, Any]]:
        """Return the complete records in metrics.jsonl, or [] if the file does not exist."""
        if not self.metrics.is_file():
            return []
        lines = self.metrics.read_bytes().splitlines(keepends=True)
        records = [parse_metrics_line(line) for line in lines]
        return [record for record in records if record]

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create and lock the folder for the duration of the block, and remove half-written files.

        Raise TrainingError if another process has the lock. The operating system releases the lock
        when a process dies, so a crash never leaves the folder locked.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise TrainingError(
                f"{self.path}: in use by another process. Wait for it, or choose another folder."
            ) from None
        try:
            remove_partial_files(self.path)
            yield
        finally:
            lock.release()

    def require_unused(self) -> None:
        """Raise TrainingError if a new run in this folder would overwrite another."""
        if self.has_checkpoint or self.results.exists():
            raise TrainingError(
                f"{self.path}: already holds a run. Go on with it with resume={self.path}, "
                f"or choose another {setting('folder')}."
            )


def find_runs(folder: Path) -> list[RunFolder]:
    """Return the runs at any depth below `folder`.

    Shorter paths come first, so that numbered folders are in numerical order: 2 before 10.
    """
    subfolders = [path for path, _ in walk_folder(folder) if path != folder]
    subfolders.sort(key=lambda path: (len(str(path)), path))
    candidates = [RunFolder(path) for path in subfolders]
    return [run for run in candidates if run.has_begun]


def parse_metrics_line(line: bytes) -> dict[str, Any] | None:
    """Return the record on one line of metrics.jsonl, or None if the line is incomplete.

    A process that is killed while it writes leaves such a line. `line` includes its line break.
    """
    if not line.endswith(b"\n"):
        return None
    try:
        return json.loads(line)
    except ValueError:
        return None


def has_finished(run: RunFolder) -> bool:
    """Return whether a run has trained to its end.

    results.json is quick to read, but it cannot prove this. A run that finished and was then
    resumed for more epochs still has its earlier results, and older files have no `finished` key.
    So the answer is read from last.pt.
    """
    if _is_marked_unfinished(run.results):
        return False

    import torch  # Imported here, so that `speech --help` does not wait for it.

    try:
        checkpoint = torch.load(run.last, map_location="cpu", weights_only=True, mmap=True)
        return bool(checkpoint["resume"]["finished"])
    except Exception:
        # last.pt may have been deleted to save space. If it is damaged, loading it will say so.
        return run.results.is_file() or run.best.is_file()


def _is_marked_unfinished(results_path: Path) -> bool:
    """Return whether results.json can be read and has `"finished": false`."""
    try:
        results = json.loads(results_path.read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(results, dict) and not results.get("finished", True)
