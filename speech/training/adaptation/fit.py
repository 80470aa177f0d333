"""Find the TextGrids that do not fit their audio, such as those of other recordings.

A low score from the model does not show that, because the model may be poor at the speaker or the
language. So the score of the words at the user's times is compared with two other scores of the
same words from the same model, one for each kind of mistake:

- Wrong times: forced alignment puts the words elsewhere, and its score is far higher.
- Wrong words: the score is low, and about as low as by chance. The score by chance is that of the
  same words and times, with the frames in reverse order.

A model that can tell little about a recording gives similar scores to all phones and all times.
Neither test is then met, and the TextGrid is kept.

Scores are log likelihoods in nats, relative to the best class of each frame, so none is above zero.
`python -m benchmarks.misfits` counts what the thresholds leave out.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.decoding.costs import STRICT_COSTS
from speech.decoding.forced import START, Arc, expand_to_frames
from speech.decoding.graph import NO_TOKEN, Graph
from speech.errors import AlignmentError, format_count
from speech.model.model import Model
from speech.text.front_end import Tokenizer
from speech.text.label_files import Interval
from speech.text.lexicon import Lexicon
from speech.training.adaptation.corrections import (
    Correction,
    build_label_graph,
    find_frames,
    group_by_audio,
    search_graph,
)

# The times are wrong if forced alignment exceeds all three of these limits.
# The share of the words' frames that forced alignment gives to another word or to a pause.
_MAX_MISPLACED_SHARE = 0.25
# The length of those frames. One phone that the model misjudges can misplace this much.
_MAX_MISPLACED_SECONDS = 0.4
# The score of forced alignment minus the user's, in nats for each frame of the words.
_MAX_SCORE_LEAD = 1.75

# The words are wrong if the user's cost, which is the negated score, exceeds both of these limits.
_MAX_FRAME_COST = 3.5  # In nats for each frame of the words.
_MAX_COST_RATIO_TO_CHANCE = 0.75  # 1 is the cost by chance, and 0 is a perfect fit.
_MIN_WORD_SECONDS = 1.0  # With less speech, the score by chance varies too much for this test.

logger = logging.getLogger(__name__)


class _Fit(NamedTuple):
    """How well the user's times fit some audio. Each field is a sum over frames."""

    word_frames: float  # The number of frames inside the user's words.
    misplaced_frames: float  # Those that forced alignment does not give to the same word.
    user_score: float  # The score of the words' frames, at the user's times.
    chance_score: float  # The same, with those frames in reverse order.
    score_lead: float  # Forced alignment's score minus the user's, over all frames.


def find_misfits(
    corrections: Sequence[Correction], model: Model, lexicon: Lexicon
) -> dict[Path, str]:
    """Return the recordings whose TextGrids do not fit them, each with the reason."""
    tokenizer = Tokenizer(lexicon, model.inventory)
    frame_seconds = model.grid.hop / SAMPLE_RATE
    reasons = {}
    unchecked_count = 0
    for audio, recording_corrections in group_by_audio(corrections).items():
        try:
            fits = [_measure_fit(each, model, tokenizer) for each in recording_corrections]
        except AlignmentError:
            unchecked_count += 1
            continue
        reason = _explain_misfit(_Fit(*np.sum(fits, axis=0)), frame_seconds)
        if reason:
            reasons[audio] = reason
    if unchecked_count:
        logger.warning(
            "The model lacks phones of the words in %s, so it cannot check that they fit their "
            "audio. Check that yourself.",
            format_count(unchecked_count, "TextGrid"),
        )
    return reasons


