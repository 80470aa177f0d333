"""Draw the figures of report.html: learning curves, the confusion matrix, and example utterances.

Each image is returned as a data URL, which the page can embed. Nothing here uses pyplot, so drawing
needs no display and changes no global state.

An example is a timeline: an utterance's spectrogram, tiers and posteriorgram along one time axis.
A tier is a row of phone labels, and a posteriorgram is an image of each phone's posterior over
time. All positions and widths in a timeline are in CSS pixels.
"""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import imsave
from numpy.lib.stride_tricks import sliding_window_view

from speech.audio import SAMPLE_RATE
from speech.data.corpora.utterance import Utterance
from speech.data.feature_cache import FeatureCache
from speech.evaluation.scoring import GAP
from speech.model.model import Model
from speech.text.inventory import Inventory

# How often each (reference phone, hypothesis phone) pair occurs in the alignments.
PairCounts = Counter[tuple[str, str]]

_BLUE = "#2b6cb0"
_ORANGE = "#dd6b20"
_GREY = "#718096"
_LIGHT_GREY = "#e2e8f0"

_CSS_PIXELS_PER_INCH = 96
_IMAGE_PIXELS_PER_CSS_PIXEL = 1.5  # Above 1, so that figures stay sharp on high-resolution screens.

_LEARNING_CURVE_INCHES = (3.5, 2.8)  # Width and height.
_MAX_CURVE_POINTS = 150  # A longer curve is averaged down to this many points.
_MIN_POINTS_WITHOUT_MARKERS = 40  # A shorter curve has a dot at each point.

_MIN_MATRIX_WIDTH_INCHES = 7.6
_MATRIX_INCHES_PER_PHONE = 0.17
_MATRIX_HEIGHT_TO_WIDTH = 0.91
# Left, bottom, width and height, as fractions of the figure.
_MATRIX_BOX = (0.1, 0.11, 0.78, 0.88)
_COLOUR_BAR_BOX = (0.9, 0.3, 0.02, 0.5)

_MIN_TIMELINE_WIDTH = 940  # A short utterance is stretched to fill the page.
_MIN_PIXELS_PER_SECOND = 300

# These two must agree with the font of `.timeline` in report_template.html.
_LETTER_WIDTH = 7
_LINE_HEIGHT = 12

_LABEL_PADDING = 3
_MIN_PIXELS_PER_PHONE = 2 * _LINE_HEIGHT  # On average, so that a tier has room for all its labels.

# A wideband spectrogram, which shows formants: at 16 kHz, a window of 8 ms every 4 ms.
_WINDOW_SAMPLES = 128
_HOP_SAMPLES = 64
_FFT_SIZE = 256
_MAGNITUDE_FLOOR = 1e-9  # It keeps the logarithm finite where all samples are 0.
_DYNAMIC_RANGE_DB = 65  # Anything further below the loudest point is white.


class Picture(NamedTuple):
    """A figure with text in it, ready for an <img> element."""

    title: str
    data_url: str
    width: float  # In CSS pixels. At this width, its text has the intended size.


# ---- Learning curves and the confusion matrix ----


class _Curve(NamedTuple):
    metric: str  # Its key in metrics.jsonl.
    label: str
    colour: str


_CURVES_BY_TITLE = {
    "Loss": [_Curve("loss", "train", _BLUE), _Curve("dev/loss", "dev", _ORANGE)],
    "Dev PER (%)": [_Curve("dev/per", "dev", _ORANGE)],
    "Learning rate": [_Curve("lr", "train", _BLUE)],
}


def draw_learning_curves(metrics: Sequence[dict[str, Any]], checkpoint_step: int) -> list[Picture]:
    """Plot the loss, the dev PER and the learning rate against the step, and mark the checkpoint.

    `metrics` has a dict for each line of metrics.jsonl. Each plot is a separate picture, so that a
    narrow screen can stack them.
    """
    pictures = []
    for title, curves in _CURVES_BY_TITLE.items():
        figure = Figure(figsize=_LEARNING_CURVE_INCHES, layout="constrained")
        axes = figure.subplots()
        for curve in curves:
            _plot_curve(axes, curve, metrics)
        axes.axvline(checkpoint_step, color=_GREY, linestyle=":", label="this checkpoint")

        axes.set_title(title, loc="left", fontsize=11)
        axes.set_xlabel("step", fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color=_LIGHT_GREY)
        axes.tick_params(labelsize=9)
        axes.locator_params(axis="x", nbins=4, integer=True)
        if len(curves) > 1:
            axes.legend(frameon=False, fontsize=9)
        pictures.append(_render_figure(figure, title))
    return pictures


