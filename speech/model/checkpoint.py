"""Save, find and load checkpoints. docs/checkpoints.md describes the format.

Loading weights into a network has four steps:

1. `find_checkpoint` turns a run folder or the name of a ready model into a file. (A ready model
   is a trained model that is installed with the package.)
2. `load_checkpoint` reads the file, finds the state dict in it, and migrates an older format.
3. `get_loadable_checkpoint`, which step 2 calls, removes the prefix `module.` from the keys of a
   state dict that was saved from DataParallel or DistributedDataParallel (DDP).
4. `load_weights` copies the weights into a plain network, not one inside DataParallel or DDP.

A DataParallel checkpoint therefore loads like any other, on any number of GPUs or on the CPU.
`get_networks` in factory.py performs these steps, and only then wraps the network if asked to.
"""

import io
import logging
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from speech.audio.reading import AUDIO_SUFFIXES
from speech.errors import CheckpointError, explain_os_error
from speech.files import atomic_path, expand_path
from speech.model.migrations import FORMAT_VERSION, migrate
from speech.model.ready import find_ready_model
from speech.model.run_folder import RunFolder
from speech.plain_data import copy_plain_data

# DataParallel and DDP put "module." before every key, and torch.compile puts "_orig_mod." there.
_WRAPPER_PREFIXES = re.compile(r"^(?:module\.|_orig_mod\.)+")
# Where a checkpoint may keep its state dict. This project uses "net".
_STATE_DICT_KEYS = ("net", "model_state_dict", "state_dict")
_GIT_LFS_POINTER_START = b"version https://git-lfs"
_DAMAGED_FILE_ADVICE = "Use the run's other checkpoint, or copy this one again."
_MAX_KEYS_IN_MESSAGE = 3

logger = logging.getLogger(__name__)


class _KeyCollisionError(CheckpointError, ValueError):
    """Two keys of a state dict are equal without their wrapper prefixes."""


def save_checkpoint(checkpoint: Mapping[str, Any], path: Path) -> None:
    """Write `checkpoint` to `path`. If anything fails, an existing file at `path` is unchanged."""
    # A value that `load_checkpoint` could not read raises an error here, before any file changes.
    # Tensors move to the CPU, so that the file opens without a GPU.
    plain_checkpoint = copy_plain_data(
        checkpoint, "checkpoint", {Tensor: lambda tensor: tensor.detach().cpu()}
    )
    # If torch.save wrote the file itself, it would report a full disk as a vague RuntimeError.
    serialised = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **plain_checkpoint}, serialised)
    try:
        with atomic_path(path) as temporary_path:
            temporary_path.write_bytes(serialised.getbuffer())
    except OSError as error:
        message = f"{path}: cannot be saved: {explain_os_error(error)} Then resume."
        if path.is_file():
            message += " The previous checkpoint is whole."
        raise CheckpointError(message) from error


def find_checkpoint(path: str | Path) -> Path:
    """Return the checkpoint file that `path` refers to.

    `path` is the name of a ready model such as `english`, a file, or a folder. For a folder, the
    result is its best.pt, or its last.pt if there is no best.pt.
    """
    path = expand_path(path)
    ready_model = find_ready_model(path)
    if ready_model is not None:
        return ready_model
    if path.is_file():
        return path
    if path.is_dir():
        return _find_checkpoint_in_folder(path)
    run = _get_enclosing_run(path)
    if path == run.best and run.is_best_missing:
        raise CheckpointError(f"{path}: has been deleted or moved. Restore it, or name {run.last}.")
    raise CheckpointError(
        f"{path}: no such file. Name english2, english-large, a checkpoint or a run folder."
    )


def _find_checkpoint_in_folder(folder: Path) -> Path:
    """Return best.pt, or else last.pt, from `folder` or from its subfolder checkpoints/."""
    candidates = [
        folder / "checkpoints" / "best.pt",
        folder / "best.pt",
        folder / "checkpoints" / "last.pt",
        folder / "last.pt",
    ]
    for candidate in candidates:
        if not candidate.is_file():
            continue
        run = _get_enclosing_run(candidate)
        if candidate == run.last and run.is_best_missing:
            logger.warning(
                "Warning: %s has been deleted or moved, so last.pt is used. Its scores may "
                "differ from those in results.json.",
                run.best,
            )
        return candidate
    raise CheckpointError(
        f"{folder}: this folder holds no checkpoints/best.pt. Name a checkpoint file or a run "
        "folder, and give it before any audio."
    )


def _get_enclosing_run(checkpoint_path: Path) -> RunFolder:
    """Return the folder RUN for a path of the form RUN/checkpoints/NAME.pt."""
    return RunFolder(checkpoint_path.parent.parent)


def load_checkpoint(path: str | Path) -> dict[str, Any]:
    """Return the checkpoint that `path` refers to, on the CPU and in the current format.

    The key `net` holds the network's weights, without DataParallel's prefixes. For a state dict
    that another program saved, `net` is the only key. No code from the file is run.
    """
    path = find_checkpoint(path)
    content = _read_file(path)
    version = _get_format_version(content)
    if version is not None and version > FORMAT_VERSION:
        raise CheckpointError(
            f"{path}: has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade timit-speech."
        )
    state_dict = _find_state_dict(content, path)
    # A file without a version comes from another program, so only its weights are kept.
    checkpoint = {} if version is None else migrate(content, path)
    checkpoint["net"] = get_loadable_checkpoint(state_dict)
    return checkpoint


