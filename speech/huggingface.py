"""Loading a pretrained model with transformers, from a folder or from Hugging Face."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from speech.errors import import_extra
from speech.files import expand_path

logger = logging.getLogger(__name__)


@contextmanager
def quiet_transformers(purpose: str) -> Iterator[Any]:
    transformers = import_extra("transformers", "pretrained", purpose)
    log = transformers.utils.logging
    verbosity, had_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()  # It would warn of parts that are not wanted here.
    log.disable_progress_bar()
    try:
        yield transformers
    finally:
        log.set_verbosity(verbosity)
        if had_bars:
            log.enable_progress_bar()


def load_pretrained(kind: Any, name: str, **options: Any) -> Any:
    """The network is used only for what is not here yet."""
    folder, options = expand_path(name), {**options, "trust_remote_code": False}
    try:
        source = str(folder) if folder.is_dir() else name
        return kind.from_pretrained(source, local_files_only=True, **options)
    except OSError:
        if folder.is_dir():
            raise
        logger.info("Downloading %s from Hugging Face", name)
        return kind.from_pretrained(name, **options)