def _plot_curve(axes: Axes, curve: _Curve, metrics: Sequence[dict[str, Any]]) -> None:
    """Plot one metric, if the run recorded it. A long curve is smoothed by averaging neighbours."""
    records = [record for record in metrics if record.get(curve.metric) is not None]
    if not records:
        return
    points = np.array([(record["step"], record[curve.metric]) for record in records])
    chunks = np.array_split(points, min(len(points), _MAX_CURVE_POINTS))
    steps, values = np.transpose([chunk.mean(axis=0) for chunk in chunks])
    marker = "o" if len(steps) < _MIN_POINTS_WITHOUT_MARKERS else None
    axes.plot(steps, values, color=curve.colour, label=curve.label, marker=marker, markersize=3)


def draw_confusion_matrix(pair_counts: PairCounts, phones: Sequence[str]) -> Picture:
    """Draw the confusion matrix, with a row for each reference phone, in percent of that row.

    An extra column holds the deletions, and an extra row the insertions.
    """
    labels = [*phones, GAP]
    counts = np.zeros((len(labels), len(labels)))
    for row, reference_phone in enumerate(labels):
        for column, hypothesis_phone in enumerate(labels):
            counts[row, column] = pair_counts[reference_phone, hypothesis_phone]
    row_percentages = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    width_inches = max(_MIN_MATRIX_WIDTH_INCHES, _MATRIX_INCHES_PER_PHONE * len(labels))
    figure = Figure(figsize=(width_inches, _MATRIX_HEIGHT_TO_WIDTH * width_inches))
    axes = figure.add_axes(_MATRIX_BOX)
    # A square-root colour scale keeps rare confusions visible beside the diagonal.
    colour_scale = PowerNorm(gamma=0.5, vmin=0, vmax=100)
    image = axes.imshow(row_percentages, cmap="Blues", norm=colour_scale)
    axes.set_xticks(range(len(labels)), [*phones, "deleted"], rotation=90, fontsize=8)
    axes.set_yticks(range(len(labels)), [*phones, "inserted"], fontsize=8)
    axes.set(xlabel="hypothesis", ylabel="reference")
    colour_bar_axes = figure.add_axes(_COLOUR_BAR_BOX)
    figure.colorbar(image, colour_bar_axes, label="% of the row", ticks=[0, 5, 25, 50, 100])
    return _render_figure(figure, "Confusion matrix of the scored phones")


def _render_figure(figure: Figure, title: str) -> Picture:
    """Render a matplotlib figure as a PNG picture."""
    image_file = io.BytesIO()
    figure.savefig(image_file, format="png", dpi=_IMAGE_PIXELS_PER_CSS_PIXEL * _CSS_PIXELS_PER_INCH)
    width = figure.get_figwidth() * _CSS_PIXELS_PER_INCH
    return Picture(title, _to_data_url(image_file, "png"), width)


# ---- The timeline of one utterance ----


class PhoneLabel(NamedTuple):
    """One phone in a tier."""

    text: str
    segment_start: float  # Where the line at the start of the phone is drawn.
    left_margin: float  # The space between the previous label and this one.
    width: float
    is_rotated: bool  # Whether the text runs upwards, because the phone is too short for it.


class Timeline(NamedTuple):
    """What the page needs to show one utterance. The images are stretched to `width`."""

    seconds: float
    width: float
    spectrogram_url: str
    tiers: dict[str, list[PhoneLabel]]  # "reference", if the labels have times, and "hypothesis".
    posteriorgram_url: str


class _TimedPhones(NamedTuple):
    phones: Sequence[str]
    start_samples: np.ndarray


