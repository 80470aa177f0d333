"""Assess how well a speaker pronounced a prompt.

The recording is first aligned to the prompt. The result then has four kinds of phone:

    Kind                       expected   heard                 score            error
    A phone of a spoken word   the phone  the model's choice    from scorer.py   any, or None
    A phone of a skipped word  the phone  None                  0                deletion
    An added phone             None       the recognised phone  0                insertion
    Silence or spoken noise    None       its label             None             None

mispronunciations.py finds the errors in spoken words, and single added phones in or next to them.
Longer added speech is what the aligner reports as not in the transcript.

Phones are compared in the model's scoring fold: the phone set in which errors are counted, such as
TIMIT's 39 phones. In this file, a "fold label" is a phone in that fold, and a "symbol" is a phone
as the user wants it written.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from speech.audio import SAMPLE_RATE
from speech.decoding.costs import PROMPT_COSTS
from speech.decoding.posteriors import log_with_floor
from speech.decoding.pruning import list_expected_phones
from speech.inference.alignment.aligner import Aligner, DetailedAlignment
from speech.inference.alignment.doubts import NOT_IN_TRANSCRIPT
from speech.inference.alignment.emissions import Emissions
from speech.inference.mispronunciations import (
    diagnose_phones,
    find_insertion,
    identify_heard_phones,
)
from speech.inference.records import MIN_GOOD_SCORE
from speech.inference.results import (
    Added,
    Assessment,
    Doubt,
    ScoredPhone,
    ScoredWord,
    Segment,
    Word,
)
from speech.inference.scorer import PhoneObservations, Scorer, get_error_threshold, predict
from speech.inference.windows import Windows
from speech.text.front_end import Token
from speech.text.inventory import Inventory, OutputSymbols
from speech.text.lexicon import Lexicon

# The normalised Levenshtein similarity of phones that added speech needs to be reported as a word.
_MIN_WORD_SIMILARITY = 0.6
# No phone with an error is good, even if the scorer would give it a high score.
_MAX_SCORE_WITH_ERROR = MIN_GOOD_SCORE - 0.01


class _AddedSpeech(NamedTuple):
    """Speech that the prompt lacks: its phones with fold labels, and any word that is similar."""

    phones: list[Segment]
    similar_word: str | None


def score_pronunciation(
    windows: Windows, prompt: str, lexicon: Lexicon, symbols: OutputSymbols
) -> Assessment:
    """Score each phone and word of `prompt`. `symbols` only chooses how phones are written."""
    inventory = windows.model.inventory
    fold = OutputSymbols(inventory, inventory.scored_as)
    symbol_by_label = _map_labels_to_symbols(fold, symbols)

    with Aligner(windows, PROMPT_COSTS).open_alignment(prompt, lexicon, symbols) as detailed:
        phones = _score_aligned_phones(detailed, windows.model.scorer, fold, symbol_by_label)
        phones = _add_insertions(phones, detailed, fold, symbol_by_label)
        added_speech = _find_added_speech(detailed, fold, lexicon)
    alignment = detailed.alignment

    words = _move_words_to_insertions(alignment.words, phones)
    for word_index, word in enumerate(words):
        if word.start == word.end:
            labels = _list_fold_labels(detailed.word_tokens[word_index], inventory, fold)
            skipped_symbols = [symbol_by_label[label] for label in labels]
            phones += _build_skipped_phones(skipped_symbols, word.end, word_index)

    added = []
    for speech in added_speech:
        added_phones = [_build_added_phone(phone, symbol_by_label) for phone in speech.phones]
        phones += added_phones
        phone_text = " ".join(phone.phone for phone in added_phones)
        start, end = added_phones[0].start, added_phones[-1].end
        added.append(Added(speech.similar_word, phone_text, start, end))

    fields: dict[str, Any] = vars(alignment) | {
        "words": _score_words(words, phones),
        "phones": sorted(phones, key=lambda phone: (phone.start, phone.end)),
    }
    return Assessment(**fields, added=added)


def observe_phones(detailed: DetailedAlignment) -> tuple[list[int], PhoneObservations]:
    """Measure the aligned phones that stand for a phone of the prompt.

    Return their indices in the alignment's phones, and their measurements. Phones that the fold
    deletes or counts as silence, such as closures, are omitted.
    """
    emissions = detailed.emissions
    segments = detailed.segments
    fold = OutputSymbols(emissions.inventory, emissions.inventory.scored_as)
    segment_ends = segments.ends

    phone_indices = []
    phones = []
    expected_columns = []
    mean_log_posteriors = []
    peak_posteriors = []
    for phone_index, segment_index in enumerate(detailed.segment_by_phone):
        if segments.origins[segment_index] is None:
            continue
        label = fold.symbol_by_class[segments.classes[segment_index]]
        if not label or label == fold.silence:
            continue
        frames = slice(segments.starts[segment_index], segment_ends[segment_index])
        posteriors = fold.merge(emissions.posteriors[frames])
        phone_indices.append(phone_index)
        phones.append(detailed.alignment.phones[phone_index])
        expected_columns.append(fold.labels.index(label))
        mean_log_posteriors.append(log_with_floor(posteriors).mean(axis=0))
        peak_posteriors.append(posteriors.max(axis=0))

    starts = np.array([phone.start for phone in phones])
    ends = np.array([phone.end for phone in phones])
    previous_ends = np.append(starts[:1], ends[:-1])  # The first phone has no pause before it.
    return phone_indices, PhoneObservations(
        expected_columns=np.array(expected_columns),
        word_indices=np.array([phone.word_index for phone in phones]),
        durations=ends - starts,
        pauses=starts - previous_ends,
        mean_log_posteriors=np.array(mean_log_posteriors),
        peak_posteriors=np.array(peak_posteriors),
    )


def _score_aligned_phones(
    detailed: DetailedAlignment,
    scorer: Scorer,
    fold: OutputSymbols,
    symbol_by_label: Mapping[str, str],
) -> list[ScoredPhone]:
    """Return all phones of the alignment. Those that the prompt expects get a score and error."""
    phones = [ScoredPhone(**vars(phone), heard=phone.phone) for phone in detailed.alignment.phones]
    phone_indices, observed = observe_phones(detailed)
    if not phone_indices:
        return phones

    scores, correctness = predict(observed, scorer)
    is_suspect = correctness < get_error_threshold(scorer)
    silence_column = fold.labels.index(fold.silence)
    heard_columns = identify_heard_phones(observed, silence_column)
    errors = diagnose_phones(observed, heard_columns, is_suspect, silence_column)
    for row, phone_index in enumerate(phone_indices):
        phone = phones[phone_index]
        score = min(scores[row], _MAX_SCORE_WITH_ERROR) if errors[row] else scores[row]
        phone = replace(phone, expected=phone.phone, score=float(score), error=errors[row])
        if heard_columns[row] != observed.expected_columns[row]:
            phone = replace(phone, heard=symbol_by_label[fold.labels[heard_columns[row]]])
        phones[phone_index] = phone
    return phones


def _add_insertions(
    phones: Sequence[ScoredPhone],
    detailed: DetailedAlignment,
    fold: OutputSymbols,
    symbol_by_label: Mapping[str, str],
) -> list[ScoredPhone]:
    """Return the alignment's phones with any that the speaker inserted into a word or next to one.

    An inserted phone takes its time from its neighbours. It belongs to the word before it, unless
    it follows a pause or the next word is wrong anyway.
    """
    wrong_words = {phone.word_index for phone in phones if phone.error}
    result = list(phones[:1])
    for phone_index, after in enumerate(phones[1:]):
        before = result[-1]
        # Next to a wrong phone, any other sound is part of that error.
        may_have_insertion = (before.expected or after.expected) and not (
            before.error or after.error
        )
        insertion = find_insertion(detailed, phone_index, fold) if may_have_insertion else None
        if insertion and before.start < insertion.start and insertion.end < after.end:
            joins_next_word = before.word_index is None or after.word_index in wrong_words
            word_index = after.word_index if joins_next_word else before.word_index
            result[-1] = replace(before, end=insertion.start)
            result.append(
                _build_added_phone(replace(insertion, word_index=word_index), symbol_by_label)
            )
            after = replace(after, start=insertion.end)
        result.append(after)
    return result


def _move_words_to_insertions(words: Sequence[Word], phones: Sequence[ScoredPhone]) -> list[Word]:
    """Return the words, with those boundaries moved that lie inside an inserted phone."""
    times = np.array([(word.start, word.end) for word in words])
    for phone in phones:
        index = phone.word_index
        if phone.error != "insertion" or index is None:
            continue
        # The phone's word grows, and takes that time from the words before or after it.
        times[index] = min(times[index, 0], phone.start), max(times[index, 1], phone.end)
        times[:index] = times[:index].clip(max=phone.start)
        times[index + 1 :] = times[index + 1 :].clip(min=phone.end)
    return [
        replace(word, start=start, end=end)
        for word, (start, end) in zip(words, times.tolist(), strict=True)
    ]


def _build_skipped_phones(
    symbols: Sequence[str], time: float, word_index: int
) -> list[ScoredPhone]:
    """Return the phones of a skipped word. They have no length, and lie at `time`."""
    return [
        ScoredPhone(
            symbol,
            time,
            time,
            confidence=0.0,
            word_index=word_index,
            expected=symbol,
            score=0.0,
            error="deletion",
        )
        for symbol in symbols
    ]


def _build_added_phone(phone: Segment, symbol_by_label: Mapping[str, str]) -> ScoredPhone:
    """Return a phone that the speaker added, with a symbol in place of its fold label."""
    symbol = symbol_by_label[phone.phone]
    fields: dict[str, Any] = vars(phone) | {"phone": symbol}
    return ScoredPhone(**fields, heard=symbol, score=0.0, error="insertion")


def _score_words(words: Sequence[Word], phones: Sequence[ScoredPhone]) -> list[ScoredWord]:
    """Give each word its verdict, and the mean score of its expected phones or 0 if it has none."""
    phones_by_word: list[list[ScoredPhone]] = [[] for _ in words]
    for phone in phones:
        if phone.word_index is not None:
            phones_by_word[phone.word_index].append(phone)

    scored_words = []
    for word, word_phones in zip(words, phones_by_word, strict=True):
        scores = [phone.score or 0.0 for phone in word_phones if phone.expected]
        word = replace(word, score=fmean(scores) if scores else 0.0)
        is_correct = bool(scores) and not any(phone.error for phone in word_phones)
        scored_words.append(ScoredWord(**vars(word), correct=is_correct))
    return scored_words


def _find_added_speech(
    detailed: DetailedAlignment, fold: OutputSymbols, lexicon: Lexicon
) -> list[_AddedSpeech]:
    """Recognise each stretch that the aligner reports as not in the transcript."""
    alignment = detailed.alignment
    doubts = [doubt for doubt in alignment.doubtful if doubt.reason == NOT_IN_TRANSCRIPT]
    if not doubts:
        return []

    emissions = detailed.emissions
    loop_end_times = emissions.grid.starts(emissions.phone_loop.end_frames) / SAMPLE_RATE
    loop_end_times = loop_end_times.clip(max=alignment.duration)
    labels_by_prompt_word = {
        token.word: _list_fold_labels(token, emissions.inventory, fold)
        for token in detailed.word_tokens
    }
    added_speech = []
    for doubt in doubts:
        phones = _list_loop_phones(doubt, alignment.phones, emissions, loop_end_times, fold)
        if phones:
            labels = [phone.phone for phone in phones]
            similar_word = _find_similar_word(labels, labels_by_prompt_word, lexicon)
            added_speech.append(_AddedSpeech(phones, similar_word))
    return added_speech


def _list_loop_phones(
    doubt: Doubt,
    aligned_phones: Sequence[Segment],
    emissions: Emissions,
    loop_end_times: np.ndarray,
    fold: OutputSymbols,
) -> list[Segment]:
    """Return the phones of the free phone loop that end inside `doubt`, with fold labels.

    `loop_end_times` holds the end of each of the loop's phones in seconds. A phone's confidence is
    the posterior in its last frame.
    """
    # A doubt's boundaries are whole frames, so it can overlap the aligned phones next to it.
    middle = (doubt.start + doubt.end) / 2
    ends_before = [phone.end for phone in aligned_phones if phone.end < middle]
    starts_after = [phone.start for phone in aligned_phones if phone.start > middle]
    start = max([doubt.start, *ends_before])
    latest_end = min([doubt.end, *starts_after])

    phone_loop = emissions.phone_loop
    ends_inside = (start < loop_end_times) & (loop_end_times <= doubt.end)
    phones = []
    for index in np.flatnonzero(ends_inside):
        label = fold.symbol_by_class[phone_loop.phones[index]]
        if not label:
            continue
        end_frame = phone_loop.end_frames[index]
        (posteriors,) = fold.merge(emissions.posteriors[end_frame - 1 : end_frame])
        end = min(float(loop_end_times[index]), latest_end)
        phones.append(Segment(label, start, end, float(posteriors[fold.labels.index(label)])))
        start = end
    return phones


def _find_similar_word(
    labels: Sequence[str], labels_by_prompt_word: Mapping[str, list[str]], lexicon: Lexicon
) -> str | None:
    """Return a word that sounds like `labels`: from the prompt if possible, else the lexicon."""
    match = process.extractOne(
        labels,
        labels_by_prompt_word,
        scorer=Levenshtein.normalized_similarity,
        score_cutoff=_MIN_WORD_SIMILARITY,
    )
    if match is None:
        return lexicon.find_similar_word(labels, _MIN_WORD_SIMILARITY)
    _, _, word = match
    return word


def _list_fold_labels(token: Token, inventory: Inventory, fold: OutputSymbols) -> list[str]:
    """Return the fold labels of a token's first reading."""
    # `list_expected_phones` omits non-speech annotations, but this token counts as a word.
    classes, _ = list_expected_phones([token._replace(non_speech=None)], inventory)
    labels = [fold.symbol_by_class[phone_class] for phone_class in classes]
    return [label for label in labels if label]


def _map_labels_to_symbols(fold: OutputSymbols, symbols: OutputSymbols) -> dict[str, str]:
    """Return the symbol to write for each fold label.

    A fold label may stand for several of the model's phones. It then gets the symbol of the phone
    that has the label's own name, if there is one.
    """
    symbol_by_label = {}
    namesake_symbols = {}
    for phone_class, label in enumerate(fold.symbol_by_class):
        if label:
            symbol_by_label[label] = symbols.symbol_by_class[phone_class] or label
            if fold.phones[phone_class] == label:
                namesake_symbols[label] = symbol_by_label[label]
    symbol_by_label.update(namesake_symbols)
    symbol_by_label[fold.silence] = symbols.silence
    return symbol_by_label
