"""Finding and reading files as people keep them, and writing none that is seen half done."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import chardet

from speech.errors import CorpusError, SpeechError, explain_os_error

CACHE_MARKER = "CACHEDIR.TAG"
MAX_FILES = 1_000_000

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def expand_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. `Path.expanduser` would raise on a mistyped `~name`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_file(path: Path) -> bool:
    """`Path.is_file` would raise on a name that is too long."""
    return os.path.isfile(path)  # noqa: PTH113


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112


def short_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]


def timestamped_folder(parent: str) -> str:
    """A name by date and time. Its suffix keeps apart runs that start in the same second."""
    return f"{parent}/{time.strftime('%Y-%m-%d/%H-%M-%S')}-{uuid.uuid4().hex[:4]}"


def read_text(path: Path, max_bytes: int = 1 << 20) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise SpeechError(f"{path}: larger than {max_bytes >> 20} MB. Is it the right file?")
        data = path.read_bytes()
        found = chardet.detect(
            data.rstrip(b"\x1a"), include_encodings=_ENCODINGS, max_bytes=max_bytes
        )
        text = data.decode(found["encoding"] or "")
    except OSError as error:
        raise SpeechError(f"{path}: {explain_os_error(error)}") from error
    except (LookupError, UnicodeDecodeError) as error:
        raise SpeechError(f"{path}: not a text file. Save it as UTF-8 text.") from error
    # Joined files keep their byte-order marks, and DOS tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").rstrip("\x1a\0")


def walk_folder(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Folders and their files, in order, without hidden files, macOS litter or caches."""

    def refuse(error: OSError) -> None:
        if Path(error.filename).name != "lost+found":
            raise CorpusError(f"{error.filename}: {error.strerror}. Make the folder readable.")

    seen, files = set(), 0
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or CACHE_MARKER in names:
            subfolders.clear()
            continue
        seen.add(real)
        if (files := files + len(names)) > MAX_FILES:
            raise CorpusError(f"{root}: holds over {MAX_FILES:,} files. Name a folder within it.")
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and n != "__MACOSX")
        yield Path(folder), sorted(name for name in names if name[0] != ".")


@contextmanager
def atomic_path(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has finished without error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{short_digest(path.name)}.{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_partial_files(folder: Path, names: Iterable[str] | None = None) -> None:
    """Clear what a killed `atomic_path` left: for files of these `names`, or for any."""
    digests = None if names is None else set(map(short_digest, names))
    for leftover in folder.rglob(".*.partial"):
        if digests is None or leftover.name.split(".")[1] in digests:
            leftover.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def render_page(template: Path, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template.read_text(encoding="utf-8")).render(**values)
