"""Feature extraction, against librosa."""

import time
from typing import Any

import librosa
import numpy as np
import torch

from benchmarks.measuring import medians, print_table
from speech.audio import SAMPLE_RATE
from speech.audio.reading import read_audio
from speech.data.corpora.corpus import Corpus
from speech.features.build import build_extractor
from speech.features.settings import FeatureSettings


def against_librosa(corpus: Corpus, device: torch.device, repeats: int) -> None:
    waves = [read_audio(utterance.audio) for utterance in corpus.split("train")[:80]]
    extractor = build_extractor(FeatureSettings(), device)

    def with_librosa(wave: np.ndarray) -> np.ndarray:
        sizes: dict[str, Any] = {"n_fft": 512, "win_length": 400, "hop_length": 160, "n_mels": 40}
        log_mel = np.log(librosa.feature.melspectrogram(y=wave, sr=SAMPLE_RATE, **sizes) + 1e-10)
        return log_mel - log_mel.mean(1, keepdims=True)

    # A rest before each, so that neither is slowed by the other's spinning threads.
    runs = {
        "rest": lambda: time.sleep(0.3),
        "ours": lambda: [extractor(wave) for wave in waves],
        "rest again": lambda: time.sleep(0.3),
        "librosa": lambda: [with_librosa(wave) for wave in waves],
    }
    seconds = medians(runs, device, 3 * repeats)
    speed = sum(map(len, waves)) / SAMPLE_RATE / seconds["ours"]
    row = [
        "40 log-mels",
        f"{speed:,.0f}× real time",
        f"{seconds['librosa'] / seconds['ours']:.2f}×",
    ]
    print_table(["Features", "Speed", "Against librosa"], [row])
