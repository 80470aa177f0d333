"""Log-mel filterbanks and MFCCs, computed in torch."""

import contextlib
import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speech.audio import SAMPLE_RATE, FrameGrid
from speech.audio.highpass import OFFSET_SAMPLES, RESPONSE_SAMPLES, high_pass, impulse_response
from speech.features.extractor import FeatureExtractor, speech_level
from speech.features.settings import FeatureSettings
from speech.features.stored_arrays import load_array, store_array

_NEPERS_PER_DB = math.log(10) / 10
_WARP_KNEE = 0.8  # Above this share of the band, the warp bends back to meet its top.


def mel_filters(settings: FeatureSettings, cache_dir: Path | None = None) -> Tensor:
    """librosa's filter bank. It is cached: importing librosa would add seconds to every start."""
    key = f"mel-{settings.fft_size}-{settings.num_mels}"
    filters = load_array(cache_dir / key) if cache_dir else None
    if filters is None:
        from librosa.filters import mel

        filters = mel(sr=SAMPLE_RATE, n_fft=settings.fft_size, n_mels=settings.num_mels)
        if cache_dir:
            with contextlib.suppress(OSError):
                store_array(cache_dir / key, filters)
    return torch.from_numpy(filters)


class Filterbank(FeatureExtractor):
    """Frames are centred on multiples of the hop, under a Hann window, as librosa's are."""

    max_threads = 4  # One utterance is too little work to spread over the cores.

    def __init__(self, settings: FeatureSettings, filters: Tensor, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.grid = FrameGrid(settings.hop, 0.0)
        self.planes = 1 + settings.deltas
        self.bins = settings.filterbank_bins
        self._filters = filters.cpu()
        self._warped: dict[float, Tensor] = {}
        margin = settings.fft_size - settings.window
        window = torch.hann_window(settings.window, device=device)
        self.window = functional.pad(window, (margin // 2, margin - margin // 2))
        self._dct = dct_matrix(settings.num_mels, self.bins).to(device)

    def frame_count(self, samples: int) -> int:
        return 1 + samples // self.settings.hop

    def state_dict(self) -> dict[str, Tensor | str]:
        return {"filters": self._filters}

    def __call__(self, samples: np.ndarray | Tensor, warp: float = 1.0) -> Tensor:
        if cutoff := self.settings.highpass_hz:
            samples = _high_passed(samples, cutoff)
        power = self.mel_power(samples, warp)
        level, speech_weights = speech_level(power.mean(1), self.grid.hop)
        # A floor that follows the level: a fixed one would flatten quiet recordings like TIMIT's.
        floor = 10 ** (-self.settings.dynamic_range_db / 10)
        frames = self.from_log_mel((power / level).clamp_(min=floor).log())
        if self.settings.normalize == "utterance":
            mean = speech_weights @ frames[:, : self.bins]
            frames = frames - functional.pad(mean, (0, self.dim - self.bins))
        return frames

    def mel_power(self, samples: np.ndarray | Tensor, warp: float = 1.0) -> Tensor:
        """(frames, num_mels)"""
        wave = torch.as_tensor(samples, dtype=torch.float32, device=self.device)
        if self.settings.preemphasis:
            wave = wave - self.settings.preemphasis * functional.pad(wave[:-1], (1, 0))
        size = self.settings.fft_size
        frames = functional.pad(wave, (size // 2, size // 2)).unfold(0, size, self.settings.hop)
        spectrum = torch.view_as_real(torch.fft.rfft(frames * self.window))
        return spectrum.flatten(1).square_() @ self.filters_for(warp)

    def from_log_mel(self, log_mel: Tensor) -> Tensor:
        planes = [log_mel @ self._dct if self.settings.kind == "mfcc" else log_mel]
        for _ in range(self.settings.deltas):
            planes.append(compute_deltas(planes[-1]))
        return torch.cat(planes, dim=1) if self.settings.deltas else planes[0]

    def recentred(self, frames: np.ndarray) -> np.ndarray:
        if (self.settings.kind, self.settings.normalize) != ("fbank", "utterance"):
            return frames
        statics = torch.from_numpy(frames[:, : self.bins])
        mean = speech_level(statics.exp().mean(1), self.grid.hop)[1] @ statics
        return frames - functional.pad(mean, (0, self.dim - self.bins)).numpy()

    def colouring(self) -> np.ndarray:
        tilt = torch.linspace(-0.5, 0.5, self.settings.num_mels, device=self.device)
        curves = _NEPERS_PER_DB * torch.stack([torch.ones_like(tilt), tilt])
        return torch.cat([self.from_log_mel(curve[None]) for curve in curves]).cpu().numpy()

    def filters_for(self, warp: float) -> Tensor:
        """Each row stands twice, so that the product also adds real and imaginary squares."""
        if (rows := self._warped.get(warp)) is None:
            filters = self._filters.numpy()
            if warp != 1.0:
                band = np.linspace(0, 1, filters.shape[1])
                knee = _WARP_KNEE / max(warp, 1.0)
                heard = np.interp(band, [0, knee, 1], [0, knee * warp, 1])
                filters = np.stack([np.interp(heard, band, row) for row in filters])
            if len(self._warped) >= 256:
                self._warped.clear()
            rows = torch.tensor(filters.T, dtype=torch.float32, device=self.device)
            rows = self._warped[warp] = rows.repeat_interleave(2, dim=0)
        return rows


def _high_passed(samples: np.ndarray | Tensor, cutoff: float) -> np.ndarray | Tensor:
    """A tensor is convolved with the filter's response, which works on any device."""
    if isinstance(samples, np.ndarray):
        return high_pass(samples, cutoff)
    size = 1 << (len(samples) + RESPONSE_SAMPLES).bit_length()
    response = torch.fft.rfft(samples.new_tensor(impulse_response(cutoff)), size)
    spectrum = torch.fft.rfft(samples - samples[:OFFSET_SAMPLES].mean(), size)
    return torch.fft.irfft(spectrum * response)[: len(samples)]


def dct_matrix(inputs: int, outputs: int) -> Tensor:
    """The orthonormal DCT-II, (inputs, outputs)."""
    basis = np.cos(np.pi / inputs * np.outer(np.arange(inputs) + 0.5, np.arange(outputs)))
    return torch.tensor(basis / np.linalg.norm(basis, axis=0), dtype=torch.float32)


def compute_deltas(frames: Tensor, reach: int = 2) -> Tensor:
    """The slope over `reach` frames to each side. The first and last are repeated outwards."""
    count = len(frames)
    padded = torch.cat([frames[:1].expand(reach, -1), frames, frames[-1:].expand(reach, -1)])
    slope = torch.zeros_like(frames)
    for lag in range(1, reach + 1):
        rise = padded.narrow(0, reach + lag, count) - padded.narrow(0, reach - lag, count)
        slope.add_(rise, alpha=lag / sum(2 * k * k for k in range(reach + 1)))
    return slope
