"""Where the package's log goes while it works. All is put back afterwards."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from speech.errors import SpeechError

_LOGGER = logging.getLogger("speech")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Results are printed, and logged for the file alone. A closed pipe must not end a run.
        if getattr(record, "console", True):
            with suppress(OSError):
                tqdm.write(self.format(record), sys.stderr)  # It keeps a progress bar whole.


class _File(logging.FileHandler):
    """A full disk is reported by the next save, once, and not by every line of the log."""

    def flush(self) -> None:
        with suppress(OSError):
            super().flush()

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def console_log(level: int = logging.INFO) -> Iterator[None]:
    """Log to standard error, once, whatever handlers an outer call or a launcher has set up."""
    console = _Console()
    before = _LOGGER.handlers, _LOGGER.level, _LOGGER.propagate
    _LOGGER.handlers, _LOGGER.propagate = [console], False
    _LOGGER.setLevel(level)
    try:
        yield
    finally:
        _LOGGER.handlers, _LOGGER.propagate = before[0], before[2]
        _LOGGER.setLevel(before[1])


@contextmanager
def file_log(path: Path) -> Iterator[None]:
    """Append the log to `path`, and with it the cause of any failure."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _File(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    _LOGGER.addHandler(handler)
    try:
        yield
    except Exception as error:
        trace = None if isinstance(error, SpeechError) else sys.exc_info()
        record = {"msg": "Failed: %s", "args": (error,), "exc_info": trace}
        handler.emit(logging.makeLogRecord(record))
        raise
    finally:
        _LOGGER.removeHandler(handler)
        handler.close()


def log_warnings(name: object, warnings: Iterable[str]) -> None:
    for warning in warnings:
        _LOGGER.warning("Warning: %s: %s", name, warning)
