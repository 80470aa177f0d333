"""Float32 matrices on disk, with a checksum over their content and their own name.

NumPy's .npy has no checksum, and .npz is several times slower to read, which every example of
every step would pay (`python -m benchmarks.plumbing`).
"""

import struct
import zlib
from pathlib import Path

import numpy as np

from speech.files import atomic_path

_HEADER = struct.Struct("<III")  # checksum, rows, columns


def _checksum(path: Path, content: bytes | memoryview) -> int:
    return zlib.crc32(content, zlib.crc32(path.name.encode()))


def store_array(path: Path, array: np.ndarray) -> None:
    content = struct.pack("<II", *array.shape) + array.astype("<f4", copy=False).tobytes()
    with atomic_path(path, durable=False) as scratch:
        scratch.write_bytes(struct.pack("<I", _checksum(path, content)) + content)


def load_array(path: Path) -> np.ndarray | None:
    """None for a file that is missing, damaged or was stored under another name."""
    try:
        data = np.fromfile(path, np.uint8)
        checksum, rows, columns = _HEADER.unpack_from(data.data)
    except (OSError, struct.error):
        return None
    if checksum != _checksum(path, data.data[4:]):
        return None
    return data[_HEADER.size :].view("<f4").reshape(rows, columns)
