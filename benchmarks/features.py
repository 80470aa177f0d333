"""Everything around the network: features, the training loop and decoding."""

import contextlib
import io
import tempfile
import time
from collections import defaultdict
from typing import Any

import librosa
import numpy as np
import torch

from benchmarks.timing import medians, print_table
from speech import Callback, register_callback
from speech.audio import SAMPLE_RATE
from speech.audio.reading import read_audio
from speech.cli import main
from speech.corpora.corpus import Corpus
from speech.features.build import build_extractor
from speech.features.settings import FeatureSettings
from speech.model.model import Model

_seconds: dict[str, float] = defaultdict(float)


def features(corpus: Corpus, device: torch.device, repeats: int) -> None:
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


@register_callback
class Stopwatch(Callback):
    """Adds up, after a first epoch to warm up, the time in steps, in epochs and overall."""

    def before_train(self) -> None:
        run_step = self.trainer.run_step

        def timed(feed_dict: dict[str, Any]) -> dict[str, Any]:
            started = time.perf_counter()
            output = run_step(feed_dict)
            _seconds["steps"] += time.perf_counter() - started
            return output

        self.trainer.run_step = timed  # type: ignore[method-assign]

    def before_epoch(self) -> None:
        self._epoch_start = time.perf_counter()
        if self.epoch_num == 2:
            _seconds.clear()
            self._start = self._epoch_start

    def after_epoch(self) -> None:
        _seconds["epochs"] += time.perf_counter() - self._epoch_start

    def after_train(self) -> None:
        _seconds["all"] = time.perf_counter() - self._start


def overheads(corpus: Corpus, device: torch.device, repeats: int) -> None:
    rows = []
    for model in ("cbhg", "mgru"):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            settings = [f"model={model}", f"data.root={corpus.root}", f"trainer.device={device}"]
            settings += ["trainer.max_epochs=4", "+callbacks.Stopwatch={}", "report=false"]
            if main(["train", *settings, f"hydra.run.dir={folder}"]):
                raise SystemExit(1)
            trained = Model.load(folder, device)
        shares = [1 - _seconds["steps"] / _seconds[whole] for whole in ("epochs", "all")]
        decoding = _decoding_share(trained, corpus, device, repeats)
        rows.append([model, *(f"{share:.1%}" for share in (*shares, decoding))])
    header = ["Default recipe", "Data, augmentation, callbacks and logging"]
    print_table(
        [*header, "With each epoch's evaluation and saving", "Decoding, of a forward pass"], rows
    )


def _decoding_share(model: Model, corpus: Corpus, device: torch.device, repeats: int) -> float:
    inputs = [model.extractor(read_audio(u.audio)).cpu().numpy() for u in corpus.split("dev")[:16]]
    outputs = model.log_probs(inputs)
    runs = {
        "forward": lambda: model.log_probs(inputs),
        "decode": lambda: [model.decoder.phones(output) for output in outputs],
    }
    seconds = medians(runs, device, 3 * repeats)
    return seconds["decode"] / seconds["forward"]
