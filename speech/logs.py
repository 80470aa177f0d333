"""Send the package's log to standard error and to a file, within a `with` block.

Each module logs to `logging.getLogger(__name__)`, a child of the `speech` logger. That logger's
settings are restored after the block, so a program that calls the package keeps its own logging.
"""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from speech.errors import SpeechError

_PACKAGE_LOGGER = logging.getLogger("speech")


@contextmanager
def console_log(level: int = logging.INFO) -> Iterator[None]:
    """Write the log to standard error within the block.

    The handlers of an outer block or of a launcher such as Hydra are bypassed, so that each
    message appears once.
    """
    saved_handlers = _PACKAGE_LOGGER.handlers
    saved_level = _PACKAGE_LOGGER.level
    saved_propagate = _PACKAGE_LOGGER.propagate
    _PACKAGE_LOGGER.handlers = [_ConsoleHandler()]
    _PACKAGE_LOGGER.setLevel(level)
    _PACKAGE_LOGGER.propagate = False
    try:
        yield
    finally:
        _PACKAGE_LOGGER.handlers = saved_handlers
        _PACKAGE_LOGGER.setLevel(saved_level)
        _PACKAGE_LOGGER.propagate = saved_propagate


@contextmanager
def file_log(path: Path) -> Iterator[None]:
    """Append the log to a file within the block, and also any error that ends the block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    _PACKAGE_LOGGER.addHandler(handler)
    try:
        yield
    except Exception as error:
        # The error goes to the file only, because the caller shows it on the console.
        exception_info = None if isinstance(error, SpeechError) else sys.exc_info()
        record_fields = {"msg": "Failed: %s", "args": (error,), "exc_info": exception_info}
        handler.emit(logging.makeLogRecord(record_fields))
        raise
    finally:
        _PACKAGE_LOGGER.removeHandler(handler)
        handler.close()


def log_warnings(subject: object, warnings: Iterable[str]) -> None:
    """Log each warning after the name of its subject, which is usually a file."""
    for warning in warnings:
        _PACKAGE_LOGGER.warning("Warning: %s: %s", subject, warning)


class _ConsoleHandler(logging.Handler):
    """Writes to standard error without breaking up a progress bar.

    It skips messages logged with `extra={"console": False}`. Those are results, which a command
    prints to standard output, and which are logged only for the log file.
    """

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "console", True):
            with suppress(OSError):  # A closed pipe must not end a run.
                tqdm.write(self.format(record), sys.stderr)


class _FileHandler(logging.FileHandler):
    """Writes to a file, and ignores write errors such as a full disk.

    The next attempt to save a checkpoint or a result reports the problem once. The standard handler
    would report it for every line of the log.
    """

    def flush(self) -> None:
        with suppress(OSError):
            super().flush()

    def close(self) -> None:
        with suppress(OSError):
            super().close()
