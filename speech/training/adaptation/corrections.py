"""The user's corrected TextGrids: read them, complete their phones, and measure a model on them.

A TextGrid is Praat's label file, and a tier is one sequence of timed labels in it.

- `read_corrections` reads a folder of recordings and TextGrids as utterances with timed words and
  phones. Each TextGrid must have a `words` tier.
- Where it has no usable `phones` tier, `align_phones_to_words` finds the phones' times by forced
  alignment within each word.
- `measure_edge_error` says how far a model's word edges, the starts and ends of words, are from the
  user's.
"""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.data.corpora.checking import check_utterances
from speech.data.corpora.formats.folder import read_folder
from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import Utterance
from speech.decoding.forced import START, Arc, force_align
from speech.decoding.graph import STRICT_COSTS, Graph
from speech.errors import CorpusError, require
from speech.evaluation.boundaries import (
    find_label_files,
    get_recording_name,
    measure_boundary_errors,
    read_timed_tiers,
)
from speech.inference.alignment.aligner import Aligner
from speech.inference.windows import Windows
from speech.model.model import Model
from speech.text.front_end import Token, Tokenizer
from speech.text.inventory import OutputSymbols
from speech.text.label_files import Interval
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import SILENCE
from speech.training.flat_start.hmm_gmm import replace_extra_classes

_BOUNDARY_TOLERANCE_SECONDS = 0.01  # A word boundary this close to a phone boundary matches it.
_ACCURATE_EDGE_MS = 20  # The limit for `EdgeError.within_20ms`.
_MAX_PROBLEMS_SHOWN = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Correction:
    """An utterance that the user has labelled. All times are in seconds from its start.

    Attributes:
        utterance: Its `phones` are the user's, and its `times` are their (phones, 2) starts and
            ends. If the user gave no usable phones, `phones` is empty and `times` is None.
        words: The user's words, with their times.
    """

    utterance: Utterance
    words: list[Interval]

    def list_phones_in(self, word: Interval) -> list[str]:
        """Return the phones, except silence, whose midpoints lie within the word."""
        assert self.utterance.times is not None
        midpoints = self.utterance.times.mean(axis=1)
        return [
            phone
            for phone, midpoint in zip(self.utterance.phones, midpoints, strict=True)
            if word.start <= midpoint < word.end and phone != SILENCE
        ]


def read_corrections(root: Path) -> list[Correction]:
    """Return the corrected utterances in a folder. There must be at least two.

    An utterance's phones are discarded if they have no times, or do not match its word boundaries.
    """
    corrections = _read_utterances_with_words(root)
    if len(corrections) < 2:
        raise CorpusError(
            f"{root}: holds fewer than two utterances, so none can be held out. Add more."
        )

    usable_corrections = []
    mismatched_locations = []
    for correction in corrections:
        phone_times = correction.utterance.times
        if phone_times is None:
            usable_corrections.append(_remove_phones(correction))
        elif _do_tiers_line_up(correction.words, phone_times):
            usable_corrections.append(correction)
        else:
            usable_corrections.append(_remove_phones(correction))
            mismatched_locations.append(correction.utterance.place)
    if mismatched_locations:
        logger.warning(
            "In %d utterances, such as %s, words and phones do not line up. "
            "Only their words are used.",
            len(mismatched_locations),
            min(mismatched_locations),
        )
    return usable_corrections


def _read_utterances_with_words(root: Path) -> list[Correction]:
    """Read the folder as a corpus, and add to each utterance the words of its speaker's tier."""
    label_files = find_label_files(root)
    context = ReaderContext(root)
    all_utterances = check_utterances(read_folder(context), context)
    problems = context.findings.problems

    corrections = []
    for audio, utterances in itertools.groupby(all_utterances, lambda utterance: utterance.audio):
        recording_files = label_files.get(get_recording_name(root, audio), {})
        words_by_speaker = read_timed_tiers(recording_files, "words")
        if not any(words_by_speaker.values()):
            problems.append(
                f"{audio}: has no TextGrid with a tier named words. Add one, or move it away."
            )
        unattributed_words = words_by_speaker.get("", [])  # from a tier that names no speaker
        for utterance in utterances:
            speaker_words = words_by_speaker.get(utterance.speaker, unattributed_words)
            words = _crop_words(speaker_words, utterance)
            if words:
                corrections.append(Correction(utterance, words))
    if problems:
        raise CorpusError("\n".join(problems[:_MAX_PROBLEMS_SHOWN]))
    return corrections


def _crop_words(recording_words: Sequence[Interval], utterance: Utterance) -> list[Interval]:
    """Return the words whose midpoints lie in the utterance, with times from its start."""
    duration = utterance.sample_count / SAMPLE_RATE
    words = []
    for word in recording_words:
        midpoint = (word.start + word.end) / 2 - utterance.start
        if 0 <= midpoint < duration:
            start = max(word.start - utterance.start, 0)
            end = min(word.end - utterance.start, duration)
            words.append(Interval(start, end, word.label))
    return words


def _do_tiers_line_up(words: Sequence[Interval], phone_times: np.ndarray) -> bool:
    """Return whether every word boundary is also a boundary in the (phones, 2) `phone_times`.

    The tiers disagree if the user moved a word boundary, but not the phone boundary with it.
    """
    word_boundaries = np.ravel([(word.start, word.end) for word in words])
    distances = np.abs(np.subtract.outer(word_boundaries, phone_times.ravel()))
    distances_to_nearest = distances.min(axis=1)
    return bool(distances_to_nearest.max() <= _BOUNDARY_TOLERANCE_SECONDS)


