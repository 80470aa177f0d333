"""Divide a recording into chunks of speech, for a model whose input has a maximum length.

The recording is cut where it is quietest, so that a cut seldom divides a word. Voice activity
detection (VAD) then removes each chunk's long pauses. Only about one chunk is in memory at a time.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speech.audio import SAMPLE_RATE
from speech.audio.vad import VoiceActivity

_HOP_SAMPLES = SAMPLE_RATE // 100  # 10 ms
# A cut is in the middle of the quietest stretch of this length. A stop's closure is shorter.
_PAUSE_FRAMES = 30


def read_speech_chunks(blocks: Iterable[np.ndarray], max_samples: int) -> Iterator[np.ndarray]:
    """Take consecutive blocks of 16 kHz audio, and yield their speech in chunks.

    A chunk is the VAD's speech segments, joined together, and has at most `max_samples`. Silence
    yields no chunk.
    """
    for samples in _cut_at_pauses(blocks, max_samples):
        segments = VoiceActivity(samples, _HOP_SAMPLES).find_speech_segments()
        if segments:
            yield np.concatenate(
                [samples[start * _HOP_SAMPLES : end * _HOP_SAMPLES] for start, end in segments]
            )


def _cut_at_pauses(blocks: Iterable[np.ndarray], max_samples: int) -> Iterator[np.ndarray]:
    """Yield all the audio in pieces. Each but the last has at least half of `max_samples`."""
    min_samples = max_samples // 2
    buffer = np.zeros(0, np.float32)
    for block in blocks:
        # An array is a single block, which may be hours long and is not copied.
        buffer = np.concatenate([buffer, block]) if len(buffer) else block
        while len(buffer) > max_samples:
            cut = min_samples + _find_quietest_moment(buffer[min_samples:max_samples])
            yield buffer[:cut]
            buffer = buffer[cut:]
    yield buffer


def _find_quietest_moment(samples: np.ndarray) -> int:
    """Return the index of the sample in the middle of the stretch with the least power."""
    frame_count = len(samples) // _HOP_SAMPLES
    frames = samples[: frame_count * _HOP_SAMPLES].reshape(frame_count, _HOP_SAMPLES)
    stretch_powers = sliding_window_view(frames.var(axis=1), _PAUSE_FRAMES).mean(axis=1)
    return (int(stretch_powers.argmin()) + _PAUSE_FRAMES // 2) * _HOP_SAMPLES