def build_timeline(utterance: Utterance, model: Model, cache: FeatureCache) -> Timeline:
    """Decode an utterance into phones and times, and lay them out under the reference."""
    samples = utterance.read()
    log_probs = model.log_probs([cache.get(utterance)])[0]
    phone_classes, start_frames = model.decoder.decode(log_probs)
    hypothesis = [model.inventory.phones[phone_class] for phone_class in phone_classes]

    tiers = {}
    if utterance.times is not None:
        tiers["reference"] = _TimedPhones(utterance.phones, utterance.starts)
    tiers["hypothesis"] = _TimedPhones(hypothesis, model.grid.starts(start_frames))

    seconds = len(samples) / SAMPLE_RATE
    phone_count = max(len(tier.phones) for tier in tiers.values())
    width = max(
        _MIN_TIMELINE_WIDTH, _MIN_PIXELS_PER_SECOND * seconds, _MIN_PIXELS_PER_PHONE * phone_count
    )
    labels_by_tier = {}
    for name, tier in tiers.items():
        edge_fractions = np.append(tier.start_samples / len(samples), 1)
        segment_edges = edge_fractions * width
        labels_by_tier[name] = _place_labels(tier.phones, segment_edges)

    return Timeline(
        seconds=seconds,
        width=width,
        spectrogram_url=_draw_spectrogram(samples),
        tiers=labels_by_tier,
        posteriorgram_url=_draw_posteriorgram(model.head.posteriors(log_probs), model.inventory),
    )


def _place_labels(phones: Sequence[str], segment_edges: np.ndarray) -> list[PhoneLabel]:
    """Centre each label in its phone's segment, and then move apart the labels that overlap.

    `segment_edges` has shape (phones + 1,): the start of each segment, and the end of the last.
    """
    text_widths = np.array([_LETTER_WIDTH * len(phone) + _LABEL_PADDING for phone in phones])
    # A label is rotated if it is wider than its segment, and rotating makes it narrower.
    is_rotated = text_widths > np.maximum(np.diff(segment_edges), _LINE_HEIGHT)
    label_widths = np.where(is_rotated, _LINE_HEIGHT, text_widths)

    # Describe a label's position by the total empty space to its left. Two neighbouring labels
    # overlap if and only if this total decreases from the first to the second.
    centred_right_edges = (segment_edges[:-1] + segment_edges[1:] + label_widths) / 2
    space_if_centred = centred_right_edges - label_widths.cumsum()

    # Overlaps can be removed by pushing labels only to the right, or only to the left. The mean of
    # the two has no overlaps either, and spreads crowded labels to both sides.
    space_if_pushed_right = np.maximum.accumulate(space_if_centred)
    space_if_pushed_left = np.minimum.accumulate(space_if_centred[::-1])[::-1]
    space_to_left = (space_if_pushed_right + space_if_pushed_left) / 2

    # Keep the first and the last labels inside the timeline.
    available_space = segment_edges[-1] - label_widths.sum()
    left_margins = np.diff(space_to_left.clip(0, available_space), prepend=0)
    return [
        PhoneLabel(phone, segment_edges[i], left_margins[i], label_widths[i], is_rotated[i])
        for i, phone in enumerate(phones)
    ]


def _draw_spectrogram(samples: np.ndarray) -> str:
    """Return the data URL of a spectrogram of 16 kHz audio. It has no axes and no margins."""
    padded = np.pad(samples, _WINDOW_SAMPLES // 2)
    frames = sliding_window_view(padded, _WINDOW_SAMPLES)[::_HOP_SAMPLES]
    spectra = np.fft.rfft(frames * np.hanning(_WINDOW_SAMPLES), _FFT_SIZE)
    decibels = 20 * np.log10(np.abs(spectra).T + _MAGNITUDE_FLOOR)  # (frequencies, frames)
    white_level_db = decibels.max() - _DYNAMIC_RANGE_DB
    image_file = io.BytesIO()
    imsave(image_file, decibels, vmin=white_level_db, cmap="Greys", origin="lower", format="jpeg")
    return _to_data_url(image_file, "jpeg")


def _draw_posteriorgram(posteriors: np.ndarray, inventory: Inventory) -> str:
    """Return the data URL of an image of the (frames, phones) posteriors.

    It has a column of pixels for each frame, and a row for each phone of the scoring phone set. The
    posteriors of phones that are scored as the same phone are added up.
    """
    scored_phones = inventory.scored_symbols
    # Entry [i, j] says whether the model's phone j is scored as phone i.
    fold_matrix = np.zeros((len(scored_phones), len(inventory.phones)), dtype=bool)
    for phone_class, phone in enumerate(inventory.phones):
        for scored_phone in inventory.scored([phone]):  # There is none if scoring deletes it.
            fold_matrix[scored_phones.index(scored_phone), phone_class] = True
    image_file = io.BytesIO()
    imsave(image_file, fold_matrix @ posteriors.T, vmin=0, vmax=1, cmap="Blues", format="png")
    return _to_data_url(image_file, "png")


def _to_data_url(image_file: io.BytesIO, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(image_file.getvalue()).decode()}"
