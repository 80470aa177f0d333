"""Prune the alignment of a long recording, by finding roughly where in the transcript it is.

Without pruning, forced alignment compares every frame with every word. But a free phone loop, a
search in which any phone may follow any other, has already recognised the recording's phones. They
have errors, but they are enough to follow the transcript's tokens, which are its written words:

1. Match. Each chunk of 80 recognised phones is looked up in the transcript's phones, by the phone
   trigrams that they share. A position with many shared trigrams is a candidate for an anchor.
2. Chain. A beam search picks the best chain of anchors that moves forward in both sequences. A
   chunk that matches nowhere, such as music or speech that the transcript lacks, gets no anchor.
3. Prune. Between two anchors, only a band of tokens is searched: those between the anchors, and a
   margin on each side. Tokens that are far from every anchor are left out of the graph, so a
   chapter can be aligned to the text of a whole book.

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
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from speech.text.arpabet import remove_stress
from speech.text.front_end import Token
from speech.text.inventory import Inventory

# A chunk of this many recognised phones, which is several seconds of speech, gets one anchor.
_CHUNK_PHONES = 80
# Inserted and deleted phones shift a chunk's matches against each other. Each match votes for
# the chunk's position, so votes are counted in bins this wide, and two neighbouring bins are added.
_BIN_PHONES = 8
_MIN_CANDIDATE_SHARE = 0.5  # A candidate has more than this share of its chunk's highest vote.

# An anchor adds its votes, which are in nats, to a chain's score. This much is subtracted, so that
# matches by chance gain little.
_ANCHOR_COST = 20.0
# In nats, for each unit of log(1 + drift in chunks). Drift is how much further a chain moves in one
# sequence than in the other. The logarithm keeps a jump over a long unspoken passage affordable.
_DRIFT_COST = 20.0
_BEAM_SIZE = 256  # Chains.

# A band extends this many phones of the transcript past its anchors, whose positions are rough.
_BAND_MARGIN_PHONES = 80
# A token stays in the graph if it is within this many phones of an anchor or an end of the text.
_KEPT_MARGIN_PHONES = 400


class PhoneLoop(NamedTuple):
    """What a free phone loop has recognised in a recording.

    Attributes:
        phones: The class of each phone on its best path. Silences are omitted.
        end_frames: The frame after each of those phones.
        is_sound: For each frame, whether the path is in such a phone and not in silence.
    """

    phones: ndarray
    end_frames: ndarray
    is_sound: ndarray


class TokenBand(NamedTuple):
    """The tokens that are searched from the end of the band before up to `end_frame`."""

    end_frame: int
    first_token: int
    end_token: int


class ExpectedPhones(NamedTuple):
    """The classes of the phones that a transcript most likely has, and each one's token."""

    phones: ndarray
    token_indices: ndarray