def load_last_checkpoint(folder: RunFolder) -> dict[str, Any]:
    """Return a run's last.pt, after checking that it has the training state that resuming needs."""
    if not folder.last.is_file():
        raise CheckpointError(
            f"{folder.last}: has been deleted or moved, and resuming needs it. Restore it, or "
            f"start a new run with init_from={folder.best}."
        )
    checkpoint = load_checkpoint(folder.last)
    if "resume" not in checkpoint:
        raise CheckpointError(f"{folder.last}: has no training state. Use init_from instead.")
    return checkpoint


def get_loadable_checkpoint(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return a state dict without the key prefixes that DataParallel, DDP and torch.compile add.

    For example, `module.layers.0.weight` becomes `layers.0.weight`. Only the start of a key
    changes, so `encoder.module.weight` stays as it is. Raise ValueError if two keys become equal.
    """
    original_keys: dict[str, str] = {}  # Maps each key without prefixes to the original key.
    for key in state:
        bare_key = _WRAPPER_PREFIXES.sub("", key)
        if bare_key in original_keys:
            raise _KeyCollisionError(
                f"'{original_keys[bare_key]}' and '{key}' would both become '{bare_key}'. "
                "Save the state dict of one network only."
            )
        original_keys[bare_key] = key
    return {bare_key: state[key] for bare_key, key in original_keys.items()}


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], source: str | Path) -> None:
    """Copy `weights` into `network`, or raise a CheckpointError that lists the keys that differ.

    Every key and every shape must match. `source` is the file's name, for the message.
    """
    mismatches = _describe_mismatches(weights, network.state_dict())
    if mismatches:
        heading = f"{source}: its weights do not fit this {type(network).__name__}."
        advice = "Use the network name and sizes that it was trained with."
        raise CheckpointError("\n".join([heading, *mismatches, advice]))
    network.load_state_dict(weights)


def _describe_mismatches(weights: Mapping[str, Any], expected: Mapping[str, Any]) -> list[str]:
    """Return one line for each way in which two state dicts differ, with a few example keys."""
    wrong_shapes = []
    for key, expected_weight in expected.items():
        weight = weights.get(key)
        if isinstance(weight, Tensor) and weight.shape != expected_weight.shape:
            wrong_shapes.append(
                f"{key} is {tuple(weight.shape)}, not {tuple(expected_weight.shape)}"
            )
    keys_by_problem = {
        "missing": [key for key in expected if key not in weights],
        "unexpected": [key for key in weights if key not in expected],
        "of another shape": wrong_shapes,
    }
    lines = []
    for problem, keys in keys_by_problem.items():
        if not keys:
            continue
        examples = "; ".join(keys[:_MAX_KEYS_IN_MESSAGE])
        if len(keys) > _MAX_KEYS_IN_MESSAGE:
            examples += " ..."
        lines.append(f"  {len(keys)} {problem}: {examples}")
    return lines


def _get_format_version(content: Any) -> int | None:
    """Return the format version of a file's content, or None if this project did not write it."""
    if isinstance(content, dict) and isinstance(content.get("format_version"), int):
        return content["format_version"]
    return None


def _find_state_dict(content: Any, path: Path) -> Mapping[str, Any]:
    """Return the network's state dict, which is under a known key or is the whole content."""
    if isinstance(content, dict):
        for key in _STATE_DICT_KEYS:
            if _is_state_dict(content.get(key)):
                return content[key]
        if _is_state_dict(content):
            return content
    raise CheckpointError(
        f"{path}: holds no network weights. Expected a checkpoint from train.py, or a state "
        f"dict, bare or under one of {', '.join(_STATE_DICT_KEYS)}."
    )


def _is_state_dict(value: Any) -> TypeGuard[Mapping[str, Any]]:
    """Return whether `value` maps strings to values, of which at least one is a tensor."""
    return (
        isinstance(value, Mapping)
        and any(isinstance(item, Tensor) for item in value.values())
        and all(isinstance(key, str) for key in value)
    )


def _read_file(path: Path) -> Any:
    """Return what torch.save wrote to `path`, provided that it is only tensors and plain data."""
    try:
        if _has_valid_checksums(path):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A file of another kind makes the unpickler raise almost anything.
        raise CheckpointError(f"{path}: {_explain_read_error(path, error)}") from error
    raise CheckpointError(f"{path}: damaged: a checksum fails. {_DAMAGED_FILE_ADVICE}")


def _has_valid_checksums(path: Path) -> bool:
    """Return False if `path` is a zip archive with a damaged member.

    torch.save writes a zip archive, but torch.load does not verify its checksums.
    """
    if not zipfile.is_zipfile(path):
        return True
    with zipfile.ZipFile(path) as archive:
        return archive.testzip() is None


def _explain_read_error(path: Path, error: Exception) -> str:
    """Return the likely reason why `path` could not be read as a checkpoint, and the fix."""
    if isinstance(error, PermissionError):
        return f"{error.strerror}. Check the file's rights."
    # GLOBAL is the pickle instruction that imports a class or a function.
    if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
        return (
            "holds pickled Python objects, which could run code, so it was not opened. "
            "Where it was made, save `net.state_dict()` instead."
        )
    with path.open("rb") as file:
        if file.read(len(_GIT_LFS_POINTER_START)) == _GIT_LFS_POINTER_START:
            return "a Git LFS pointer, not the checkpoint itself. Fetch that with: git lfs pull"
    if path.suffix.lower() in AUDIO_SUFFIXES:
        return "a recording, not a checkpoint. Give the checkpoint first, then the audio."
    return f"truncated, or not a checkpoint. {_DAMAGED_FILE_ADVICE}"
