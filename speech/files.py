"""Reading text as people save it, and writing files that are never seen half done."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from speech.errors import SpeechError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def read_text(path: Path, max_bytes: int = 1 << 20) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise SpeechError(f"{path}: larger than {max_bytes >> 20} MB. Is it the right file?")
        data = path.read_bytes()
    except OSError as error:
        raise SpeechError(f"{path}: {error.strerror}. Check the path and its rights.") from error
    text = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if text is None:
        raise SpeechError(f"{path}: not a text file. Save it as UTF-8 text.")
    return str(text).replace("\ufeff", "").rstrip("\x1a\x00")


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
