"""A folder of corrected TextGrids, as utterances with timed words and timed phones."""

import itertools
import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.data.corpora.checking import check_utterances
from speech.data.corpora.file_index import FileIndex
from speech.data.corpora.formats.folder import read_folder
from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError
from speech.evaluation.boundaries import find_label_files, read_timed_tiers, recording_name
from speech.model.model import Model
from speech.search.forced import START, Arc, force_align
from speech.search.graph import STRICT, Graph
from speech.text.intervals import Interval
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import SILENCE
from speech.text.tokens import Token

_SAME_TIME = 0.01  # seconds

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Correction:
    """Times count from the utterance's start. It has no phones if she gave only words."""

    utterance: Utterance
    words: list[Interval]

    def phones_in(self, word: Interval) -> list[str]:
        assert self.utterance.times is not None
        pairs = zip(self.utterance.phones, self.utterance.times.mean(1), strict=True)
        return [phone for phone, at in pairs if word.start <= at < word.end and phone != SILENCE]


def read_corrections(root: Path) -> list[Correction]:
    files, reading = (
        find_label_files(root),
        ReaderContext(root, DataSettings(), FileIndex(None, root)),
    )
    corrections = []
    for audio, own in itertools.groupby(
        check_utterances(read_folder(reading), reading), lambda u: u.audio
    ):
        tiers = read_timed_tiers(files.get(recording_name(root, audio), {}), "words")
        if not any(tiers.values()):
            reading.findings.problems.append(
                f"{audio}: has no TextGrid with a tier named words. Add one, or move it away."
            )
        for utterance in own:
            tier = tiers.get(utterance.speaker, tiers.get("", []))
            if words := _within(tier, utterance.start, utterance.samples / SAMPLE_RATE):
                corrections.append(Correction(utterance, words))
    if reading.findings.problems:
        raise CorpusError("\n".join(reading.findings.problems[:20]))
    if len(corrections) < 2:
        raise CorpusError(f"{root}: holds only one utterance, so none can be held out. Add more.")
    stale = {own.utterance for own in corrections if _tiers_disagree(own)}
    if stale:
        message = "In %d utterances, such as %s, words and phones do not line up. The words count."
        logger.warning(message, len(stale), min(utterance.place for utterance in stale))
    return [
        replace(own, utterance=replace(own.utterance, phones=(), times=None))
        if own.utterance in stale or own.utterance.times is None
        else own
        for own in corrections
    ]


def _within(tier: list[Interval], start: float, seconds: float) -> list[Interval]:
    own = (word for word in tier if 0 <= (word.start + word.end) / 2 - start < seconds)
    return [Interval(max(a - start, 0), min(b - start, seconds), label) for a, b, label in own]


def _tiers_disagree(correction: Correction) -> bool:
    """As when she has moved a word's edge, and left the model's phones where they were."""
    if (times := correction.utterance.times) is None:
        return False
    edges = np.ravel([word[:2] for word in correction.words])
    return bool(np.abs(np.subtract.outer(edges, times.ravel())).min(1).max() > _SAME_TIME)


def with_phones(correction: Correction, model: Model, lexicon: Lexicon) -> Correction:
    """The model places the phones of each word between the edges that she gave it."""
    utterance, inventory = correction.utterance, model.inventory
    scores = model.decoder.frame_scores(model.score(utterance.read()))
    centres = model.grid.centres(len(scores)) / SAMPLE_RATE
    starts: dict[float, str] = {0.0: SILENCE}
    for start, end, label in correction.words:
        graph, ends = Graph(inventory, STRICT), list[Arc]([(START, 0.0)])
        for word, found in lexicon.pronounce_for(label, inventory):
            ends = graph.add_token(Token(word, [[found]]), ends, 0)
        first, last = centres.searchsorted([start, end])
        durations, states = model.decoder.durations(), model.head.states
        if graph.units and (
            path := force_align(scores[first:last], graph.units, ends, durations, states)
        ):
            times = [start, *model.grid.starts(first + path.starts[1:]) / SAMPLE_RATE]
            phones = (inventory.phones[graph.units[unit].phone] for unit in path.units)
            starts = {at: own for at, own in starts.items() if at < start}
            starts |= {**dict(zip(times, phones, strict=True)), end: SILENCE}
    seconds = utterance.samples / SAMPLE_RATE
    starts.pop(seconds, None)
    edges = np.array([*itertools.pairwise([*starts, seconds])])
    return replace(
        correction, utterance=replace(utterance, phones=(*starts.values(),), times=edges)
    )
