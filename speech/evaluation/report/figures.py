"""The report's figures. They use no pyplot, so no global state and no display."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view

from speech.audio import SAMPLE_RATE
from speech.evaluation.scoring import GAP
from speech.text.inventory import Inventory

Pairs = Counter[tuple[str, str]]

_BLUE, _ORANGE, _GREEN, _GREY = "#2b6cb0", "#dd6b20", "#2f855a", "#718096"


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e2e8f0")
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=9)


def learning_curves(metrics: Sequence[dict[str, Any]], chosen_step: int) -> Figure:
    figure = Figure(figsize=(11, 2.9), layout="constrained")
    panels = {
        "Loss": {"loss": ("train", _BLUE), "dev/loss": ("dev", _ORANGE)},
        "Dev PER (%)": {"dev/per": ("dev", _ORANGE)},
        "Learning rate": {"lr": ("train", _BLUE)},
    }
    for axes, (title, curves) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for key, (label, colour) in curves.items():
            points = np.array([(m["step"], m[key]) for m in metrics if m.get(key) is not None])
            if len(points):
                means = [part.mean(0) for part in np.array_split(points, min(len(points), 150))]
                marker = "o" if len(means) < 40 else None
                axes.plot(*np.transpose(means), color=colour, label=label, marker=marker, ms=3)
        axes.axvline(chosen_step, color=_GREY, linestyle=":", label="this checkpoint")
        axes.set_title(title, loc="left", fontsize=11)
        axes.set_xlabel("step", fontsize=9)
        _tidy(axes)
    figure.axes[0].legend(frameon=False, fontsize=9)
    return figure


def confusion_matrix(pairs: Pairs, order: list[str]) -> Figure:
    labels = [*order, GAP]
    counts = np.array([[pairs[said, heard] for heard in labels] for said in labels], dtype=float)
    figure = Figure(figsize=(7.6, 6.9))
    axes = figure.add_axes((0.1, 0.11, 0.78, 0.88))
    shares = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 100))
    axes.set_xticks(range(len(labels)), [*order, "deleted"], rotation=90, fontsize=8)
    axes.set_yticks(range(len(labels)), [*order, "inserted"], fontsize=8)
    axes.set(xlabel="hypothesis", ylabel="reference")
    scale = figure.add_axes((0.9, 0.3, 0.02, 0.5))
    figure.colorbar(image, scale, label="% of the row", ticks=[0, 5, 25, 50, 100])
    return figure


def errors_by_phone(pairs: Pairs, order: list[str]) -> Figure:
    kinds = {
        "substituted": [sum(pairs[p, other] for other in order if other != p) for p in order],
        "deleted": [pairs[phone, GAP] for phone in order],
        "inserted": [pairs[GAP, phone] for phone in order],
    }
    figure = Figure(figsize=(11, 2.6))
    axes, base = figure.add_axes((0.06, 0.12, 0.93, 0.8)), np.zeros(len(order))
    for (label, counts), colour in zip(kinds.items(), (_BLUE, _ORANGE, _GREEN), strict=True):
        axes.bar(order, counts, bottom=base, color=colour, label=label)
        base += counts
    axes.set(ylabel="errors", xlim=(-0.7, len(order) - 0.3))
    axes.legend(frameon=False, ncols=3, fontsize=9, loc="upper center", bbox_to_anchor=(0.5, 1.1))
    _tidy(axes)
    return figure


def utterance(
    samples: np.ndarray,
    posteriors: np.ndarray,
    inventory: Inventory,
    tiers: dict[str, list[tuple[str, float]]],
) -> Figure:
    """A spectrogram, tiers of (label, start in seconds), and the scored phones' posteriors."""
    seconds = len(samples) / SAMPLE_RATE
    figure = Figure(figsize=(11, 6))
    margins = {"left": 0.075, "right": 0.99, "top": 0.99, "bottom": 0.075, "hspace": 0.05}
    heights = [4, *[0.9] * len(tiers), 9]
    top, *rows, bottom = figure.subplots(len(heights), height_ratios=heights, gridspec_kw=margins)

    frames = sliding_window_view(np.pad(samples, 64), 128)[::32] * np.hanning(128)
    decibels = 20 * np.log10(np.abs(np.fft.rfft(frames, 256)).T + 1e-9)
    style = {"aspect": "auto", "extent": (0, seconds, 0, 8), "origin": "lower"}
    top.imshow(decibels, cmap="Greys", vmin=decibels.max() - 65, **style)
    top.set(ylabel="kHz", xticks=[], yticks=[2, 4, 6])

    for axes, (name, segments) in zip(rows, tiers.items(), strict=True):
        edges = [*(start for _, start in segments), seconds]
        axes.vlines(edges, 0, 1, color="#cbd5e0", linewidth=0.8)
        for (label, start), end in zip(segments, edges[1:], strict=True):
            turn = 90 if (end - start) / seconds < 0.0065 * len(label) else 0
            axes.text(
                (start + end) / 2, 0.5, label, ha="center", va="center", size=7.5, rotation=turn
            )
        axes.set(xlim=(0, seconds), ylim=(0, 1), xticks=[])
        axes.set_yticks([0.5], [name], fontsize=8)

    order = inventory.scored_symbols
    folding = np.array(
        [[inventory.scored([p]) == [row] for p in inventory.phones] for row in order]
    )
    style = {"aspect": "auto", "extent": (0, seconds, len(order) - 0.5, -0.5)}
    bottom.imshow(
        folding @ posteriors.T, cmap="Blues", vmin=0, vmax=1, interpolation="nearest", **style
    )
    bottom.set_yticks(range(len(order)), order, fontsize=6)
    bottom.set(xlabel="seconds", ylabel="posterior")
    return figure
