"""Align a recording of any length to its words or to its phones.

`Aligner.open_alignment` shows all steps in order. The data goes from left to right once:

    recording ──► windows ──► emissions ─┬───────────────────────┐
                                         ▼                       ▼
    transcript ──► tokens ──────────► pruning ──► graph ──► search ──► path ──► segments ──► result

A window is a part of the recording, and emissions are the scores of each phone in each frame. A
token is a word as the transcript writes it. A segment is a phone, a pause or a gap with its times.

The transcript may be wrong. The graph has arcs that skip a word, and gaps that take sound which the
transcript lacks (decoding/graph.py). So one search decides what was said and when it was said.

How an hour is aligned in bounded memory:

1. The audio is read in blocks, and the model runs on one window of 18 s at a time
   (inference/windows.py).
2. Each window's emissions and posteriors are appended to tables, which move to temporary files
   when they pass 16 MB. Later steps read them in blocks (`FrameTable` in emissions.py).
3. Pruning matches greedily decoded phones with the transcript's phones. For each stretch of
   frames it gives a band, which is the small part of the graph that the search visits there
   (decoding/pruning.py).
4. The Viterbi search keeps the back-pointers of only one block of frames. It saves the band's
   scores at the start of each block, and computes the block again when it traces the path back
   (decoding/forced.py).

What still grows with the length is small: a few numbers for each frame, the graph and the result.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from speech.audio import MAX_HOURS
from speech.decoding.boundaries import to_boundary_times
from speech.decoding.costs import OTHER_LANGUAGE_COSTS, STRICT_COSTS, Costs
from speech.decoding.forced import Band, expand_to_frames, force_align
from speech.decoding.graph import NO_TOKEN, Graph, build_phone_graph, build_word_graph
from speech.decoding.pruning import ExpectedPhones, TokenBand, list_expected_phones, prune_search
from speech.errors import AlignmentError
from speech.inference.acoustic_model import AcousticModel
from speech.inference.alignment import doubts, prompts, tiers
from speech.inference.alignment.emissions import (
    EXTRA_CLASS_COUNT,
    Emissions,
    list_pause_classes,
    open_emissions,
)
from speech.inference.alignment.segments import (
    AlignedPath,
    Segments,
    list_path_units,
    measure_segments,
    remove_invented_words,
)
from speech.inference.results import Alignment
from speech.inference.windows import Windows
from speech.text.front_end import Token, tokenize
from speech.text.inventory import Inventory, OutputSymbols
from speech.text.lexicon import Lexicon
from speech.text.non_speech import MODEL_LABELLED
from speech.text.phone_sets import match_labels_to_phones

# A recording of up to this length is assumed to belong to its transcript. If most of it is left
# unaligned, it is aligned again with STRICT_COSTS.
_MAX_STRICT_SECONDS = 60
# From this length, a recording may be one part of a text of any size, such as a chapter of a book.
_MIN_PART_OF_TEXT_SECONDS = 20
# A shorter recording is refused if it has more tokens than one for each frame, plus a few spare.
_MAX_TOKENS_PER_SECOND = 100
_SPARE_TOKENS = 20


class DetailedAlignment(NamedTuple):
    """An alignment, with the intermediate results that pronunciation scoring needs.

    Attributes:
        alignment: The result for the user.
        emissions: The emissions. Their tables can be read only inside `with open_alignment()`.
        segments: All segments of the best path.
        segment_by_phone: For each of the alignment's phones, its index in `segments`.
        word_tokens: For each of the alignment's words, its token.
    """

    alignment: Alignment
    emissions: Emissions
    segments: Segments
    segment_by_phone: list[int]
    word_tokens: list[Token]


@dataclass(frozen=True)
class Aligner:
    """Aligns one recording to a transcript.

    Attributes:
        windows: The recording, with the model that runs on it.
        costs: The costs of pauses, gaps, skipped words and so on, such as the model's own.
        stress: Whether the labels of vowels show their stress.
        syllables: Whether the result has a tier of syllables.
    """

    windows: Windows
    costs: Costs
    stress: bool = False
    syllables: bool = False

    def align_words(self, transcript: str, lexicon: Lexicon, symbols: OutputSymbols) -> Alignment:
        """Find the times of a transcript's words and of their phones, written in `symbols`."""
        with self.open_alignment(transcript, lexicon, symbols) as detailed:
            return detailed.alignment

    @contextmanager
    def open_alignment(
        self, transcript: str, lexicon: Lexicon, symbols: OutputSymbols
    ) -> Iterator[DetailedAlignment]:
        """Align a transcript's words, and keep the emissions open inside the `with` statement."""
        inventory = self.windows.model.inventory
        duration = self.windows.recording.duration
        # A transcript that a model such as Whisper wrote says so in its first line. It may have
        # words for music, or no words at all.
        is_model_labelled = bool(MODEL_LABELLED.match(transcript))

        # 1. The text front end turns the transcript into tokens, each with its readings in phones.
        _check_sizes(duration, len(transcript.split()))  # A huge text fails before the slow work.
        tokens = tokenize(transcript, lexicon, inventory)
        speakable_count = sum(bool(token.readings) for token in tokens)
        _check_sizes(duration, speakable_count, may_be_empty=is_model_labelled)

        # 2. The acoustic model gives the emissions.
        with open_emissions(self.windows, self.costs) as emissions:
            # 3. Pruning chooses the tokens to search in each stretch. A short text is not pruned.
            expected_phones = list_expected_phones(tokens, inventory)
            kept_indices, bands = prune_search(
                emissions.greedy_phones, expected_phones, len(tokens)
            )

            # 4. The graph holds every way in which these tokens may be spoken.
            kept_tokens = [tokens[token_index] for token_index in kept_indices]
            graph = build_word_graph(kept_tokens, inventory, self.costs)

            # 5. The search finds the best path through the graph.
            path = self._search(graph, emissions, kept_indices, bands)
            assert path is not None, "A path always exists, because every token may be skipped."
            is_text_trusted = (
                duration <= _MAX_STRICT_SECONDS and not bands and not is_model_labelled
            )
            if is_text_trusted and _is_mostly_unaligned(path, emissions, tokens):
                # The model may be poor at this speech, so try a graph without skips and gaps.
                strict_graph = build_word_graph(kept_tokens, inventory, STRICT_COSTS)
                path = self._search(strict_graph, emissions, kept_indices, bands) or path
            if self.costs.are_for_prompt:
                # A word of a prompt may have been misread, or not said at all.
                path = prompts.revise_path(path, tokens, emissions, self.windows.model)

            # 6. The path becomes segments, with refined boundaries and measures of their fit.
            segments = measure_segments(path, emissions)
            if is_model_labelled:
                segments = remove_invented_words(segments, emissions)

            # 7. The segments become the result: words, phones, syllables and doubts.
            detailed = self._build_word_result(tokens, segments, emissions, symbols)
            alignment = self._add_prosody(detailed, lexicon, symbols)
            yield detailed._replace(alignment=alignment)

    def align_phones(self, labels: Sequence[str]) -> Alignment:
        """Find the times of exactly these phone labels. None is skipped, replaced or added.

        The steps are those of `open_alignment`, with each label as one token.
        """
        inventory = self.windows.model.inventory
        duration = self.windows.recording.duration
        _check_sizes(duration, len(labels))
        expected_phones = _list_label_phones(labels, inventory)
        with open_emissions(self.windows, self.costs) as emissions:
            _, bands = prune_search(emissions.greedy_phones, expected_phones, len(labels))
            graph = build_phone_graph(labels, inventory, self.costs)
            path = self._search(graph, emissions, np.arange(len(labels)), bands)
            if path is None:
                raise _build_cannot_fit_error(duration)
            segments = measure_segments(path, emissions)
            return self._build_phone_result(labels, segments, emissions)

    def _search(
        self,
        graph: Graph,
        emissions: Emissions,
        kept_indices: np.ndarray,
        bands: Sequence[TokenBand],
    ) -> AlignedPath | None:
        """Return the best path through the graph, or None if the frames are too few for any.

        The graph holds the transcript's tokens at `kept_indices`, and numbers them from 0. `bands`
        and the returned path number the tokens as the whole transcript does.
        """
        first_unit_by_token = np.array([*graph.first_unit_by_token, len(graph.units)])
        unit_bands = []
        for end_frame, first_token, end_token in bands:
            graph_tokens = kept_indices.searchsorted([first_token, end_token])
            first_unit, end_unit = first_unit_by_token[graph_tokens]
            unit_bands.append(Band(end_frame, first_unit, end_unit))

        model = self.windows.model
        min_durations = model.decoder.durations(others=EXTRA_CLASS_COUNT)
        best_path = force_align(
            emissions.scores,
            graph.units,
            graph.final_arcs,
            min_durations,
            model.head.states,
            unit_bands,
        )
        if best_path is None:
            return None
        units = list_path_units(best_path, graph, kept_indices.tolist())
        return AlignedPath(graph, units, best_path.column_by_frame)

    def _build_word_result(
        self,
        tokens: Sequence[Token],
        segments: Segments,
        emissions: Emissions,
        symbols: OutputSymbols,
    ) -> DetailedAlignment:
        """Return the words, phones and doubts of a transcript of words."""
        duration = self.windows.recording.duration
        boundaries = to_boundary_times(emissions.grid.starts(segments.refined_starts), duration)
        untranscribed = doubts.find_untranscribed_sounds(segments, emissions, self.costs, duration)

        word_tokens, ignored = tiers.select_word_tokens(tokens, segments)
        words = tiers.build_word_tier(word_tokens, segments, boundaries)
        labels = tiers.label_segments(segments, emissions.inventory, symbols)
        phone_by_segment = tiers.build_phone_tier(
            labels, segments, boundaries, untranscribed.keys(), word_tokens.keys()
        )

        reasons = doubts.choose_reasons(word_tokens, segments, emissions, untranscribed, self.costs)
        word_doubts = doubts.build_word_doubts(words, reasons, duration)
        mismatch = segments.compute_mismatch()
        unspoken_count = sum(word.start == word.end for word in words)
        oov_pronunciations = {
            token.word: " ".join(token.oov_phones)
            for token in word_tokens.values()
            if token.oov_phones
        }
        alignment = Alignment(
            **self.windows.describe_recording(),
            words=words,
            phones=list(phone_by_segment.values()),
            mismatch=mismatch,
            fits_badly=mismatch > self.costs.max_mismatch or unspoken_count > len(words) / 2,
            doubtful=sorted([*untranscribed.values(), *word_doubts]),
            guessed=oov_pronunciations,
            ignored=ignored,
        )
        return DetailedAlignment(
            alignment, emissions, segments, list(phone_by_segment), list(word_tokens.values())
        )

    def _add_prosody(
        self, detailed: DetailedAlignment, lexicon: Lexicon, symbols: OutputSymbols
    ) -> Alignment:
        """Return the alignment with the stress of its vowels, and with syllables if requested.

        Another language's phones replace the model's here.
        """
        alignment = detailed.alignment
        origins = [detailed.segments.origins[index] for index in detailed.segment_by_phone]
        if lexicon.maps_phones:
            phones, origins = tiers.restore_language_phones(alignment.phones, origins, self.stress)
            alignment = replace(alignment, phone_map=tiers.collect_phone_map(detailed.word_tokens))
        else:
            phones = [
                tiers.add_stress(phone, origin, symbols, in_label=self.stress)
                for phone, origin in zip(alignment.phones, origins, strict=True)
            ]
        alignment = replace(alignment, phones=phones)
        if self.syllables:
            syllables = tiers.build_syllable_tier(phones, origins, lexicon.onsets)
            alignment = replace(alignment, syllables=syllables)
        if self.stress:
            # Stress is written for tools that measure vowels, and they would take `sil` for one.
            # So a TextGrid leaves the intervals of pauses empty.
            pause_classes = list_pause_classes(self.windows.model.inventory)
            pause_labels = [symbols.symbol_by_class[pause] for pause in pause_classes]
            alignment = replace(alignment, unlabelled=pause_labels)
        return alignment

    def _build_phone_result(
        self, labels: Sequence[str], segments: Segments, emissions: Emissions
    ) -> Alignment:
        """Return the phones and doubts of a transcript of phones. The result has no words."""
        duration = self.windows.recording.duration
        boundaries = to_boundary_times(emissions.grid.starts(segments.refined_starts), duration)
        untranscribed = doubts.find_untranscribed_sounds(segments, emissions, self.costs, duration)
        segment_labels = [
            None if token_index == NO_TOKEN else labels[token_index]
            for token_index in segments.token_indices
        ]
        phone_by_segment = tiers.build_phone_tier(
            segment_labels, segments, boundaries, untranscribed.keys()
        )
        mismatch = segments.compute_mismatch()
        return Alignment(
            **self.windows.describe_recording(),
            words=[],
            phones=list(phone_by_segment.values()),
            mismatch=mismatch,
            fits_badly=mismatch > self.costs.max_mismatch,
            doubtful=sorted(untranscribed.values()),
        )


