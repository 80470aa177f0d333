"""One utterance along its time axis. Places and widths are in CSS pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.data.corpora.utterance import Utterance
from speech.data.feature_cache import FeatureCache
from speech.evaluation.report import figures
from speech.model.model import Model

_MIN_WIDTH, _PIXELS_PER_SECOND = 940, 300
_LETTER_WIDTH, _LINE_HEIGHT = 7, 12  # of the template's tiers


class Label(NamedTuple):
    text: str
    edge: float  # where its segment starts
    margin: float  # from the label before it
    width: float
    is_turned: bool


class Timeline(NamedTuple):
    seconds: float
    width: float
    spectrogram: str
    tiers: dict[str, list[Label]]
    posteriorgram: str


def timeline(utterance: Utterance, model: Model, cache: FeatureCache) -> Timeline:
    samples, inventory = utterance.read(), model.inventory
    (log_probs,) = model.log_probs([cache.get(utterance)])
    phones, frames = model.decoder.decode(log_probs)
    tiers = {"hypothesis": ([inventory.phones[p] for p in phones], model.grid.starts(frames))}
    if utterance.times is not None:
        tiers = {"reference": (list(utterance.phones), utterance.starts), **tiers}
    seconds, most = len(samples) / SAMPLE_RATE, max(len(texts) for texts, _ in tiers.values())
    width = max(_MIN_WIDTH, _PIXELS_PER_SECOND * seconds, 2 * _LINE_HEIGHT * most)
    labels = {
        name: _labels(texts, np.append(starts / len(samples), 1) * width)
        for name, (texts, starts) in tiers.items()
    }
    posteriorgram = figures.posteriorgram(model.head.posteriors(log_probs), inventory)
    return Timeline(seconds, width, figures.spectrogram(samples), labels, posteriorgram)


def _labels(texts: Sequence[str], edges: np.ndarray) -> list[Label]:
    """Each in the middle of its segment, unless its neighbours need the room."""
    upright = np.array([_LETTER_WIDTH * len(text) + 3 for text in texts])
    is_turned = upright > np.maximum(np.diff(edges), _LINE_HEIGHT)
    widths = np.where(is_turned, _LINE_HEIGHT, upright)
    # Labels stay apart as long as the blank space before each never falls.
    blank = (edges[:-1] + edges[1:] + widths) / 2 - widths.cumsum()
    pushed_right = np.maximum.accumulate(blank)
    pushed_left = np.minimum.accumulate(blank[::-1])[::-1]
    blank = ((pushed_right + pushed_left) / 2).clip(0, edges[-1] - widths.sum())
    return list(map(Label, texts, edges, np.diff(blank, prepend=0), widths, is_turned))
