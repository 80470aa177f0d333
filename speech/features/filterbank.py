"""Log-mel filterbank energies and mel-frequency cepstral coefficients (MFCCs), with deltas.

Everything is computed in torch, so it runs on a GPU and has a gradient. Vocal tract length
perturbation (VTLP) is applied here too, by warping the mel filters.

`speech export` traces `Filterbank.__call__`. What it calls must therefore not branch on the number
of samples or frames, and writes `x.shape[0]`, as `len(x)` would fix the traced length.
"""

import contextlib
import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speech.audio import SAMPLE_RATE, FrameGrid
from speech.audio.levels import apply_high_pass, apply_high_pass_to_tensor
from speech.features.extractor import (
    FeatureExtractor,
    load_array,
    measure_speech_level,
    store_array,
)
from speech.features.settings import FeatureSettings

# What a gain of 1 dB adds to the natural logarithm of a power.
_LOG_POWER_PER_DB = math.log(10) / 10
# VTLP multiplies frequencies by a constant factor below a "knee", which is at most this fraction of
# the Nyquist frequency. See `warp_mel_filters`.
_VTLP_KNEE = 0.8
# Every VTLP factor has its own matrix of filters. This many are kept in memory.
_MAX_CACHED_WARPS = 256


class Filterbank(FeatureExtractor):
    """Extracts log-mel energies (`features=fbank`) or MFCCs (`features=mfcc`).

    As in librosa, frame i is centred on sample `i * settings.hop`, and has a Hann window.

    A frame is `planes` groups of `bins` values. The first group is the static features: the log-mel
    energies or MFCCs themselves. Any others are their deltas and delta-deltas.
    """

    # One utterance is too little work for several cores, so several may be extracted at once.
    max_threads = 4

    def __init__(
        self, settings: FeatureSettings, mel_filters: Tensor, device: torch.device
    ) -> None:
        """`mel_filters` has the shape (num_mels, fft_size // 2 + 1)."""
        self.settings = settings
        self.device = device
        self.grid = FrameGrid(hop=settings.hop, offset=0.0)
        self.planes = 1 + settings.deltas
        self.bins = settings.filterbank_bins

        window = torch.hann_window(settings.window, device=device)
        padding = settings.fft_size - settings.window
        self.window = functional.pad(window, (padding // 2, padding - padding // 2))
        self._mel_filters = mel_filters.cpu()
        self._mel_matrix_by_warp: dict[float, Tensor] = {}
        self._dct = build_dct_matrix(settings.num_mels, self.bins).to(device)

    def __call__(self, samples: np.ndarray | Tensor, warp: float = 1.0) -> Tensor:
        """Return the (frames, dim) features of 16 kHz `samples`. `warp` is the VTLP factor."""
        if self.settings.highpass_hz:
            samples = self._apply_high_pass(samples)
        mel_power = self.compute_mel_power(samples, warp)

        speech_level = measure_speech_level(mel_power.mean(1), self.grid.hop)
        relative_power = mel_power / speech_level.power
        # The floor follows the speech level. A fixed one would remove detail from quiet recordings.
        floor = 10 ** (-self.settings.dynamic_range_db / 10)
        log_mel = relative_power.clamp_(min=floor).log()

        frames = self._compute_frames(log_mel)
        if self.settings.normalize == "utterance":
            frames = self._subtract_static_mean(frames, speech_level.frame_weights)
        return frames

    def _apply_high_pass(self, samples: np.ndarray | Tensor) -> np.ndarray | Tensor:
        """Return `samples` without their DC offset and the frequencies below `highpass_hz`."""
        if isinstance(samples, np.ndarray):
            return apply_high_pass(samples, self.settings.highpass_hz)
        # A program may let its GPU round float32 matrices to TF32, which would add noise here.
        dtype = torch.float64 if samples.is_cuda else samples.dtype
        return apply_high_pass_to_tensor(samples.to(dtype), self.settings.highpass_hz)

    def compute_mel_power(self, samples: np.ndarray | Tensor, warp: float = 1.0) -> Tensor:
        """Return the mel power spectrogram of `samples`, of shape (frames, num_mels)."""
        waveform = torch.as_tensor(samples, dtype=torch.float32, device=self.device)
        if self.settings.preemphasis:
            previous_samples = functional.pad(waveform, (1, 0))[:-1]
            waveform = waveform - self.settings.preemphasis * previous_samples
        return self.compute_stft(waveform).square_() @ self.get_mel_matrix(warp)

    def compute_stft(self, waveform: Tensor) -> Tensor:
        """Return the short-time Fourier transform (STFT), as real numbers: (frames, 2 * FFT bins).

        Each bin has its real part, and then its imaginary part.
        """
        fft_size = self.settings.fft_size
        padded = functional.pad(waveform, (fft_size // 2, fft_size // 2))
        segments = padded.unfold(0, fft_size, self.settings.hop)  # (frames, fft_size)
        spectrum = torch.fft.rfft(segments * self.window)
        return torch.view_as_real(spectrum).flatten(1)

    def get_mel_matrix(self, warp: float) -> Tensor:
        """Return the mel filters for the VTLP factor `warp`, as (2 * FFT bins, num_mels).

        Each FFT bin has two equal rows, one for its squared real part and one for its squared
        imaginary part. One matrix product then both adds these parts and applies the filters.
        """
        matrix = self._mel_matrix_by_warp.get(warp)
        if matrix is not None:
            return matrix
        filters = self._mel_filters.numpy()
        if warp != 1.0:
            filters = warp_mel_filters(filters, warp)
        matrix = torch.tensor(filters.T, dtype=torch.float32, device=self.device)
        matrix = matrix.repeat_interleave(2, dim=0)
        if len(self._mel_matrix_by_warp) >= _MAX_CACHED_WARPS:
            self._mel_matrix_by_warp.clear()
        self._mel_matrix_by_warp[warp] = matrix
        return matrix

    def _compute_frames(self, log_mel: Tensor) -> Tensor:
        """Return (frames, dim): the log-mel energies or their MFCCs, followed by any deltas."""
        statics = log_mel
        if self.settings.kind == "mfcc":
            statics = log_mel @ self._dct
        if not self.settings.deltas:
            return statics
        planes = [statics]
        for _ in range(self.settings.deltas):
            planes.append(compute_deltas(planes[-1]))
        return torch.cat(planes, dim=1)

    def _subtract_static_mean(self, frames: Tensor, frame_weights: Tensor) -> Tensor:
        """Subtract the weighted mean from the static features. A constant does not alter deltas."""
        static_mean = frame_weights @ frames[:, : self.bins]
        return frames - functional.pad(static_mean, (0, self.dim - self.bins))

    def frame_count(self, sample_count: int) -> int:
        """Return the number of frames. The first is centred on sample 0."""
        return 1 + sample_count // self.settings.hop

    def state_dict(self) -> dict[str, Tensor]:
        """Return the mel filters, so that loading a checkpoint does not need librosa."""
        return {"filters": self._mel_filters}

    def renormalise_excerpt(self, frames: np.ndarray) -> np.ndarray:
        """Return log-mel frames with the mean of their own speech frames subtracted.

        MFCCs are returned unchanged, because a frame's power cannot be read from them.
        """
        if self.settings.kind != "fbank" or self.settings.normalize != "utterance":
            return frames
        excerpt = torch.from_numpy(frames)
        frame_power = excerpt[:, : self.bins].exp().mean(1)
        speech_level = measure_speech_level(frame_power, self.grid.hop)
        return self._subtract_static_mean(excerpt, speech_level.frame_weights).numpy()

    def get_gain_and_tilt_offsets(self) -> np.ndarray:
        """Return (2, dim): what 1 dB of gain, and 1 dB of spectral tilt, add to a frame."""
        tilt_db = torch.linspace(-0.5, 0.5, self.settings.num_mels, device=self.device)
        gain_db = torch.ones_like(tilt_db)
        # The DCT and the deltas are linear, so they turn a log-mel offset into a frame's offset.
        gain = self._compute_frames(_LOG_POWER_PER_DB * gain_db[None])
        tilt = self._compute_frames(_LOG_POWER_PER_DB * tilt_db[None])
        return torch.cat([gain, tilt]).cpu().numpy()


def load_mel_filters(settings: FeatureSettings, cache_dir: Path | None = None) -> Tensor:
    """Return librosa's mel filters, of shape (num_mels, fft_size // 2 + 1).

    They are stored in `cache_dir`, because importing librosa takes several seconds.
    """
    if cache_dir is None:
        return torch.from_numpy(_compute_mel_filters(settings))
    path = cache_dir / f"mel-{settings.fft_size}-{settings.num_mels}"
    filters = load_array(path)
    if filters is None:
        filters = _compute_mel_filters(settings)
        with contextlib.suppress(OSError):  # Without the file, the next call is only slower.
            store_array(path, filters)
    return torch.from_numpy(filters)


def _compute_mel_filters(settings: FeatureSettings) -> np.ndarray:
    from librosa.filters import mel

    return mel(sr=SAMPLE_RATE, n_fft=settings.fft_size, n_mels=settings.num_mels)


def warp_mel_filters(filters: np.ndarray, warp: float) -> np.ndarray:
    """Apply VTLP: return filters that respond to frequency f as `filters` do to `warp * f`.

    Both have the shape (num_mels, FFT bins). The warp is piecewise linear: above a knee, its slope
    changes so that the Nyquist frequency maps to itself. See Jaitly and Hinton (2013), "Vocal Tract
    Length Perturbation (VTLP) improves speech recognition".
    """
    frequencies = np.linspace(0, 1, filters.shape[1])  # 1 is the Nyquist frequency.
    knee = _VTLP_KNEE / max(warp, 1.0)
    warped_frequencies = np.interp(frequencies, [0, knee, 1], [0, knee * warp, 1])
    return np.stack([np.interp(warped_frequencies, frequencies, weights) for weights in filters])


def build_dct_matrix(num_mels: int, num_ceps: int) -> Tensor:
    """Return the orthonormal DCT-II, (num_mels, num_ceps), which turns log-mel into MFCCs."""
    basis = np.cos(np.pi / num_mels * np.outer(np.arange(num_mels) + 0.5, np.arange(num_ceps)))
    return torch.tensor(basis / np.linalg.norm(basis, axis=0), dtype=torch.float32)


def compute_deltas(frames: Tensor, reach: int = 2) -> Tensor:
    """Return the deltas of (frames, bins) features: the slope of each bin over time.

    This is the usual regression over `reach` frames on each side, for lags k from 1 to `reach`:

        delta[t] = sum(k * (x[t + k] - x[t - k])) / (2 * sum(k * k))

    Beyond the ends of the utterance, the first and the last frame are repeated.
    """
    frame_count = frames.shape[0]
    lags = range(1, reach + 1)
    denominator = 2 * sum(lag * lag for lag in lags)
    padded = torch.cat([frames[:1].expand(reach, -1), frames, frames[-1:].expand(reach, -1)])
    deltas = torch.zeros_like(frames)
    for lag in lags:
        following = padded.narrow(0, reach + lag, frame_count)
        preceding = padded.narrow(0, reach - lag, frame_count)
        deltas.add_(following - preceding, alpha=lag / denominator)
    return deltas