def choose_costs(model: AcousticModel, lexicon: Lexicon) -> Costs:
    """Return the costs with which a model aligns the words of a lexicon's language."""
    return OTHER_LANGUAGE_COSTS if lexicon.maps_phones else model.costs


def _check_sizes(duration: float, token_count: int, may_be_empty: bool = False) -> None:
    """Refuse a recording that is too long, and a transcript that is empty or cannot fit it."""
    hours = duration / 3600
    if hours > MAX_HOURS:
        raise AlignmentError(
            f"the recording lasts {hours:.1f} hours, and alignment takes up to {MAX_HOURS}. "
            "Cut it and its transcript into parts."
        )
    if token_count == 0 and not may_be_empty:
        raise AlignmentError("the transcript is empty. Write in it what is said.")
    max_token_count = _SPARE_TOKENS + _MAX_TOKENS_PER_SECOND * duration
    if duration < _MIN_PART_OF_TEXT_SECONDS and token_count > max_token_count:
        raise _build_cannot_fit_error(duration)


def _build_cannot_fit_error(duration: float) -> AlignmentError:
    """Return the error for a transcript that is too long for a recording of `duration` seconds."""
    return AlignmentError(
        f"the transcript cannot fit {duration:.2f} s of audio: it has more phones than "
        "there are frames. Check that the two belong together."
    )


