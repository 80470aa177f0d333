"""Build the tiers of an alignment from its segments: words, phones and syllables.

As in a Praat TextGrid, a tier is a list of labelled intervals. Functions here take `boundaries` in
seconds: segment i lasts from `boundaries[i]` to `boundaries[i + 1]`.

`Segments` holds the whole path of the search in arrays. A `Segment` is one phone of the result.

Stress and syllables do not come from the audio. They come from the dictionary's pronunciation that
the search chose, which each phone's `PhoneOrigin` records. So they work with any model.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from speech.decoding.graph import NO_TOKEN, PhoneOrigin
from speech.inference.alignment.segments import Segments
from speech.inference.results import Ignored, Segment, Syllable, Word
from speech.text import ipa
from speech.text.arpabet import SCHWA_BY_UNSTRESSED_VOWEL
from speech.text.front_end import Token
from speech.text.inventory import IPA, Inventory, OutputSymbols
from speech.text.non_speech import PUNCTUATION
from speech.text.phone_sets import NOISE, SILENCE
from speech.text.speller import ModelPhone
from speech.text.syllables import Onsets, add_stress_mark, find_syllable_starts, get_stress


class _WordPhone(NamedTuple):
    """An aligned phone, with the phone of the dictionary that it stands for."""

    phone: Segment
    origin: PhoneOrigin


def select_word_tokens(
    tokens: Sequence[Token], segments: Segments
) -> tuple[dict[int, Token], list[Ignored]]:
    """Return the tokens that become words, by their index, and the text that is ignored.

    A non-speech annotation, such as "[laughter]", is ignored if none of its tokens was aligned.
    Every other token with a reading becomes a word, whether it was spoken or not. One without a
    reading is ignored, such as each bracket of a spoken "( to be clear )".
    """
    aligned_indices = set(segments.token_indices.tolist()) - {NO_TOKEN}
    spoken_annotations = {tokens[token_index].non_speech for token_index in aligned_indices}
    word_tokens: dict[int, Token] = {}
    ignored = []
    ignored_annotations = set()
    for token_index, token in enumerate(tokens):
        annotation = token.non_speech
        next_word_index = len(word_tokens)
        if annotation in ignored_annotations:
            continue
        if annotation and annotation not in spoken_annotations:
            ignored.append(Ignored(annotation.text, annotation.reason, next_word_index))
            ignored_annotations.add(annotation)
        elif token.readings:
            word_tokens[token_index] = token
        else:
            ignored.append(Ignored(token.text, PUNCTUATION, next_word_index))
    return word_tokens, ignored


def build_word_tier(
    word_tokens: Mapping[int, Token], segments: Segments, boundaries: Sequence[float]
) -> list[Word]:
    """Return a word for each token.

    A word that was not spoken has no length, and lies at the end of the previous word. A word's
    confidence is the mean of its segments' confidences, and its score is exp(-mismatch).
    """
    first_segment_by_token: dict[int, int] = {}
    span_by_token = {}
    for segment_index, token_index in enumerate(segments.token_indices.tolist()):
        first_segment = first_segment_by_token.setdefault(token_index, segment_index)
        span_by_token[token_index] = slice(first_segment, segment_index + 1)

    words = []
    end = 0.0
    for token_index, token in word_tokens.items():
        span = span_by_token.get(token_index)
        if span is None:
            start = end
            confidence = 0.0
            score = 0.0
        else:
            start, end = boundaries[span.start], boundaries[span.stop]
            confidence = float(segments.confidences[span].mean())
            score = math.exp(-segments.compute_mismatch(span))
        word = Word(
            token.word,
            start,
            end,
            confidence,
            score,
            text=token.text,
            punctuated=token.punctuated,
            spaced=token.spaced,
            line=token.line,
        )
        words.append(word)
    return words


def label_segments(
    segments: Segments, inventory: Inventory, symbols: OutputSymbols
) -> list[str | None]:
    """Return each segment's output symbol, or None for a phone that `symbols` deletes.

    An inventory's first pause is the silence around an utterance. If it has a second, such as
    TIMIT's `pau`, that one labels the pauses and gaps between words.
    """
    pause_class = inventory.index(inventory.pauses[1]) if len(inventory.pauses) > 1 else None
    if pause_class is None:
        pause_class = inventory.silence
    pause_label = symbols.symbol_by_class[pause_class]
    # The graph's extra classes are a pause, a gap and an unreadable token.
    label_by_class = [*symbols.symbol_by_class, pause_label, pause_label, NOISE]
    labels = [label_by_class[graph_class] for graph_class in segments.classes]
    for edge in (0, -1):
        if segments.token_indices[edge] == NO_TOKEN:
            labels[edge] = symbols.silence
    return labels


def build_phone_tier(
    labels: Sequence[str | None],
    segments: Segments,
    boundaries: Sequence[float],
    omitted_segments: Collection[int],
    word_token_indices: Collection[int] = (),
) -> dict[int, Segment]:
    """Return a phone for each segment that has a label and is not omitted, by the segment's index.

    `word_token_indices` lists the token of each word in order. It gives phones their `word_index`.
    """
    word_index_by_token = {
        token_index: index for index, token_index in enumerate(word_token_indices)
    }
    phones = {}
    for index, label in enumerate(labels):
        if label and index not in omitted_segments:
            phones[index] = Segment(
                label,
                start=boundaries[index],
                end=boundaries[index + 1],
                confidence=float(segments.confidences[index]),
                word_index=word_index_by_token.get(segments.token_indices[index]),
            )
    return phones


def add_stress(
    phone: Segment, origin: PhoneOrigin | None, symbols: OutputSymbols, in_label: bool
) -> Segment:
    """Return the phone with its `stress`. With `in_label`, its label shows it too, as in IY1."""
    if origin is None or origin.is_closure:
        return phone
    is_schwa = phone.phone in SCHWA_BY_UNSTRESSED_VOWEL.values()
    stress = 0 if is_schwa else get_stress(origin.dictionary_phone)
    label = phone.phone
    if in_label:
        label = add_stress_mark(label, stress, symbols.name == IPA)
    return replace(phone, phone=label, stress=stress)


def restore_language_phones(
    phones: Sequence[Segment], origins: Sequence[PhoneOrigin | None], shows_stress: bool
) -> tuple[list[Segment], list[PhoneOrigin | None]]:
    """Replace the model's phones by those of another language, and return them with their origins.

    Several of the model's phones become one if they stand for one. Pauses stay as they are.
    """
    stressed_words = {
        origin.word_id for origin in origins if origin and ipa.get_stress(origin.dictionary_phone)
    }
    restored_phones: list[Segment] = []
    restored_origins: list[PhoneOrigin | None] = []
    for _, group in itertools.groupby(zip(phones, origins, strict=True), _get_dictionary_place):
        parts, (origin, *_) = zip(*group, strict=True)
        if origin is None or origin.dictionary_phone in (NOISE, SILENCE):
            restored_phones += parts
            restored_origins += len(parts) * [origin]
            continue
        is_nucleus = ipa.is_syllabic(origin.dictionary_phone)
        stress = ipa.get_stress(origin.dictionary_phone)
        if is_nucleus and stress is None and origin.word_id in stressed_words:
            stress = 0
        label = ipa.remove_stress(origin.dictionary_phone)
        if shows_stress:
            label = origin.dictionary_phone.removeprefix(ipa.SYLLABLE_BREAK)
        confidence = fmean(part.confidence for part in parts)
        restored_phones.append(
            replace(parts[0], phone=label, end=parts[-1].end, confidence=confidence, stress=stress)
        )
        restored_origins.append(origin._replace(is_closure=False, is_nucleus=is_nucleus))
    return restored_phones, restored_origins


def _get_dictionary_place(item: tuple[Segment, PhoneOrigin | None]) -> tuple[int, int] | None:
    """Return what the model's phones share if they stand for the same phone of the same word."""
    _, origin = item
    return None if origin is None else origin.place