def _explain_misfit(fit: _Fit, frame_seconds: float) -> str | None:
    """Return why a recording's TextGrid does not fit it, or None if it may fit."""
    has_enough_speech = fit.word_frames * frame_seconds >= _MIN_WORD_SECONDS
    user_cost = -fit.user_score
    chance_cost = -fit.chance_score
    is_score_low = user_cost > _MAX_FRAME_COST * fit.word_frames
    is_near_chance = user_cost > _MAX_COST_RATIO_TO_CHANCE * chance_cost
    if has_enough_speech and is_score_low and is_near_chance:
        return "its TextGrid's words are not what is said at their times"

    max_misplaced_frames = max(
        _MAX_MISPLACED_SHARE * fit.word_frames, _MAX_MISPLACED_SECONDS / frame_seconds
    )
    is_misplaced = fit.misplaced_frames > max_misplaced_frames
    other_times_fit_far_better = fit.score_lead > _MAX_SCORE_LEAD * fit.word_frames
    if is_misplaced and other_times_fit_far_better:
        return "its TextGrid's words are said at other times"
    return None


def _measure_fit(correction: Correction, model: Model, tokenizer: Tokenizer) -> _Fit:
    """Score one utterance's words at the user's times, by forced alignment, and by chance."""
    scores = model.decoder.frame_scores(model.compute_log_probs(correction.utterance.read()))
    scores = scores - scores.max(axis=1, keepdims=True)  # (frames, phones * states)
    words = correction.words

    user_word_by_frame = np.full(len(scores), NO_TOKEN)
    for word_index, word in enumerate(words):
        user_word_by_frame[find_frames(word, model, len(scores))] = word_index
    is_in_word = user_word_by_frame != NO_TOKEN
    user_scores = _score_at_user_times(words, scores, model, tokenizer)

    # Only the words' frames are reversed, so that no word falls on the silence around them.
    reversed_scores = scores.copy()
    reversed_scores[is_in_word] = scores[is_in_word][::-1]
    chance_scores = _score_at_user_times(words, reversed_scores, model, tokenizer)

    best_alignment = _align_freely(words, scores, model, tokenizer)
    best_scores, best_word_by_frame = best_alignment or (user_scores, user_word_by_frame)
    return _Fit(
        word_frames=is_in_word.sum(),
        misplaced_frames=(best_word_by_frame != user_word_by_frame)[is_in_word].sum(),
        user_score=user_scores[is_in_word].sum(),
        chance_score=chance_scores[is_in_word].sum(),
        score_lead=best_scores.sum() - user_scores.sum(),
    )


def _score_at_user_times(
    words: Sequence[Interval], scores: np.ndarray, model: Model, tokenizer: Tokenizer
) -> np.ndarray:
    """Return each frame's score, with each word aligned within its times and silence elsewhere.

    A word that is too short for its phones gets the best score, 0, so it counts against nothing.
    """
    state_scores = scores.reshape(len(scores), -1, model.head.states)
    frame_scores = state_scores[:, model.inventory.is_silent].max(axis=(1, 2))
    for word in words:
        frames = find_frames(word, model, len(scores))
        graph, final_arcs = build_label_graph(word.label, tokenizer, model)
        path = search_graph(graph, final_arcs, scores[frames], model)
        frame_scores[frames] = _score_path(scores[frames], path.column_by_frame) if path else 0
    return frame_scores


def _align_freely(
    words: Sequence[Interval], scores: np.ndarray, model: Model, tokenizer: Tokenizer
) -> tuple[np.ndarray, np.ndarray] | None:
    """Force-align the words at any times, and return each frame's score and word index.

    No word may be skipped. The result is None if the frames are too few for the words.
    """
    graph = Graph(model.inventory, STRICT_COSTS)
    arcs: list[Arc] = graph.add_optional_pause_or_gap([(START, 0.0)])
    for word_index, word in enumerate(words):
        for token in tokenizer.list_spoken_tokens(word.label):
            arcs = graph.add_token(token, arcs, word_index)
        arcs = graph.add_optional_pause_or_gap(arcs)
    path = search_graph(graph, arcs, scores, model)
    if path is None:
        return None
    word_indices = np.array(graph.token_by_unit)[path.units]
    word_by_frame = expand_to_frames(word_indices, path.starts, len(scores))
    return _score_path(scores, path.column_by_frame), word_by_frame


def _score_path(scores: np.ndarray, column_by_frame: np.ndarray) -> np.ndarray:
    """Return the score of a path in each frame."""
    return scores[np.arange(len(scores)), column_by_frame]
