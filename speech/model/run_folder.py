"""A run's folder: its files, and the lock that keeps it to one writer."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from speech.errors import TrainingError, setting
from speech.files import remove_partial_files, walk_folder


class RunFolder:
    """No file in it holds the folder's own path, so it can be moved."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.last = path / "checkpoints" / "last.pt"
        self.best = path / "checkpoints" / "best.pt"
        self.metrics = path / "metrics.jsonl"
        self.log = path / "train.log"
        self.results = path / "results.json"
        self.report = path / "report.html"
        self.token = path / ".token"
        self.job = path / ".job"

    @property
    def holds_a_run(self) -> bool:
        return self.last.exists() or self.best.exists()

    @property
    def has_begun(self) -> bool:
        return self.holds_a_run or self.config.is_file()

    @property
    def lost_its_best(self) -> bool:
        """The two are written together."""
        return self.results.exists() and not self.best.exists()

    def read_metrics(self) -> list[dict[str, Any]]:
        lines = self.metrics.read_bytes().splitlines(True) if self.metrics.is_file() else []
        return [record for line in lines if (record := parse_metrics_line(line))]

    @contextmanager
    def claim(self, resuming: bool) -> Iterator[None]:
        """Hold the folder. The system drops the lock when a process dies, so none goes stale."""
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise TrainingError(
                f"{self.path}: in use by another process. Wait for it, or choose another folder."
            ) from None
        try:
            if not resuming and (self.holds_a_run or self.results.exists()):
                raise TrainingError(
                    f"{self.path}: already holds a run. Go on with it with resume={self.path}, "
                    f"or choose another {setting('folder')}."
                )
            remove_partial_files(self.path)
            yield
        finally:
            lock.release()


def find_runs(folder: Path) -> list[RunFolder]:
    """The runs under a folder, with 2 before 10."""
    runs = [RunFolder(path) for path, _ in walk_folder(folder) if path != folder]
    return sorted((r for r in runs if r.has_begun), key=lambda r: (len(str(r.path)), r.path))


def parse_metrics_line(line: bytes) -> dict[str, Any] | None:
    """None for a line that a kill cut short."""
    try:
        return json.loads(line) if line.endswith(b"\n") else None
    except ValueError:
        return None


def has_finished(run: RunFolder) -> bool:
    """A run that was extended has final results before it ends, so last.pt must agree.

    Only last.pt knows for a run whose results have no `finished`.
    """
    with suppress(OSError, ValueError, AttributeError):
        if not json.loads(run.results.read_bytes()).get("finished", True):
            return False
    import torch  # `--help` does not wait for it.

    with suppress(Exception):  # It may have been deleted to save room. Loading names any damage.
        last = torch.load(run.last, map_location="cpu", weights_only=True, mmap=True)
        return bool(last["resume"]["finished"])
    return run.results.is_file() or run.best.is_file()
