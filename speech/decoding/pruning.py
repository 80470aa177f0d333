"""Prune the alignment of a long recording, by finding roughly where in the transcript it is.

Without pruning, forced alignment compares every frame with every word. But the likeliest phone of
each frame already gives the recording's phones. They have errors, but they are enough to follow the
transcript's tokens, which are its written words:

1. Match. Dynamic programming aligns the recognised phones with the transcript's phones, as for an
   edit distance, with at most two deletions in a row. For a fixed cost, it may leave any number of
   recognised phones unmatched, such as music or speech that the transcript lacks. For a further
   cost, an unmatched stretch may also skip a passage of the text that was not spoken.
2. Anchor. After each chunk of recognised phones, the alignment's position in the transcript is an
   anchor, unless it is in an unmatched stretch.
3. Prune. Between two anchors, only a band of tokens is searched. It reaches from the anchor before
   those two to the anchor after them, plus a margin. Tokens that are far from every anchor are left
   out of the graph, so a chapter can be aligned to the text of a whole book.

    transcript
        ^                 +-------+
        |                 |       |
        |       +---------o       |      o   an anchor
        |       |         +-------+      Each box is a band: the part of the trellis that is
        +-------o         |              searched from one anchor to the next.
        |       +---------+
        +-------+-------------------> frames

An anchor fixes no boundary: within the bands, the search is as free as for a short recording. The
docstring of forced.py explains how that search keeps its memory bounded.

The matching compares every recognised phone with every phone of the transcript, and has no beam.
In a list that is read many times, a few seconds of speech fit many places, and the errors of a weak
model can make a wrong place fit best. Only the rest of the recording shows which place is right.
The time grows with the product of the two lengths, but there are far fewer phones than frames and
HMM states. The memory grows only with their sum, by the method of Hirschberg (1975), "A linear
space algorithm for computing maximal common subsequences".
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from speech.decoding.forced import collapse_runs
from speech.jit import compiled
from speech.text.arpabet import remove_stress
from speech.text.front_end import Token
from speech.text.inventory import Inventory

# A phone that is the likeliest for a shorter time is mostly an error, and is not recognised. The
# time is rounded down to whole frames.
_MIN_PHONE_SECONDS = 0.03
# A chunk of this many recognised phones, which is a second or two of speech, gets one anchor.
_CHUNK_PHONES = 16

# The scores of the matching. They are integers, which makes it twice as fast. They are chosen so
# that the phones of a model with 60% errors gain on average, while unrelated phones lose.
_MATCH_SCORE = 5
_SUBSTITUTION_SCORE = -2
_INSERTION_COST = 2  # For a recognised phone that the transcript lacks.
_DELETION_COST = 1  # For a phone of the transcript that was not recognised.
_SWITCH_COST = 20  # For entering an unmatched stretch, and again for leaving it.
# For each skip of text, scaled by the share of the text that was spoken. Without it, the matching
# can jump to another repetition of a list.
_MAX_SKIP_COST = 200
_IMPOSSIBLE_SCORE = -(2**30)

# The two states of the matching, as rows of its scores.
_MATCHING = 0
_UNMATCHED = 1

# A band extends this many phones of the transcript past its anchors, whose positions are rough.
_BAND_MARGIN_PHONES = 80
# A token stays in the graph if it is within this many phones of an anchor or an end of the text.
_KEPT_MARGIN_PHONES = 400


class GreedyPhones(NamedTuple):
    """The recognised phones of a recording, from greedy decoding without its transcript.

    Attributes:
        phones: The class of each phone. Silences are omitted.
        end_frames: The frame after each of those phones.
        frame_count: The length of the recording.
    """

    phones: ndarray
    end_frames: ndarray
    frame_count: int


class TokenBand(NamedTuple):
    """The tokens to search in the frames from the previous band's `end_frame` to this one's.

    They begin at `first_token`, and stop before `end_token`.
    """

    end_frame: int
    first_token: int
    end_token: int


class ExpectedPhones(NamedTuple):
    """The classes of the phones that a transcript most likely has, and each one's token."""

    phones: ndarray
    token_indices: ndarray


