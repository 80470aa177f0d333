"""Load a pretrained model with the transformers library, from a folder or from Hugging Face.

Hugging Face's local cache is always tried first, so a model that is in it causes no network use.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from tqdm import tqdm

from speech.errors import import_extra
from speech.files import expand_path

# transformers downloads the first of these that a repository has. An index file belongs to
# weights that are split over several files.
_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)

logger = logging.getLogger(__name__)


@contextmanager
def quiet_transformers(purpose: str) -> Iterator[Any]:
    """Yield the transformers module, with its warnings and its own progress bars turned off.

    Otherwise the library warns about weights that are deliberately unused. A download still has a
    progress bar. `purpose` says what needs the library, for the error if it is not installed.
    """
    transformers = import_extra("transformers", "pretrained", purpose)
    library_logging = transformers.utils.logging
    previous_verbosity = library_logging.get_verbosity()
    had_progress_bars = library_logging.is_progress_bar_enabled()
    hub_settings = _import_hub().utils
    had_download_bars = not hub_settings.are_progress_bars_disabled()
    library_logging.set_verbosity_error()
    library_logging.disable_progress_bar()  # This also turns off the bars of downloads.
    if had_download_bars:
        hub_settings.enable_progress_bars()
    try:
        yield transformers
    finally:
        library_logging.set_verbosity(previous_verbosity)
        if had_progress_bars:
            library_logging.enable_progress_bar()


def load_pretrained(pretrained_class: Any, name: str, **options: Any) -> Any:
    """Return `pretrained_class.from_pretrained(name, **options)`, downloading only if necessary.

    `pretrained_class` is a class of transformers, such as `AutoModel`. `name` is a folder or a
    Hugging Face id. No code from the model's files is run.

    If the cache has no weights for the model yet, their download is logged with its size. Load the
    weights before the model's small components, such as its tokenizer, so that it is logged once.
    """
    folder = expand_path(name)
    if folder.is_dir():
        return _call_from_pretrained(pretrained_class, folder, **options)

    cached_folder = _find_cached_folder(name)
    if cached_folder is not None:
        with suppress(OSError):  # The cache has only some of the files.
            return _call_from_pretrained(pretrained_class, cached_folder, **options)

    _announce_download(name)
    return _call_from_pretrained(pretrained_class, name, **options)


def load_optional_pretrained(pretrained_class: Any, name: str, filename: str) -> Any | None:
    """Load a component that not every model has, such as a preprocessor, or return None.

    `filename` is the file that holds the component in the repository of the model `name`.
    A file that is not in the cache may still be in the repository, so Hugging Face is asked once.
    The cache records the answer that there is no such file, and later calls rely on that record.
    """
    source = name
    if not expand_path(name).is_dir() and _is_cached_as_absent(name, filename):
        # Still try the cached files, because newer models store the component in another file.
        source = str(_find_cached_folder(name) or name)
    try:
        return load_pretrained(pretrained_class, source)
    except OSError:
        return None


def _call_from_pretrained(pretrained_class: Any, source: str | Path, **options: Any) -> Any:
    return pretrained_class.from_pretrained(str(source), trust_remote_code=False, **options)


def _find_cached_folder(name: str) -> Path | None:
    """Return the cache's folder for the model with the id `name`, or None if it has none.

    Loading from this folder uses no network. Loading by id does, even with `local_files_only`: the
    libraries fetch data for their telemetry, and look for a safetensors copy of pytorch_model.bin.
    """
    config_path = _find_cached_file(name, "config.json")
    return None if config_path is None else config_path.parent


def _find_cached_file(name: str, filename: str) -> Path | None:
    """Return the cache's copy of a file of the model `name`, or None if it has none."""
    result = _import_hub().try_to_load_from_cache(name, filename)
    return Path(result) if isinstance(result, str) else None


def _is_cached_as_absent(name: str, filename: str) -> bool:
    """Return whether the cache records that the model `name` has no file `filename`."""
    hub = _import_hub()
    # Despite its underscore, this constant is the documented result for such a file.
    return hub.try_to_load_from_cache(name, filename) is hub._CACHED_NO_EXIST


def _announce_download(name: str) -> None:
    """Log that the weights of the model `name` will be downloaded, unless they are in the cache."""
    if any(_find_cached_file(name, filename) for filename in _WEIGHT_FILES):
        return
    hub = _import_hub()
    try:
        filename = next(file for file in _WEIGHT_FILES if hub.file_exists(name, file))
        byte_count = hub.get_hf_file_metadata(hub.hf_hub_url(name, filename)).size
    except Exception:  # There are no weights, no network or no access. Loading reports the cause.
        return
    is_size_known = byte_count and not filename.endswith(".index.json")
    size = tqdm.format_sizeof(byte_count, "B") if is_size_known else "size unknown"
    logger.info("Downloading %s from Hugging Face (%s). Later runs use this copy.", name, size)


def _import_hub() -> ModuleType:
    """Return the huggingface_hub module, which is installed together with transformers."""
    return import_extra("huggingface_hub", "pretrained", "A model from Hugging Face")
