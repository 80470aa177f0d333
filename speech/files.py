"""Find, read and write files.

Reading accepts what users have on their disks: several text encodings, symbolic links and hidden
files. Writing is atomic, so a process that is killed never leaves a half-written result.
"""

import csv
import hashlib
import io
import json
import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import chardet

from speech.errors import CorpusError, SpeechError, explain_os_error

CACHE_MARKER = "CACHEDIR.TAG"  # A file of this name marks its folder as a cache.
MAX_FILES = 1_000_000  # A folder tree with more files than this was probably named by mistake.

_MEGABYTE = 1 << 20
_TEXT_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_BYTE_ORDER_MARK = "\ufeff"
_DOS_END_OF_FILE = "\x1a"  # Ctrl-Z
_MACOS_ZIP_FOLDER = "__MACOSX"  # macOS adds this folder of metadata to a zip file.
# The start of a cell that a spreadsheet would run as a formula.
_SPREADSHEET_FORMULA = re.compile(
    r"""
      [=+@] .             # One of these signs alone is harmless, such as X-SAMPA's phone @.
    | - (?! [\d.e-]* $ )  # A negative number is harmless too.
    | [\t\r]
    """,
    re.VERBOSE | re.DOTALL,
)


# Paths and names.


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Return the path with `~` expanded. An unknown `~user` is kept, and raises no error."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_file(path: Path) -> bool:
    """Return whether the path is a file. Too long a name gives False, where pathlib raises."""
    return os.path.isfile(path)  # noqa: PTH113


def is_folder(path: Path) -> bool:
    """Return whether the path is a folder. Too long a name gives False, where pathlib raises."""
    return os.path.isdir(path)  # noqa: PTH112


def short_digest(text: str) -> str:
    """Return a hash of the text in 24 hexadecimal digits, for use in a file name."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]


def digest_file(path: Path) -> str:
    """Return the SHA-256 hash of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def make_timestamped_path(parent: str) -> str:
    """Return a new path of the form `<parent>/<date>/<time>-<suffix>`, without creating it.

    The random suffix separates runs that start in the same second.
    """
    timestamp = time.strftime("%Y-%m-%d/%H-%M-%S")
    suffix = uuid.uuid4().hex[:4]
    return f"{parent}/{timestamp}-{suffix}"


# Reading.


def walk_folder(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield `root` and each folder below it with the names of its files, all in sorted order.

    Hidden files, hidden folders, macOS metadata and caches are skipped. Symbolic links are
    followed, but no folder is visited twice. Raise a CorpusError for an unreadable folder, or for
    more than `MAX_FILES` files.
    """
    visited_folders = set()
    file_count = 0
    walk = os.walk(root, onerror=_raise_for_unreadable_folder, followlinks=True)
    for folder, subfolders, file_names in walk:
        # os.walk descends into whatever `subfolders` holds, so that list is changed in place.
        real_folder = os.path.realpath(folder)
        if real_folder in visited_folders or CACHE_MARKER in file_names:
            subfolders.clear()
            continue
        visited_folders.add(real_folder)
        file_count += len(file_names)
        if file_count > MAX_FILES:
            raise CorpusError(f"{root}: holds over {MAX_FILES:,} files. Name a folder within it.")
        subfolders[:] = [
            name for name in _list_visible_names(subfolders) if name != _MACOS_ZIP_FOLDER
        ]
        yield Path(folder), _list_visible_names(file_names)


def _list_visible_names(names: Iterable[str]) -> list[str]:
    """Return the names that do not begin with a dot, sorted."""
    return sorted(name for name in names if not name.startswith("."))


def _raise_for_unreadable_folder(error: OSError) -> None:
    # The top folder of a Linux disk holds lost+found, which only the administrator may read.
    if Path(error.filename).name != "lost+found":
        raise CorpusError(f"{error.filename}: {error.strerror}. Make the folder readable.")


def read_text(path: Path, max_bytes: int = _MEGABYTE) -> str:
    """Return the text of a user's file, which may be in UTF-8, UTF-16, UTF-32 or Windows-1252.

    Raise a SpeechError if the file is unreadable, is not text, or is larger than `max_bytes`.
    """
    try:
        if path.stat().st_size > max_bytes:
            limit = f"{max_bytes // _MEGABYTE} MB"
            raise SpeechError(f"{path}: larger than {limit}. Is it the right file?")
        data = path.read_bytes()
    except OSError as error:
        raise SpeechError(f"{path}: {explain_os_error(error)}") from error

    detection = chardet.detect(
        data.rstrip(_DOS_END_OF_FILE.encode()),
        include_encodings=_TEXT_ENCODINGS,
        max_bytes=max_bytes,
    )
    try:
        # A binary file has no encoding, and the empty name then raises LookupError.
        text = data.decode(detection["encoding"] or "")
    except (LookupError, UnicodeDecodeError) as error:
        raise SpeechError(f"{path}: not a text file. Save it as UTF-8 text.") from error
    # A file that was made by joining others can have byte order marks in the middle.
    return text.replace(_BYTE_ORDER_MARK, "").rstrip(_DOS_END_OF_FILE + "\0")


def render_page(template: Path, **values: Any) -> str:
    """Read a Jinja template file, and return its HTML with the values filled in and escaped.

    The template may include other files of its folder.
    """
    import jinja2  # It is slow to import, and most commands write no page.

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template.parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(template.name).render(**values)


# Writing.


@contextmanager
def atomic_path(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds.

    `path` then holds either its previous content or all of the new content. With `durable`, that
    is true even after a power cut, at the cost of waiting for the disk.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # The digest identifies the target, and keeps the name short even if the target's is long.
    partial_file = path.with_name(f".{short_digest(path.name)}.{uuid.uuid4().hex}.partial")
    try:
        yield partial_file
        if durable:
            with partial_file.open("rb+") as file:
                os.fsync(file.fileno())
        partial_file.replace(path)
    finally:
        partial_file.unlink(missing_ok=True)


def remove_partial_files(folder: Path, names: Iterable[str] | None = None) -> None:
    """Delete the temporary files of `atomic_path` that a killed process left in or below `folder`.

    With `names`, delete only those whose target has one of these file names.
    """
    digests = None if names is None else {short_digest(name) for name in names}
    for partial_file in folder.rglob(".*.partial"):
        target_digest = partial_file.name.split(".")[1]
        if digests is None or target_digest in digests:
            partial_file.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write text atomically, in the form that `write_text_in_place` gives it."""
    with atomic_path(path) as partial_file:
        write_text_in_place(partial_file, text)


def write_text_in_place(path: Path, text: str) -> None:
    """Write text as UTF-8, with its line endings unchanged. This is not atomic.

    The text may quote a file name that is not valid Unicode. Its invalid characters are escaped.
    """
    path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, value: Any) -> None:
    """Write a value atomically as indented JSON."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return the rows as the text of a CSV file that is safe to open in a spreadsheet.

    Cells hold file names and words from other people's files. A spreadsheet would run a cell such
    as `=1+1` as a formula, so such a cell gets a leading apostrophe.
    """
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for row in rows:
        writer.writerow(_escape_formula(cell) for cell in row)
    return output.getvalue()


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and _SPREADSHEET_FORMULA.match(cell):
        return f"'{cell}"
    return cell
