"""Find the stretches of an alignment that the user should check, each with its reason.

The free phone loop is a search without a transcript, in which any phone may follow any other. Its
*lead* in a frame is its score minus that of the aligned path, in nats and after its costs.

- `find_untranscribed_sounds` finds the stretches between words with a large lead. They are sound
  that the transcript lacks.
- `find_poorly_fitting_tokens` finds the words with a large lead, which must also stand out from the
  recording's other words.
- `choose_reasons` adds all other reasons to doubt a word, and `build_word_doubts` reports them.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.decoding.costs import Costs
from speech.decoding.forced import collapse_runs, expand_to_frames
from speech.decoding.graph import NO_TOKEN
from speech.decoding.viterbi import viterbi
from speech.inference.alignment.emissions import COST_FRAMES_PER_SECOND, Emissions
from speech.inference.alignment.segments import Segments
from speech.inference.records import NOT_SPOKEN
from speech.inference.results import Doubt, Word
from speech.text.front_end import HESITATION, SPOKEN_NOISE_READINGS, Token

# The reasons, as results show them.
NOT_IN_TRANSCRIPT = "not in the transcript"
NO_PRONUNCIATION = "no pronunciation"
POOR_FIT = "poor fit"
UNCERTAIN_PLACE = "uncertain place"
DRAWN_OUT = "drawn out"

# With a weak model, the phone loop leads in parts of many right words. So a poor fit needs this
# multiple of the upper quartile of the words' leads. Few transcripts have mistakes in a quarter of
# their words, so that quartile measures the model.
_POOR_FIT_LEAD_RATIO = 9.0
_UPPER_QUARTILE = 0.75
_MIN_WORDS_FOR_QUARTILE = 100
# The threshold rises at most by this factor, so a transcript that is wrong throughout is doubted.
_MAX_THRESHOLD_FACTOR = 2.5

# A sound between words that is no longer than this may be a breath, and is not reported.
_MAX_BREATH_SECONDS = 0.15
# An untranscribed sound below this length may be a false start or a repeat of the word next to it.
_MAX_FALSE_START_SECONDS = 1.2
# Next to a longer one, a run of words with fewer phones than this in all could also lie inside it.
_MIN_PHONES_FOR_CERTAIN_PLACE = 14
# A drawn-out phone is over this many times as long as the median phone, so slow speech has none.
_DRAWN_OUT_LENGTH_RATIO = 5

# A doubt about unspoken words is widened by this on each side, so that it always has a length.
_UNSPOKEN_MARGIN_SECONDS = 0.05
# If their neighbours leave a pause shorter than this, a second speaker may have said the words at
# the same time as the neighbours. The margin is then an estimate of the words' duration.
_MIN_PAUSE_SECONDS = 0.2
_SECONDS_PER_LETTER = 0.07
_MAX_UNSPOKEN_MARGIN_SECONDS = 1.0

# A reason quotes up to this many words. Of a longer run it quotes the beginning and the end.
_MAX_QUOTED_WORDS = 12
_TIME_DECIMALS = 4


def find_poorly_fitting_tokens(
    leads: np.ndarray, frame_tokens: np.ndarray, costs: Costs
) -> set[int]:
    """Return the tokens in stretches that fit badly, and much worse than most words do.

    For each frame, `leads` has the phone loop's lead in nats, and `frame_tokens` the token's index.
    """
    is_in_word = frame_tokens != NO_TOKEN
    _, word_starts = collapse_runs(frame_tokens[is_in_word])
    leads_by_word = np.split(leads[is_in_word], word_starts[1:])
    word_leads = [_find_largest_sum(frame_leads) for frame_leads in leads_by_word]

    threshold = costs.doubt_threshold
    if len(word_leads) >= _MIN_WORDS_FOR_QUARTILE:
        quartile_lead = float(np.quantile(word_leads, _UPPER_QUARTILE))
        threshold = max(threshold, _POOR_FIT_LEAD_RATIO * quartile_lead)
        threshold = min(threshold, _MAX_THRESHOLD_FACTOR * costs.doubt_threshold)
    is_poor_fit = _find_leading_stretches(leads, threshold)
    return set(frame_tokens[is_poor_fit].tolist()) - {NO_TOKEN}


def _find_largest_sum(values: np.ndarray) -> float:
    """Return the largest sum of consecutive values, or 0 if all are negative."""
    sums = np.append(0, values.cumsum())
    return float(np.max(sums - np.minimum.accumulate(sums)))


def _measure_loop_leads(segments: Segments, emissions: Emissions, costs: Costs) -> np.ndarray:
    """Return by how many nats the free phone loop beats the path in each frame."""
    # In the emissions, the loop scores 0 and has paid up to `gap_per_frame` for each frame of
    # sound. Here it gets that whole amount back, so sound that is like no phone has a larger lead.
    # It pays `doubt_per_frame` instead, for every frame.
    loop_frame_costs = np.where(emissions.phone_loop.is_sound, costs.gap_per_frame, 0)
    loop_scores = emissions.frame_weights * (loop_frame_costs - costs.doubt_per_frame)
    return loop_scores - segments.frame_scores


def _find_leading_stretches(leads: np.ndarray, threshold: float) -> np.ndarray:
    """Return, for each frame, whether it lies in a stretch whose leads add up to over `threshold`.

    A Viterbi search with two states finds them: state 0 follows the path, and state 1 the loop.
    """
    frame_count = len(leads)
    scores = np.column_stack([-leads, np.zeros(frame_count)])
    # The rows are from state 0, state 1 and the start. The columns are to 0, 1 and the end.
    transitions = np.tile([0.0, -threshold, 0.0], (3, 1))
    min_frames = np.ones(2, int)
    states, starts = viterbi(scores, transitions, min_frames, columns_per_phone=1)
    return expand_to_frames(states, starts, frame_count) == 1


def find_untranscribed_sounds(
    segments: Segments, emissions: Emissions, costs: Costs, duration: float
) -> dict[int, Doubt]:
    """Return a doubt for each segment between tokens that holds sound, by the segment's index.

    A frame is doubtful if it lies in a stretch whose leads add up to over `costs.doubt_threshold`.
    The doubt reaches from the segment's first doubtful frame of sound to its last. `duration` is
    the recording's, in seconds.
    """
    leads = _measure_loop_leads(segments, emissions, costs)
    is_doubtful = _find_leading_stretches(leads, costs.doubt_threshold)
    is_doubtful_sound = is_doubtful & emissions.phone_loop.is_sound
    segment_ends = segments.ends
    doubts = {}
    for index in np.flatnonzero(segments.token_indices == NO_TOKEN).tolist():
        first_frame = segments.starts[index]
        frames = first_frame + np.flatnonzero(is_doubtful_sound[first_frame : segment_ends[index]])
        if not len(frames):
            continue
        boundary_samples = emissions.grid.starts(np.array([frames[0], frames[-1] + 1]))
        start, end = np.minimum(boundary_samples / SAMPLE_RATE, duration).tolist()
        if end - start > _MAX_BREATH_SECONDS:
            doubts[index] = Doubt(start, end, NOT_IN_TRANSCRIPT)
    return doubts


def choose_reasons(
    tokens: Mapping[int, Token],
    segments: Segments,
    emissions: Emissions,
    untranscribed_sounds: Mapping[int, Doubt],
    costs: Costs,
) -> list[str | None]:
    """Return the most serious reason to doubt each of `tokens`, or None where there is none.

    The keys of `tokens` are their indices in the transcript.
    """
    leads = _measure_loop_leads(segments, emissions, costs)
    frame_tokens = expand_to_frames(segments.token_indices, segments.starts, len(leads))
    poorly_fitting = find_poorly_fitting_tokens(leads, frame_tokens, costs)
    uncertainly_placed = _find_uncertainly_placed_tokens(segments, untranscribed_sounds)
    drawn_out = _find_drawn_out_tokens(segments, emissions, costs)

    reasons: list[str | None] = []
    for token_index, token in tokens.items():
        if token.readings == SPOKEN_NOISE_READINGS:
            reasons.append(NO_PRONUNCIATION)
        elif token_index in poorly_fitting:
            reasons.append(POOR_FIT)
        elif token_index in uncertainly_placed:
            reasons.append(UNCERTAIN_PLACE)
        elif token_index in drawn_out and not HESITATION.fullmatch(token.word):  # "Uh" is long.
            reasons.append(DRAWN_OUT)
        else:
            reasons.append(None)
    return reasons


def _find_drawn_out_tokens(segments: Segments, emissions: Emissions, costs: Costs) -> set[int]:
    """Return the tokens with a phone that is very long, both in seconds and for this speaker."""
    is_phone = (segments.token_indices != NO_TOKEN) & (segments.classes < len(emissions.inventory))
    if not is_phone.any():
        return set()
    sample_counts = (segments.ends - segments.starts)[is_phone] * emissions.grid.hop
    frames_of_10_ms = COST_FRAMES_PER_SECOND * sample_counts / SAMPLE_RATE
    is_long = frames_of_10_ms > costs.drawn_out_frames
    is_long_for_speaker = sample_counts > _DRAWN_OUT_LENGTH_RATIO * np.median(sample_counts)
    return set(segments.token_indices[is_phone][is_long & is_long_for_speaker].tolist())


def _find_uncertainly_placed_tokens(
    segments: Segments, untranscribed_sounds: Mapping[int, Doubt]
) -> set[int]:
    """Return the tokens that could also lie in an untranscribed sound next to them.

    The untranscribed sounds divide the alignment into runs of words. Next to a short sound, the
    nearest token is uncertain. Next to a long sound, all tokens of a run with few phones are.
    """
    uncertain_tokens: set[int] = set()
    dividers = [-1, *untranscribed_sounds, len(segments)]  # Indices of segments.
    for before, after in itertools.pairwise(dividers):
        run = segments.token_indices[before + 1 : after]
        token_by_phone = run[run != NO_TOKEN].tolist()
        if not token_by_phone:
            continue
        for divider, nearest_token in ((before, token_by_phone[0]), (after, token_by_phone[-1])):
            sound = untranscribed_sounds.get(divider)
            if sound is None:  # This side is an end of the recording.
                continue
            if sound.end - sound.start < _MAX_FALSE_START_SECONDS:
                uncertain_tokens.add(nearest_token)
            elif len(token_by_phone) < _MIN_PHONES_FOR_CERTAIN_PLACE:
                uncertain_tokens.update(token_by_phone)
    return uncertain_tokens


def build_word_doubts(
    words: Sequence[Word], reasons: Sequence[str | None], duration: float
) -> list[Doubt]:
    """Return one doubt for each run of words with the same reason, such as "poor fit: dark suit".

    `reasons` has an entry for each word. It is replaced by NOT_SPOKEN for a word without a length.
    """

    def get_reason(word_index: int) -> str | None:
        word = words[word_index]
        return NOT_SPOKEN if word.start == word.end else reasons[word_index]

    doubts = []
    for reason, group in itertools.groupby(range(len(words)), key=get_reason):
        if reason is None:
            continue
        word_indices = list(group)
        next_index = word_indices[-1] + 1
        run = words[word_indices[0] : next_index]
        start, end = run[0].start, run[-1].end
        if reason == NOT_SPOKEN:
            next_start = words[next_index].start if next_index < len(words) else duration
            start, end = _locate_unspoken_words(run, next_start)
        end = min(round(end, _TIME_DECIMALS), duration)
        doubts.append(Doubt(round(start, _TIME_DECIMALS), end, f"{reason}: {_quote_words(run)}"))
    return doubts


def _locate_unspoken_words(words: Sequence[Word], next_start: float) -> tuple[float, float]:
    """Return the start and end of the time between the words' spoken neighbours, with a margin."""
    previous_end = words[0].start  # An unspoken word lies at the end of the last spoken one.
    margin = _UNSPOKEN_MARGIN_SECONDS
    if next_start - previous_end < _MIN_PAUSE_SECONDS:
        letter_count = sum(len(word.word) for word in words)
        margin = min(_SECONDS_PER_LETTER * letter_count, _MAX_UNSPOKEN_MARGIN_SECONDS)
    return max(previous_end - margin, 0.0), next_start + margin


def _quote_words(words: Sequence[Word]) -> str:
    """Return the words as they are written, with "..." for the middle of a long run."""
    texts = [word.text for word in words]
    if len(texts) > _MAX_QUOTED_WORDS:
        half = _MAX_QUOTED_WORDS // 2
        texts = [*texts[:half], "...", *texts[-(half - 1) :]]  # The dots count as a word.
    return " ".join(texts)
