"""Posteriorgrams, as NumPy archives."""

from pathlib import Path

import numpy as np

from speech.files import atomic_path
from speech.inference.results import Posteriorgram


def write_posteriorgram(path: Path, posteriorgram: Posteriorgram) -> None:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **posteriorgram._asdict())
