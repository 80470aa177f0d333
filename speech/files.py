"""Reading text as people save it, and writing files that are never seen half done."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from speech.errors import SpeechError


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. `Path.expanduser` would raise on a mistyped `~name`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_text(path: Path, max_bytes: int = 1 << 20) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise SpeechError(f"{path}: larger than {max_bytes >> 20} MB. Is it the right file?")
        data = path.read_bytes()
    except OSError as error:
        raise SpeechError(f"{path}: {error.strerror}. Check the path and its rights.") from error
    # Not a statistical detector: on a few words, those take even valid UTF-8 for something else.
    for encoding in (json.detect_encoding(data), "cp1252"):
        with suppress(UnicodeDecodeError):
            text = data.decode(encoding).replace("\ufeff", "").rstrip("\x1a\0")
            if "\0" not in text:
                return text
    raise SpeechError(f"{path}: not a text file. Save it as UTF-8 text.")


@contextmanager
def atomic_path(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has finished without error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Clear what a killed `atomic_path` left. Only for the folder's sole writer."""
    for leftover in folder.rglob(".*.partial"):
        leftover.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
