"""Store float32 matrices on disk with a checksum. This is the file format of the feature cache.

A file holds, in little-endian order:

    checksum (uint32) | rows (uint32) | columns (uint32) | values (float32, row by row)

The checksum covers the file's name as well as the rest of its content, so it also detects a file
that was copied over another one.

NumPy's formats are unsuitable. A .npy file has no checksum. A .npz file is several times slower to
read (`python -m benchmarks.plumbing`), and training reads a file for every example of every step.
"""

import struct
import zlib
from pathlib import Path

import numpy as np

from speech.files import atomic_path

_CHECKSUM = struct.Struct("<I")
_SHAPE = struct.Struct("<II")
_VALUE_TYPE = "<f4"


def store_array(path: Path, array: np.ndarray) -> None:
    """Write a two-dimensional array to `path` as float32."""
    content = _SHAPE.pack(*array.shape) + array.astype(_VALUE_TYPE, copy=False).tobytes()
    checksum = _CHECKSUM.pack(_compute_checksum(path, content))
    # There is no need for a slow fsync: the checksum reveals a file that a crash has damaged.
    with atomic_path(path, durable=False) as temporary_path:
        temporary_path.write_bytes(checksum + content)


def load_array(path: Path) -> np.ndarray | None:
    """Return the array in `path`, or None if the file is missing, damaged or has been renamed."""
    try:
        file_bytes = np.fromfile(path, np.uint8)
        content = file_bytes[_CHECKSUM.size :]
        (stored_checksum,) = _CHECKSUM.unpack_from(file_bytes.data)
        rows, columns = _SHAPE.unpack_from(content.data)
    except (OSError, struct.error):
        return None
    if stored_checksum != _compute_checksum(path, content.data):
        return None
    return content[_SHAPE.size :].view(_VALUE_TYPE).reshape(rows, columns)


def _compute_checksum(path: Path, content: bytes | memoryview) -> int:
    """Return the CRC-32 of the file's name followed by `content`."""
    name_checksum = zlib.crc32(path.name.encode())
    return zlib.crc32(content, name_checksum)
