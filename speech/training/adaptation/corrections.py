"""The user's corrected TextGrids: read them, and complete their phones.

A TextGrid is Praat's label file, and a tier is one sequence of timed labels in it.

- `read_corrections` reads a folder of recordings and TextGrids as utterances with timed words and
  phones. Each TextGrid must have a `words` tier.
- Where it has no usable `phones` tier, `align_phones_to_words` finds the phones' times by forced
  alignment within each word.
"""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.data.corpora.checking import check_utterances
from speech.data.corpora.formats.folder import read_folder
from speech.data.corpora.formats.time_aligned import MAX_OVERLAP_SECONDS
from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import Utterance
from speech.decoding.costs import STRICT_COSTS
from speech.decoding.forced import START, Arc, BestPath, force_align
from speech.decoding.graph import Graph
from speech.errors import AlignmentError, CorpusError, format_count, format_list
from speech.evaluation.boundaries import LABEL_SUFFIXES, LabelFiles, read_timed_tiers
from speech.model.model import Model
from speech.text.front_end import Tokenizer
from speech.text.label_files import Interval
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import SILENCE
from speech.text.textgrid import Tiers
from speech.text.transcripts import find_recording_files
from speech.training.flat_start.hmm_gmm import replace_extra_classes

_BOUNDARY_TOLERANCE_SECONDS = 0.01  # A word boundary this close to a phone boundary matches it.
_MAX_PROBLEMS_SHOWN = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Correction:
    """An utterance that the user has labelled.

    The times of its words and phones are in seconds from the utterance's start.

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


def group_by_audio(corrections: Iterable[Correction]) -> dict[Path, list[Correction]]:
    """Return the corrections of each recording."""
    corrections_by_audio = defaultdict(list)
    for correction in corrections:
        corrections_by_audio[correction.utterance.audio].append(correction)
    return corrections_by_audio


def read_corrections(root: Path) -> tuple[list[Correction], dict[Path, str]]:
    """Return the corrected utterances in a folder, and the recordings left out with the reasons.

    A recording is left out if it ends before its labels do. An utterance's phones are discarded if
    they have no times, or do not match its word boundaries.
    """
    corrections, left_out = _read_utterances_with_words(root)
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
            "In %s, such as %s, words and phones do not line up. Only the words are used there.",
            format_count(len(mismatched_locations), "utterance"),
            min(mismatched_locations),
        )
    return usable_corrections, left_out


def _read_utterances_with_words(root: Path) -> tuple[list[Correction], dict[Path, str]]:
    """Read the folder as a corpus, and add to each utterance the words of its speaker's tier."""
    if not root.is_dir():
        raise CorpusError(f"{root}: no such folder. Check the path.")
    context = ReaderContext(root)
    left_out = {}

    def is_long_enough(audio: Path) -> bool:
        """Return whether a recording lasts to the end of its labels. Leave it out if not."""
        audio_seconds = context.index.read_audio_header(audio).seconds
        label_seconds = _find_end_of_labels(_find_label_files(audio))
        if label_seconds > audio_seconds + MAX_OVERLAP_SECONDS:
            left_out[audio] = (
                f"it lasts {audio_seconds:.2f} s, but its labels go on to {label_seconds:.2f} s"
            )
        return audio not in left_out

    all_utterances = check_utterances(read_folder(context, is_long_enough), context)
    problems = context.findings.problems

    corrections = []
    for audio, utterances in itertools.groupby(all_utterances, lambda utterance: utterance.audio):
        label_files = _find_label_files(audio)
        words_by_speaker = read_timed_tiers(label_files, "words")
        problems += _describe_missing_tiers(audio, words_by_speaker, label_files)
        unattributed_words = words_by_speaker.get("", [])  # from a tier that names no speaker
        for utterance in utterances:
            speaker_words = words_by_speaker.get(utterance.speaker, unattributed_words)
            words = _crop_words(speaker_words, utterance)
            if words:
                corrections.append(Correction(utterance, words))
    if problems:
        raise CorpusError("\n".join(problems[:_MAX_PROBLEMS_SHOWN]))
    return corrections, left_out


def _find_label_files(audio: Path) -> LabelFiles:
    return {path.suffix.lower(): path for path in find_recording_files(audio, LABEL_SUFFIXES)}


def _describe_missing_tiers(audio: Path, words_by_speaker: Tiers, files: LabelFiles) -> list[str]:
    """Return at most one problem, if a recording lacks words, or only some speakers have phones."""
    speakers_with_words = {speaker for speaker, words in words_by_speaker.items() if words}
    if not speakers_with_words:
        return [f"{audio}: has no TextGrid with a tier named words. Add one, or move it away."]

    # The corpus is read from the phones if there are any, so other speech would count as silence.
    phones_by_speaker = read_timed_tiers(_keep_textgrid(files), "phones")
    speakers_with_phones = {speaker for speaker, phones in phones_by_speaker.items() if phones}
    if speakers_with_phones and speakers_with_phones < speakers_with_words:
        names = format_list(sorted(speakers_with_words - speakers_with_phones))
        return [
            f"{audio}: its TextGrid has phones for some speakers, but not for {names}. "
            "Add their phones, or remove all tiers of phones."
        ]
    return []