def find_greedy_phones(
    likeliest_classes: ndarray, is_silent: ndarray, frames_per_second: float
) -> GreedyPhones:
    """Return the phones of greedy decoding, from the likeliest class of each frame.

    The free phone loop of the emissions would not do. It pays so much for each phone that it
    leaves out half of the phones of a weak model, whose posteriors are flat.
    """
    frame_count = len(likeliest_classes)
    classes, start_frames = collapse_runs(likeliest_classes)
    end_frames = np.append(start_frames[1:], frame_count)
    min_frames = math.floor(_MIN_PHONE_SECONDS * frames_per_second)
    is_phone = ~is_silent[classes] & (end_frames - start_frames >= min_frames)
    return GreedyPhones(classes[is_phone], end_frames[is_phone], frame_count)


def list_expected_phones(tokens: Sequence[Token], inventory: Inventory) -> ExpectedPhones:
    """Return the phones of the likeliest way to say each token.

    Non-speech annotations are left out. So are silent phones, which `GreedyPhones` lacks too.
    """
    variants = inventory.transcription.variants

    @functools.cache
    def find_usual_class(phone: str) -> int | None:
        """Return the class of the label that transcribers usually write for a phone."""
        labels = variants.get(phone) or variants.get(remove_stress(phone)) or (phone,)
        phone_class = inventory.index(labels[0])
        if phone_class is None or inventory.is_silent[phone_class]:
            return None
        return phone_class

    phones = []
    token_indices = []
    for token_index, token in enumerate(tokens):
        if token.non_speech or not token.readings:
            continue
        for pronunciations in token.readings[0]:
            for phone in pronunciations[0]:
                phone_class = find_usual_class(phone)
                if phone_class is not None:
                    phones.append(phone_class)
                    token_indices.append(token_index)
    return ExpectedPhones(np.array(phones, int), np.array(token_indices, int))


def prune_search(
    recognised: GreedyPhones, expected: ExpectedPhones, token_count: int
) -> tuple[ndarray, list[TokenBand]]:
    """Return the indices of the tokens to keep in the graph, and the bands to search.

    A short transcript keeps all of its tokens and gets no bands, which means a full search.
    """
    text_phones = expected.phones
    if len(text_phones) <= 2 * _KEPT_MARGIN_PHONES:  # The margins of its two ends cover it.
        return np.arange(token_count), []

    # The start and the end of the recording are anchored to those of the text.
    anchors = _find_anchors(recognised.phones, text_phones)
    text_positions = np.array([0, *(anchor.text_position for anchor in anchors), len(text_phones)])
    last_phones = [anchor.recognised_position - 1 for anchor in anchors]
    end_frames = recognised.end_frames[last_phones].tolist()
    end_frames.append(recognised.frame_count)

    # The ends map to the first and past the last token, so tokens without phones there are kept.
    token_by_position = np.concatenate([[0], expected.token_indices[1:], [token_count]])

    def find_tokens_at(offset: int) -> ndarray:
        """Return the token that is `offset` phones after each anchor."""
        return token_by_position[(text_positions + offset).clip(0, len(text_phones))]

    is_kept = np.zeros(token_count, bool)
    first_kept_tokens = find_tokens_at(-_KEPT_MARGIN_PHONES)
    end_kept_tokens = find_tokens_at(_KEPT_MARGIN_PHONES)
    for first_token, end_token in zip(first_kept_tokens, end_kept_tokens, strict=True):
        is_kept[first_token:end_token] = True

    # The band between two anchors also reaches to the next anchor on each side, because the
    # matching may jump over a passage a few phones too early or too late.
    first_tokens = np.append(0, find_tokens_at(-_BAND_MARGIN_PHONES)[:-2])
    end_tokens = np.append(find_tokens_at(_BAND_MARGIN_PHONES)[2:], token_count)
    bands = [TokenBand(*band) for band in zip(end_frames, first_tokens, end_tokens, strict=True)]
    return np.flatnonzero(is_kept), bands


class _Point(NamedTuple):
    """A point of the matching: how many phones of each sequence lie before it, and its state."""

    recognised_position: int
    text_position: int
    state: int