def _remove_phones(correction: Correction) -> Correction:
    """Return a copy of the correction that has only its words."""
    return replace(correction, utterance=replace(correction.utterance, phones=(), times=None))


def align_phones_to_words(correction: Correction, model: Model, lexicon: Lexicon) -> Correction:
    """Return the correction with phones that the model has aligned within each word's times.

    Silence fills the time between words, and also any word that cannot be aligned.
    """
    utterance = correction.utterance
    log_probs = model.compute_log_probs(utterance.read())
    frame_scores = model.decoder.frame_scores(log_probs)  # (frames, phones * states)

    # Each phone lasts until the next one starts. The starts are in seconds, in ascending order.
    phone_by_start = {0.0: SILENCE}
    tokenizer = Tokenizer(lexicon, model.inventory)
    for word in correction.words:
        tokens = tokenizer.list_spoken_tokens(word.label)
        word_phone_by_start = _align_word(word, tokens, frame_scores, model)
        if word_phone_by_start:
            # The word replaces the silence after the previous word, if there is no gap between.
            phone_by_start = {
                start: phone for start, phone in phone_by_start.items() if start < word.start
            }
            phone_by_start.update(word_phone_by_start)
            phone_by_start[word.end] = SILENCE
    duration = utterance.sample_count / SAMPLE_RATE
    phone_by_start.pop(duration, None)  # A silence that starts at the very end has no length.

    phones = tuple(phone_by_start.values())
    times = np.array(list(itertools.pairwise([*phone_by_start, duration])))
    return replace(correction, utterance=replace(utterance, phones=phones, times=times))


def _align_word(
    word: Interval, tokens: Sequence[Token], frame_scores: np.ndarray, model: Model
) -> dict[float, str]:
    """Force-align the tokens of a word's label to its frames, and return {start in seconds: phone}.

    `frame_scores` is (frames, classes), for the whole utterance. The result is empty if the word
    has no pronunciation, or has too few frames for its phones.
    """
    # Build a graph of the word's readings. Its nodes, called units, are phones. `final_arcs`
    # holds a (unit, cost) pair for each unit at which the graph so far may end.
    graph = Graph(model.inventory, STRICT_COSTS)
    final_arcs: list[Arc] = [(START, 0.0)]
    for token_index, token in enumerate(tokens):
        final_arcs = graph.add_token(token, final_arcs, token_index)
    units = replace_extra_classes(graph.units, model.inventory)
    if not units:
        return {}

    frame_centres = model.grid.centres(len(frame_scores)) / SAMPLE_RATE
    first_frame, end_frame = frame_centres.searchsorted([word.start, word.end])
    word_scores = frame_scores[first_frame:end_frame]
    min_durations = model.decoder.durations()
    path = force_align(word_scores, units, final_arcs, min_durations, model.head.states)
    if path is None:
        return {}

    # The first phone starts exactly where the user put the word's start, and not at a frame.
    later_starts = model.grid.starts(first_frame + path.starts[1:]) / SAMPLE_RATE
    phones = [model.inventory.phones[units[unit].phone] for unit in path.units]
    return dict(zip([word.start, *later_starts], phones, strict=True))


class EdgeError(NamedTuple):
    """The error of a model's word edges. It is a tuple, so `<` compares `mean_root` first.

    Attributes:
        mean_root: The mean square root of the absolute errors in milliseconds. Adaptation picks
            the model with the lowest, because a few large errors would dominate the plain mean.
        mean_ms: The mean absolute error in milliseconds.
        within_20ms: The percentage of edges whose error is at most 20 ms.
    """

    mean_root: float
    mean_ms: float
    within_20ms: float

    def __str__(self) -> str:
        return f"mean error {self.mean_ms:.1f} ms, {self.within_20ms:.1f}% within 20 ms"


def measure_edge_error(
    model: Model, corrections: Sequence[Correction], lexicon: Lexicon
) -> EdgeError:
    """Align each correction's words as `speech align` does, and compare with the user's times."""
    errors_seconds = []
    for correction in corrections:
        aligned_words = _align_words(model, correction, lexicon)
        errors_seconds += measure_boundary_errors(correction.words, aligned_words, "words")
    require(
        len(errors_seconds) > 0,
        f"{corrections[0].utterance.audio}: none of its words could be aligned.",
    )
    # Without rounding, an error of exactly 20 ms could come out slightly above the tolerance.
    errors_ms = np.round(1000 * np.array(errors_seconds), 3)
    return EdgeError(
        mean_root=float(np.sqrt(errors_ms).mean()),
        mean_ms=float(errors_ms.mean()),
        within_20ms=float(np.where(errors_ms <= _ACCURATE_EDGE_MS, 100, 0).mean()),
    )


def _align_words(model: Model, correction: Correction, lexicon: Lexicon) -> list[Interval]:
    """Return the correction's words with the times that the model gives them."""
    recording = Recording(correction.utterance.read(), SAMPLE_RATE)
    transcript = " ".join(word.label for word in correction.words)
    model_outputs = Windows(model, recording)  # Runs the model on the recording, in windows.
    aligner = Aligner(model_outputs)
    phone_symbols = OutputSymbols(model.inventory)  # The aligned phones are not used here.
    alignment = aligner.align_words(transcript, lexicon, phone_symbols)
    return [Interval(word.start, word.end, word.text) for word in alignment.words]
