"""Lay out one utterance along a time axis: its spectrogram, its phones and its posteriorgram.

A posteriorgram is an image of each phone's posterior over time. A tier is a row of phone labels.
All positions and widths are in CSS pixels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.data.corpora.utterance import Utterance
from speech.data.feature_cache import FeatureCache
from speech.evaluation.report.figures import draw_posteriorgram, draw_spectrogram
from speech.model.model import Model

_MIN_TIMELINE_WIDTH = 940  # A short utterance is stretched to fill the page.
_MIN_PIXELS_PER_SECOND = 300

# These two must agree with the font of `.timeline` in template.html.
_LETTER_WIDTH = 7
_LINE_HEIGHT = 12

_LABEL_PADDING = 3
_MIN_PIXELS_PER_PHONE = 2 * _LINE_HEIGHT  # On average, so that a tier has room for all its labels.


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
        spectrogram_url=draw_spectrogram(samples),
        tiers=labels_by_tier,
        posteriorgram_url=draw_posteriorgram(model.head.posteriors(log_probs), model.inventory),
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
