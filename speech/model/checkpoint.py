"""Saving and opening checkpoints. docs/checkpoints.md describes the format."""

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

_WRAPPER_PREFIXES = re.compile(r"^(?:module\.|_orig_mod\.)+")
_WEIGHT_KEYS = ("net", "model_state_dict", "state_dict")
_ANOTHER = "Use the run's other checkpoint, or copy this one again."
_LFS_POINTER = b"version https://git-lfs"

logger = logging.getLogger(__name__)


def get_loadable_checkpoint(state: Mapping[str, Any]) -> dict[str, Any]:
    """A state dict without the leading prefixes of DataParallel, DDP and torch.compile."""
    originals: dict[str, str] = {}
    for key in state:
        bare = _WRAPPER_PREFIXES.sub("", key)
        if originals.setdefault(bare, key) != key:
            raise _KeyCollisionError(
                f"'{originals[bare]}' and '{key}' would both become '{bare}'. "
                "Save the state dict of one network only."
            )
    return {bare: state[key] for bare, key in originals.items()}


class _KeyCollisionError(CheckpointError, ValueError):
    pass


def save_checkpoint(checkpoint: Mapping[str, Any], path: Path) -> None:
    """Write a checkpoint. Whatever goes wrong, an earlier file at `path` stays whole."""
    # What could not be opened again, or not without a GPU, must not replace a good file.
    plain = copy_plain_data(
        checkpoint, "checkpoint", {Tensor: lambda tensor: tensor.detach().cpu()}
    )
    content = io.BytesIO()  # torch.save would hide a full disk behind a RuntimeError.
    torch.save({"format_version": FORMAT_VERSION, **plain}, content)
    try:
        with atomic_path(path) as scratch:
            scratch.write_bytes(content.getbuffer())
    except OSError as error:
        earlier = " The previous checkpoint is whole." if path.is_file() else ""
        raise CheckpointError(
            f"{path}: cannot be saved: {explain_os_error(error)} Then resume.{earlier}"
        ) from error


def find_checkpoint(path: str | Path) -> Path:
    """The file itself, a ready model, or a run folder's best checkpoint (or else its last)."""
    if ready := find_ready_model(path := expand_path(path)):
        return ready
    in_folder = (
        folder / name for name in ("best.pt", "last.pt") for folder in (path / "checkpoints", path)
    )
    for candidate in (path, *in_folder):
        if candidate.is_file():
            run = RunFolder(candidate.parent.parent)
            if candidate != path and candidate == run.last and run.lost_its_best:
                logger.warning(
                    "Warning: %s has been deleted or moved, so last.pt is used. Its scores may "
                    "differ from those in results.json.",
                    run.best,
                )
            return candidate
    if path.is_dir():
        raise CheckpointError(
            f"{path}: this folder holds no checkpoints/best.pt. Name a checkpoint file or a run "
            "folder, and give it before any audio."
        )
    run = RunFolder(path.parent.parent)
    if path == run.best and run.lost_its_best:
        raise CheckpointError(f"{path}: has been deleted or moved. Restore it, or name {run.last}.")
    raise CheckpointError(f"{path}: no such file. Name english2, a checkpoint or a run folder.")


def load_checkpoint(path: str | Path) -> dict[str, Any]:
    """Open a checkpoint on the CPU, in today's format, running no code from it.

    The weights come back unwrapped under `net`. A plain state dict has no other key.
    """
    path = find_checkpoint(path)
    content = _read(path)
    if isinstance(content, dict):
        version = content.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise CheckpointError(
                f"{path}: has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade timit-speech."
            )
        for weights in (*(content.get(key) for key in _WEIGHT_KEYS), content):
            if _is_state_dict(weights):
                rest = migrate(content, path) if isinstance(version, int) else {}
                return {**rest, "net": get_loadable_checkpoint(weights)}
    raise CheckpointError(
        f"{path}: holds no network weights. Expected a checkpoint from train.py, or a state "
        f"dict, bare or under one of {', '.join(_WEIGHT_KEYS)}."
    )


def load_last_checkpoint(folder: RunFolder) -> dict[str, Any]:
    if not folder.last.is_file():
        raise CheckpointError(
            f"{folder.last}: has been deleted or moved, and resuming needs it. Restore it, or "
            f"start a new run with init_from={folder.best}."
        )
    checkpoint = load_checkpoint(folder.last)
    if "resume" not in checkpoint:
        raise CheckpointError(f"{folder.last}: has no training state. Use init_from instead.")
    return checkpoint


def _is_state_dict(value: Any) -> TypeGuard[Mapping[str, Any]]:
    return (
        isinstance(value, Mapping)
        and any(isinstance(item, Tensor) for item in value.values())
        and all(isinstance(key, str) for key in value)
    )


def _read(path: Path) -> Any:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:  # torch.load does not check these sums.
                if archive.testzip() is not None:
                    raise CheckpointError(f"{path}: damaged: a checksum fails. {_ANOTHER}")
        return torch.load(path, map_location="cpu", weights_only=True)
    except CheckpointError:
        raise
    except PermissionError as error:
        raise CheckpointError(f"{path}: {error.strerror}. Check the file's rights.") from error
    except Exception as error:  # Foreign bytes make the unpickler raise almost anything.
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise CheckpointError(
                f"{path}: holds pickled Python objects, which could run code, so it was not "
                "opened. Where it was made, save `net.state_dict()` instead."
            ) from error
        raise CheckpointError(f"{path}: {_what_it_is(path)}") from error


def _what_it_is(path: Path) -> str:
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            return "a Git LFS pointer, not the checkpoint itself. Fetch that with: git lfs pull"
    if path.suffix.lower() in AUDIO_SUFFIXES:
        return "a recording, not a checkpoint. Give the checkpoint first, then the audio."
    return f"truncated, or not a checkpoint. {_ANOTHER}"


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], source: str | Path) -> None:
    """Load strictly, and explain a mismatch."""
    expected = network.state_dict()
    resized = [
        f"{key} is {tuple(weights[key].shape)}, not {tuple(value.shape)}"
        for key, value in expected.items()
        if isinstance(weights.get(key), Tensor) and weights[key].shape != value.shape
    ]
    problems = {
        "missing": [key for key in expected if key not in weights],
        "unexpected": [key for key in weights if key not in expected],
        "of another shape": resized,
    }
    lines = [
        f"  {len(keys)} {kind}: {'; '.join(keys[:3])}{' ...' if len(keys) > 3 else ''}"
        for kind, keys in problems.items()
        if keys
    ]
    if lines:
        heading = f"{source}: its weights do not fit this {type(network).__name__}."
        advice = "Use the network name and sizes that it was trained with."
        raise CheckpointError("\n".join([heading, *lines, advice]))
    network.load_state_dict(weights)
