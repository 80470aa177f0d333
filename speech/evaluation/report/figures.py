"""The report's figures. They use no pyplot, so no global state and no display."""

import base64
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import imsave
from numpy.lib.stride_tricks import sliding_window_view

from speech.evaluation.scoring import GAP
from speech.text.inventory import Inventory

Pairs = Counter[tuple[str, str]]

_BLUE, _ORANGE, _GREY = "#2b6cb0", "#dd6b20", "#718096"
_PANELS = {
    "Loss": {"loss": ("train", _BLUE), "dev/loss": ("dev", _ORANGE)},
    "Dev PER (%)": {"dev/per": ("dev", _ORANGE)},
    "Learning rate": {"lr": ("train", _BLUE)},
}
_CSS_PIXELS_PER_INCH = 96


class Picture(NamedTuple):
    title: str
    address: str
    width: float  # in CSS pixels, at which its text has the size that was meant


def learning_curves(metrics: Sequence[dict[str, Any]], chosen_step: int) -> Iterator[Picture]:
    """A picture for each panel, so that a narrow screen can stack them."""
    for title, curves in _PANELS.items():
        figure = Figure(figsize=(3.5, 2.8), layout="constrained")
        axes = figure.subplots()
        for key, (label, colour) in curves.items():
            points = np.array([(m["step"], m[key]) for m in metrics if m.get(key) is not None])
            if len(points):
                means = [part.mean(0) for part in np.array_split(points, min(len(points), 150))]
                marker = "o" if len(means) < 40 else None
                axes.plot(*np.transpose(means), color=colour, label=label, marker=marker, ms=3)
        axes.axvline(chosen_step, color=_GREY, linestyle=":", label="this checkpoint")
        axes.set_title(title, loc="left", fontsize=11)
        axes.set_xlabel("step", fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e2e8f0")
        axes.tick_params(labelsize=9)
        axes.locator_params(axis="x", nbins=4, integer=True)
        if len(curves) > 1:
            axes.legend(frameon=False, fontsize=9)
        yield _picture(title, figure)


def confusion_matrix(pairs: Pairs, order: list[str]) -> Picture:
    labels = [*order, GAP]
    counts = np.array([[pairs[said, heard] for heard in labels] for said in labels], dtype=float)
    inches = max(7.6, 0.17 * len(labels))
    figure = Figure(figsize=(inches, 0.91 * inches))
    axes = figure.add_axes((0.1, 0.11, 0.78, 0.88))
    shares = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 100))
    axes.set_xticks(range(len(labels)), [*order, "deleted"], rotation=90, fontsize=8)
    axes.set_yticks(range(len(labels)), [*order, "inserted"], fontsize=8)
    axes.set(xlabel="hypothesis", ylabel="reference")
    scale = figure.add_axes((0.9, 0.3, 0.02, 0.5))
    figure.colorbar(image, scale, label="% of the row", ticks=[0, 5, 25, 50, 100])
    return _picture("Confusion matrix of the scored phones", figure)


def spectrogram(samples: np.ndarray) -> str:
    frames = sliding_window_view(np.pad(samples, 64), 128)[::64] * np.hanning(128)
    decibels = 20 * np.log10(np.abs(np.fft.rfft(frames, 256)).T + 1e-9)
    file = io.BytesIO()
    imsave(file, decibels, vmin=decibels.max() - 65, cmap="Greys", origin="lower", format="jpeg")
    return _address(file, "jpeg")


def posteriorgram(posteriors: np.ndarray, inventory: Inventory) -> str:
    """A pixel for each scored phone and frame."""
    order, file = inventory.scored_symbols, io.BytesIO()
    folding = [[inventory.scored([p]) == [row] for p in inventory.phones] for row in order]
    imsave(file, np.array(folding) @ posteriors.T, vmin=0, vmax=1, cmap="Blues", format="png")
    return _address(file, "png")


def _picture(title: str, figure: Figure) -> Picture:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=1.5 * _CSS_PIXELS_PER_INCH)
    return Picture(title, _address(file, "png"), figure.get_figwidth() * _CSS_PIXELS_PER_INCH)


def _address(file: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