def _find_anchors(recognised_phones: ndarray, text_phones: ndarray) -> list[_Point]:
    """Return the points between chunks at which the best matching matches phones, in order."""
    # The more the text exceeds the speech, the more certain it is that passages are skipped.
    spoken_share = min(len(recognised_phones) / len(text_phones), 1)
    skip_cost = round(_MAX_SKIP_COST * spoken_share)

    def find_points_between(start: _Point, end: _Point) -> list[_Point]:
        """Find the best matching's point in the middle, and then the points in each half."""
        phone_count = end.recognised_position - start.recognised_position
        chunk_count = math.ceil(phone_count / _CHUNK_PHONES)
        if chunk_count < 2:
            return []
        middle_position = start.recognised_position + chunk_count // 2 * _CHUNK_PHONES
        first_half = recognised_phones[start.recognised_position : middle_position]
        second_half = recognised_phones[middle_position : end.recognised_position]
        text = text_phones[start.text_position : end.text_position]

        scores = _score_prefixes(first_half, text, start.state, skip_cost)
        scores += _score_prefixes(second_half[::-1], text[::-1], end.state, skip_cost)[:, ::-1]
        state, text_offset = np.unravel_index(scores.argmax(), scores.shape)
        del scores  # The recursion would keep one such array for each level.
        middle = _Point(middle_position, start.text_position + int(text_offset), int(state))
        return [*find_points_between(start, middle), middle, *find_points_between(middle, end)]

    start = _Point(0, 0, _UNMATCHED)
    end = _Point(len(recognised_phones), len(text_phones), _UNMATCHED)
    return [point for point in find_points_between(start, end) if point.state == _MATCHING]


def _score_prefixes(
    recognised_phones: ndarray, text_phones: ndarray, first_state: int, skip_cost: int
) -> ndarray:
    """Return the best score of matching all recognised phones with each prefix of the text.

    The result is (2, text phones + 1), with a row for each state in which the matching can end.
    """
    scores = np.full((2, len(text_phones) + 1), -_SWITCH_COST, np.int32)
    scores[first_state, 0] = 0
    scores[_UNMATCHED, 1:] = scores[_UNMATCHED, 0] - skip_cost
    scores[_MATCHING, 1:] = scores[_UNMATCHED, 1:] - _SWITCH_COST
    _advance_scores(
        scores, recognised_phones.astype(np.int32), text_phones.astype(np.int32), skip_cost
    )
    return scores


@compiled()
def _advance_scores(
    scores: ndarray, recognised_phones: ndarray, text_phones: ndarray, skip_cost: int
) -> None:
    """Advance the (2, text phones + 1) scores through the recognised phones, in place.

    The inner loop compiles to vector instructions, because it reads only the scores of the previous
    recognised phone, has no test for the start of the text, and keeps its sums in 32 bits.
    """
    unmatched = scores[_UNMATCHED]
    # The score of the matching state after j phones of the text is at index j + 2. The two
    # impossible scores in front let the loop look back over two deletions without a test.
    previous = np.full(len(unmatched) + 2, _IMPOSSIBLE_SCORE, np.int32)
    current = previous.copy()
    current[2:] = scores[_MATCHING]

    for position, phone in enumerate(recognised_phones):
        previous, current = current, previous
        current[2] = max(previous[2] - _INSERTION_COST, unmatched[0] - _SWITCH_COST)
        for j in range(len(text_phones)):
            # Up to two phones of the text are deleted before phone j, which is paired.
            start_score = max(previous[j + 1], np.int32(previous[j] - _DELETION_COST))
            start_score = max(previous[j + 2], np.int32(start_score - _DELETION_COST))
            pair_score = _MATCH_SCORE if text_phones[j] == phone else _SUBSTITUTION_SCORE
            paired = np.int32(start_score + pair_score)
            inserted = np.int32(previous[j + 3] - _INSERTION_COST)
            switched = np.int32(unmatched[j + 1] - _SWITCH_COST)
            current[j + 3] = max(paired, inserted, switched)
            unmatched[j + 1] = max(unmatched[j + 1], np.int32(current[j + 3] - _SWITCH_COST))

        # Text is skipped only between chunks, because this loop cannot be vectorised.
        if (position + 1) % _CHUNK_PHONES == 0:
            best_score = unmatched[0]
            for j in range(len(unmatched)):
                best_score = max(best_score, unmatched[j])
                unmatched[j] = max(unmatched[j], best_score - skip_cost)
                current[j + 2] = max(current[j + 2], unmatched[j] - _SWITCH_COST)
    scores[_MATCHING] = current[2:]
