"""Record what each saved file was made from, and never replace one that the user has edited.

    .made-from/DIGEST   the provenance of a saved file. DIGEST is a hash of the file's name.
    edited/NAME         a file that the user had changed, moved here before it was replaced

The provenance has a digest of the file as it was saved. So a file with another digest, or with no
provenance, holds somebody's work.
"""

import itertools
import json
import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from speech.files import atomic_path, digest_file, short_digest, write_json

_PROVENANCE_FOLDER = ".made-from"
_EDITED_FOLDER = "edited"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Provenance:
    """What a saved file was made from. It is stored as JSON, with these names as its keys.

    A file that covers the whole batch, such as the summary, has only `result`.

    Attributes:
        audio: The recording's absolute path.
        sound: A digest of the recording.
        text: A digest of the transcript and the channel.
        settings: A digest of the model, the dictionary and the options. It is empty in a record
            from an earlier release.
        result: A digest of the file as it was saved. It is empty if an earlier release was killed
            while it saved the file.
        row: The result's SummaryRow, for the summary of a later command that skips it.
        guessed: The pronunciations of its out-of-vocabulary words, for the same purpose.
        phone_map: The model's phones for those of another language, for the same purpose.
        table: Its part of the batch's table as CSV, for the same purpose, if a table was written.
    """

    audio: str = ""
    sound: str = ""
    text: str = ""
    settings: str = ""
    result: str = ""
    row: Sequence[str] = ()
    guessed: dict[str, str] = field(default_factory=dict)
    phone_map: dict[str, str] = field(default_factory=dict)
    table: str = ""


class SavedFiles:
    """Saves files with their provenance. `folder` holds `.made-from` and `edited`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get_provenance_path(self, path: Path) -> Path:
        """Return where the provenance of a saved file is stored."""
        return self._folder / _PROVENANCE_FOLDER / short_digest(self._get_name(path).as_posix())

    def read_provenance(self, path: Path) -> Provenance | None:
        """Return what a saved file was made from, or None if that is not recorded."""
        try:
            return Provenance(**json.loads(self.get_provenance_path(path).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def write_provenance(self, path: Path, provenance: Provenance) -> None:
        """Record what a saved file was made from."""
        write_json(self.get_provenance_path(path), asdict(provenance))

    def save(self, path: Path, write: Callable[[Path], None], provenance: Provenance) -> None:
        """Save a file, which `write` writes to the temporary path that it is given.

        The old file goes before the new provenance is written, and the new file comes after. So
        whenever the process is killed, a file that exists matches its provenance.
        """
        with atomic_path(path) as new_file:
            write(new_file)
            new_digest = digest_file(new_file)
            if path.is_file():
                old_provenance = self.read_provenance(path)
                old_digest = digest_file(path)
                is_unedited = old_provenance is not None and old_provenance.result == old_digest
                if is_unedited or old_digest == new_digest:
                    path.unlink()
                else:
                    self.move_aside(path)
            self.write_provenance(path, replace(provenance, result=new_digest))

    def move_aside(self, path: Path) -> None:
        """Move a file into `edited`, and say so. If a.csv is there, it becomes a.2.csv."""
        name = self._get_name(path)
        first_target = self._folder / _EDITED_FOLDER / (name.name if name.is_absolute() else name)
        numbered = (first_target.with_suffix(f".{n}{path.suffix}") for n in itertools.count(2))
        target = next(
            candidate
            for candidate in itertools.chain([first_target], numbered)
            if not candidate.exists() and not candidate.is_symlink()
        )
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
        logger.warning("%s may hold changes of yours, so it was moved to %s", path, target)

    def _get_name(self, path: Path) -> Path:
        """Return the path within the folder, or the absolute path of a file outside it."""
        folder = self._folder.absolute()
        path = path.absolute()
        return path.relative_to(folder) if path.is_relative_to(folder) else path
