"""The table of `--table`: one CSV file with the rows of all recordings of a batch."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from speech.errors import format_count, translate_os_errors
from speech.inference.batch.provenance import Provenance, SavedFiles

logger = logging.getLogger(__name__)


class Table:
    """Joins the recordings' rows in a temporary file, as a corpus may have millions of them."""

    def __init__(self, temporary_file: IO[bytes]) -> None:
        self._file = temporary_file
        self.recording_count = 0

    def add(self, csv_text: str) -> None:
        """Append one recording's rows. Only the first recording keeps its heading."""
        _, _, rows = csv_text.partition("\n")
        if not rows:
            return
        text = rows if self.recording_count else csv_text
        with translate_os_errors(Path(tempfile.gettempdir())):
            self._file.write(text.encode(errors="backslashreplace"))
        self.recording_count += 1

    def write_to(self, path: Path) -> None:
        """Write all rows to a file."""
        self._file.seek(0)
        with path.open("wb") as file:
            shutil.copyfileobj(self._file, file)


@contextmanager
def open_table(path: Path, saved_files: SavedFiles) -> Iterator[Table]:
    """Yield an empty table, and save it at `path` if the block succeeds and has added rows."""
    with tempfile.TemporaryFile() as temporary_file:
        table = Table(temporary_file)
        yield table
        if table.recording_count:
            with translate_os_errors(path):
                saved_files.save(path, table.write_to, Provenance())
            logger.info(
                "Wrote the rows of %s to %s", format_count(table.recording_count, "recording"), path
            )
        else:
            logger.warning("No recording has any rows, so %s was not written", path)