def _list_label_phones(labels: Sequence[str], inventory: Inventory) -> ExpectedPhones:
    """Return the class and the index of each label that is not silent, as pruning needs them.

    A label that can stand for several phones counts as the first of them.
    """
    phones_by_label = match_labels_to_phones(labels, inventory)
    classes = []
    label_indices = []
    for label_index, label in enumerate(labels):
        phone_class = inventory.index(phones_by_label[label][0])
        if phone_class is not None and not inventory.is_silent[phone_class]:
            classes.append(phone_class)
            label_indices.append(label_index)
    return ExpectedPhones(np.array(classes, int), np.array(label_indices, int))


def _is_mostly_unaligned(path: AlignedPath, emissions: Emissions, tokens: Sequence[Token]) -> bool:
    """Return whether the path leaves most of the sound outside words, and also skips most words."""
    is_sound = emissions.phone_loop.is_sound
    frame_tokens = expand_to_frames(path.token_indices, path.starts, len(is_sound))
    unaligned_sound_count = np.count_nonzero(is_sound & (frame_tokens == NO_TOKEN))
    aligned_token_count = len(set(path.token_indices.tolist()) - {NO_TOKEN})
    word_count = sum(not token.non_speech for token in tokens)
    is_most_sound_unaligned = unaligned_sound_count > np.count_nonzero(is_sound) / 2
    return bool(is_most_sound_unaligned) and aligned_token_count < word_count / 2
