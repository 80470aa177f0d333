"""Read recordings, clean them, and find the speech in them. This package imports no torch.

A waveform is a float32 array of mono samples at `SAMPLE_RATE`, in which full scale is 1.

Reading:

- recording.py: `Recording`, which accepts a path, a file's content or an array. Start here.
- reading.py: `AudioFile`, which reads a file of any format, mixes its channels and resamples it.
- truncation.py: the checks that refuse a file whose end is missing.
- ffmpeg.py: the decoder for compressed audio and for video.
- tracks.py: the choice among a video's audio tracks.
- timeline.py: the times at which a player would play that decoder's output.
- pipe.py: `PipedAudio`, which reads live audio as it arrives.

Signal processing:

- cleaning.py: the removal of a DC offset, clicks and hum.
- levels.py: the speech level.
- vad.py: voice activity detection (VAD), which finds the speech segments.
- chunks.py: those segments in chunks of a limited length, for Whisper.

This file holds the constants that several packages share, and `FrameGrid`.
"""

from dataclasses import dataclass

import numpy as np

SAMPLE_RATE = 16_000  # Hz
# Live recognition waits for this much audio after a phone's end before it outputs that phone.
DEFAULT_LOOKAHEAD_SECONDS = 0.24
# The longest recording that is aligned, or that FFmpeg decodes.
MAX_HOURS = 24


@dataclass(frozen=True)
class FrameGrid:
    """The positions of a waveform's frames: frame i is centred on sample `offset + i * hop`."""

    hop: int  # samples
    offset: float  # samples

    def centres(self, count: int, first: int = 0) -> np.ndarray:
        """Return the centres, in samples, of `count` frames from the frame `first` on."""
        return self.offset + self.hop * np.arange(first, first + count, dtype=np.float64)

    def starts(self, frames: np.ndarray) -> np.ndarray:
        """Given an array of frame indices, return where each of those frames starts, in samples.

        That is halfway between its centre and the previous one. Frame 0 starts at sample 0.
        """
        return np.where(frames > 0, self.offset + self.hop * (frames - 0.5), 0.0)

    def stacked(self, stack: int) -> "FrameGrid":
        """Return the grid that results when every `stack` frames are joined into one."""
        return FrameGrid(self.hop * stack, self.offset + self.hop * (stack - 1) / 2)