def _keep_textgrid(files: LabelFiles) -> LabelFiles:
    return {suffix: path for suffix, path in files.items() if suffix == ".textgrid"}


def _find_end_of_labels(files: LabelFiles) -> float:
    """Return the time in seconds at which the last word or phone of a recording's TextGrid ends."""
    tiers: list[list[Interval]] = []
    for kind in ("words", "phones"):
        tiers += read_timed_tiers(_keep_textgrid(files), kind).values()
    return max((interval.end for tier in tiers for interval in tier), default=0.0)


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


def check_words_can_be_read(corrections: Iterable[Correction], lexicon: Lexicon) -> None:
    """Raise CorpusError, which names the recordings, if the lexicon's language refuses a word."""
    tokenizer = Tokenizer(lexicon)
    problems = []
    for correction in corrections:
        try:
            for word in correction.words:
                tokenizer.list_spoken_tokens(word.label)
        except AlignmentError as error:
            problems.append(f"{correction.utterance.place}: {error}")
    if problems:
        raise CorpusError("\n".join(problems[:_MAX_PROBLEMS_SHOWN]))


def keep_learnable(
    corrections: Iterable[Correction], model: Model, lexicon: Lexicon
) -> list[Correction]:
    """Return the corrections that have phones, or whose phones the model can align. Name the rest.

    The model cannot align a word if it lacks one of the word's phones, as in another language.
    """
    tokenizer = Tokenizer(lexicon, model.inventory)
    learnable = []
    other_places = []
    for correction in corrections:
        try:
            if not correction.utterance.phones:
                for word in correction.words:
                    tokenizer.list_spoken_tokens(word.label)
            learnable.append(correction)
        except AlignmentError:
            other_places.append(correction.utterance.place)
    if other_places:
        logger.warning(
            "The model lacks phones of the words in these utterances, so they are left out: %s. "
            "Give them a tier of phones that lines up with the words.",
            format_list(other_places),
        )
    return learnable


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
        word_phone_by_start = _align_word(word, tokenizer, frame_scores, model, lexicon.maps_phones)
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
    word: Interval,
    tokenizer: Tokenizer,
    frame_scores: np.ndarray,
    model: Model,
    in_language_phones: bool,
) -> dict[float, str]:
    """Force-align a word's label to its frames, and return {start in seconds: phone}.

    `frame_scores` is (frames, classes), for the whole utterance. The result is empty if the word
    has no pronunciation, or has too few frames for its phones. With `in_language_phones`, it has
    the phones of another language, and not the model's.
    """
    frames = find_frames(word, model, len(frame_scores))
    graph, final_arcs = build_label_graph(word.label, tokenizer, model)
    path = search_graph(graph, final_arcs, frame_scores[frames], model)
    if path is None:
        return {}

    # The first phone starts exactly where the user put the word's start, and not at a frame.
    later_starts = model.grid.starts(frames.start + path.starts[1:]) / SAMPLE_RATE
    phone_classes = path.column_by_frame[path.starts] // model.head.states
    phones = [model.inventory.phones[phone_class] for phone_class in phone_classes]
    starts = [word.start, *later_starts]
    if not in_language_phones:
        return dict(zip(starts, phones, strict=True))

    phone_by_start = {}
    previous_place = None
    for start, unit in zip(starts, path.units, strict=True):
        origin = graph.origin_by_unit.get(unit)  # Spoken noise may have none.
        place = origin.place if origin else None
        if place != previous_place:
            phone_by_start[start] = origin.dictionary_phone if origin else SILENCE
        previous_place = place
    return phone_by_start


def find_frames(word: Interval, model: Model, frame_count: int) -> slice:
    """Return the model's frames whose centres lie within the word."""
    frame_centres = model.grid.centres(frame_count) / SAMPLE_RATE
    return slice(*frame_centres.searchsorted([word.start, word.end]))


def build_label_graph(label: str, tokenizer: Tokenizer, model: Model) -> tuple[Graph, list[Arc]]:
    """Return the graph of a label's readings, and a (unit, cost) pair for each way to end it."""
    graph = Graph(model.inventory, STRICT_COSTS)
    final_arcs: list[Arc] = [(START, 0.0)]
    for token_index, token in enumerate(tokenizer.list_spoken_tokens(label)):
        final_arcs = graph.add_token(token, final_arcs, token_index)
    return graph, final_arcs


def search_graph(
    graph: Graph, final_arcs: Sequence[Arc], frame_scores: np.ndarray, model: Model
) -> BestPath | None:
    """Return the best path through a graph, or None if it is empty or the frames are too few."""
    units = replace_extra_classes(graph.units, model.inventory)
    if not units:
        return None
    min_durations = model.decoder.durations()
    return force_align(frame_scores, units, final_arcs, min_durations, model.head.states)