def collect_phone_map(tokens: Iterable[Token]) -> dict[str, str]:
    """Return the model's phones, separated by spaces, for each phone of the tokens' language."""
    phone_map: dict[str, str] = {}
    slots = (slot for token in tokens for reading in token.readings for slot in reading)
    for phone in itertools.chain.from_iterable(itertools.chain.from_iterable(slots)):
        if isinstance(phone, ModelPhone) and phone.dictionary_phone not in (NOISE, SILENCE):
            language_phone = ipa.remove_stress(phone.dictionary_phone)
            earlier_part = f"{phone_map[language_phone]} " if phone.continues else ""
            phone_map[language_phone] = f"{earlier_part}{phone}"
    return phone_map


def build_syllable_tier(
    phones: Sequence[Segment], origins: Sequence[PhoneOrigin | None], onsets: Onsets
) -> list[Syllable]:
    """Divide each word's phones into syllables, by the maximal onset principle.

    `origins` has an entry for each phone. `onsets` are the consonants that may begin a syllable.
    """
    word_phones = [
        _WordPhone(phone, origin)
        for phone, origin in zip(phones, origins, strict=True)
        if origin is not None
    ]
    syllables = []
    for _, word in itertools.groupby(word_phones, key=lambda item: item.origin.word_id):
        syllables += _divide_word(list(word), onsets)
    return syllables


def _divide_word(word: Sequence[_WordPhone], onsets: Onsets) -> list[Syllable]:
    """Return the syllables of one word."""
    # Each group is one phone of the dictionary, which may be aligned as a closure and a release.
    groups = [
        list(group) for _, group in itertools.groupby(word, key=lambda item: item.origin.position)
    ]
    dictionary_phones = [group[0].origin.dictionary_phone for group in groups]
    nuclei = [index for index, group in enumerate(groups) if group[-1].origin.is_nucleus]
    starts = find_syllable_starts(dictionary_phones, nuclei, onsets)

    syllables = []
    for start, end in itertools.pairwise([*starts, len(groups)]):
        phones = [item.phone for group in groups[start:end] for item in group]
        stresses = [phone.stress for phone in phones if phone.stress is not None]
        syllable = Syllable(
            phones=" ".join(phone.phone for phone in phones),
            start=phones[0].start,
            end=phones[-1].end,
            word_index=phones[0].word_index,
            stress=stresses[0] if stresses else None,
        )
        syllables.append(syllable)
    return syllables