def list_expected_phones(tokens: Sequence[Token], inventory: Inventory) -> ExpectedPhones:
    """Return the phones of the likeliest way to say each token.

    Non-speech annotations are left out. So are silent phones, which `PhoneLoop` lacks too.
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
    phone_loop: PhoneLoop, expected: ExpectedPhones, token_count: int
) -> tuple[ndarray, list[TokenBand]]:
    """Return the indices of the tokens to keep in the graph, and the bands to search.

    A short transcript keeps all of its tokens and gets no bands, which means a full search.
    """
    text_phones = expected.phones
    if len(text_phones) <= 2 * _KEPT_MARGIN_PHONES:  # The margins of its two ends cover it.
        return np.arange(token_count), []

    # The start and the end of the recording are anchored to those of the text.
    anchors = _find_anchors(phone_loop.phones, text_phones)
    text_positions = np.array([0, *(anchor.text_position for anchor in anchors), len(text_phones)])
    end_frames = [int(phone_loop.end_frames[anchor.recognised_position]) for anchor in anchors]
    end_frames.append(len(phone_loop.is_sound))

    # The two ends of the text also cover any tokens there that have no phones.
    token_by_position = np.concatenate([[0], expected.token_indices[1:], [token_count]])

    def find_tokens_at(offset: int) -> ndarray:
        """Return the token that is `offset` phones after each anchor."""
        return token_by_position[(text_positions + offset).clip(0, len(text_phones))]

    is_kept = np.zeros(token_count, bool)
    first_kept_tokens = find_tokens_at(-_KEPT_MARGIN_PHONES)
    end_kept_tokens = find_tokens_at(_KEPT_MARGIN_PHONES)
    for first_token, end_token in zip(first_kept_tokens, end_kept_tokens, strict=True):
        is_kept[first_token:end_token] = True

    # A band reaches from just before one anchor to just after the next.
    first_tokens = find_tokens_at(-_BAND_MARGIN_PHONES)[:-1]
    end_tokens = find_tokens_at(_BAND_MARGIN_PHONES)[1:]
    bands = [TokenBand(*band) for band in zip(end_frames, first_tokens, end_tokens, strict=True)]
    return np.flatnonzero(is_kept), bands


class _Anchor(NamedTuple):
    """A recognised phone and a phone of the transcript that are at about the same place."""

    recognised_position: int
    text_position: int


class _Chain(NamedTuple):
    """A sequence of anchors, as a linked list. The empty chain has no `previous`."""

    score: float
    last_anchor: _Anchor
    previous: "_Chain | None"


def _find_anchors(recognised_phones: ndarray, text_phones: ndarray) -> list[_Anchor]:
    """Return the best chain of anchors, in order. It is empty if nothing matches well enough."""
    matches = _TrigramMatches(recognised_phones, text_phones)
    beam = [_Chain(score=0.0, last_anchor=_Anchor(0, 0), previous=None)]
    for chunk_start in range(0, len(matches), _CHUNK_PHONES):
        chunk = np.arange(chunk_start, min(chunk_start + _CHUNK_PHONES, len(matches)))
        chunk_middle = int(chunk[len(chunk) // 2])
        text_positions, votes = matches.locate_chunk(chunk, chunk_middle)
        # The chains also stay in the beam as they are, because a chunk need not get an anchor.
        beam += _extend_chains(beam, chunk_middle, text_positions, votes)
        beam.sort(key=lambda chain: chain.score, reverse=True)
        del beam[_BEAM_SIZE:]

    reversed_anchors = []
    chain = beam[0]
    while chain.previous is not None:
        reversed_anchors.append(chain.last_anchor)
        chain = chain.previous
    return reversed_anchors[::-1]


def _extend_chains(
    chains: Sequence[_Chain], recognised_position: int, text_positions: ndarray, votes: ndarray
) -> list[_Chain]:
    """Return a new chain for each candidate anchor, which continues the chain that suits it best.

    The candidates pair `recognised_position` with each of `text_positions`.
    """
    chain_scores = np.array([chain.score for chain in chains])
    last_recognised = np.array([chain.last_anchor.recognised_position for chain in chains])
    last_in_text = np.array([chain.last_anchor.text_position for chain in chains])

    recognised_advance = recognised_position - last_recognised
    text_advance = text_positions[:, None] - last_in_text  # (candidates, chains)
    drift_in_chunks = np.abs(text_advance - recognised_advance) / _CHUNK_PHONES
    link_scores = chain_scores - _DRIFT_COST * np.log1p(drift_in_chunks)
    link_scores[text_advance <= 0] = -np.inf

    best_chains = link_scores.argmax(1).tolist()
    scores = (link_scores.max(1) + votes - _ANCHOR_COST).tolist()
    anchors = [_Anchor(recognised_position, position) for position in text_positions.tolist()]
    return [
        _Chain(score, anchor, previous=chains[best_chain])
        for score, anchor, best_chain in zip(scores, anchors, best_chains, strict=True)
    ]


class _TrigramMatches:
    """Where in the transcript each trigram of recognised phones occurs.

    The position of a trigram is that of its first phone. The length is the number of recognised
    trigrams.
    """

    def __init__(self, recognised_phones: ndarray, text_phones: ndarray) -> None:
        self._text_length = len(text_phones)
        phone_count = 1 + max(recognised_phones.max(initial=0), text_phones.max())
        recognised_trigrams = _encode_trigrams(recognised_phones, phone_count)
        text_trigrams = _encode_trigrams(text_phones, phone_count)

        # Recognised trigram i occurs at `_text_positions[_first_matches[i] : _end_matches[i]]`.
        self._text_positions = text_trigrams.argsort(kind="stable")
        sorted_trigrams = text_trigrams[self._text_positions]
        self._first_matches = sorted_trigrams.searchsorted(recognised_trigrams, "left")
        self._end_matches = sorted_trigrams.searchsorted(recognised_trigrams, "right")

    def __len__(self) -> int:
        return len(self._first_matches)

    def locate_chunk(self, chunk: ndarray, chunk_middle: int) -> tuple[ndarray, ndarray]:
        """Return the text positions at which a chunk's middle may be, and their votes in nats.

        `chunk` holds the positions of consecutive recognised trigrams. Each match of one of them
        votes for the position that it implies for the middle. The true matches all agree.
        """
        first_matches = self._first_matches[chunk]
        end_matches = self._end_matches[chunk]
        match_ranges = zip(first_matches, end_matches, strict=True)
        matches = np.concatenate([self._text_positions[first:end] for first, end in match_ranges])
        match_counts = end_matches - first_matches
        distances_from_middle = (chunk - chunk_middle).repeat(match_counts)
        implied_middles = (matches - distances_from_middle).clip(0, self._text_length - 1)

        # A rare trigram is better evidence than a common one, so a vote is the trigram's surprisal.
        surprisals = np.log(self._text_length / match_counts.repeat(match_counts))
        bin_count = 2 + self._text_length // _BIN_PHONES
        bin_votes = np.bincount(implied_middles // _BIN_PHONES, surprisals, minlength=bin_count)
        pair_votes = bin_votes[:-1] + bin_votes[1:]

        best_pairs = np.flatnonzero(pair_votes > _MIN_CANDIDATE_SHARE * pair_votes.max())
        pair_centres = (best_pairs + 1) * _BIN_PHONES
        return pair_centres.clip(max=self._text_length - 1), pair_votes[best_pairs]


def _encode_trigrams(phones: ndarray, phone_count: int) -> ndarray:
    """Return one number for each three consecutive phones, which are its digits."""
    return (phones[:-2] * phone_count + phones[1:-1]) * phone_count + phones[2:]
