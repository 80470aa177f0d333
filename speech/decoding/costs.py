"""`Costs`: what an alignment pays for each way in which the speech deviates from its transcript.

graph.py shows which arc of the graph has which cost.
"""

import math
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Costs:
    """The costs and thresholds of alignment. They are in nats, unless a comment names another unit.

    A cost of c nats multiplies a path's probability by exp(-c). A frame here is 10 ms, whatever the
    model's frame rate. `python -m benchmarks.fit_costs` fits the values on transcripts with known
    mistakes, to leave a user the fewest places to correct. The others are marked "not fitted".

    The defaults were fitted for the ready model `english`, and the comments' examples use them. A
    model's file stores only the values that differ, so a new default would change every model.
    """

    # A phone as transcribers sometimes write it, such as a flap for t. This cost is so small
    # that it only decides where the audio fits both labels about equally. It is not fitted.
    variant: float = 1.0
    # Any reading of a token but the first, and any pronunciation of a word but the first.
    alternative_reading: float = 1.4
    # Speaking what looks like a non-speech annotation, a speaker label or a time. It is paid once
    # for the whole annotation, and is less than the gap that would otherwise hold its sound.
    spoken_annotation: float = 12.0

    # A pause between two words. It costs much less than a gap, as the transcript is not wrong.
    pause: float = 4.0
    # Each frame of a pause. Silence in a gap is free, so a gap is cheaper after
    # (gap - pause) / pause_per_frame frames, which is 2.6 s. The value 0 changes the graph: a pause
    # between tokens is then one of the model's own silence phones, and not `Graph.pause_class`.
    pause_per_frame: float = 0.1

    # Starting a gap between two tokens. It equals the cost of skipping one word, so a missing word
    # and an extra word in the transcript count alike. Replacing a word that fits poorly by a gap
    # costs a skip too, so it is rare.
    gap: float = 30.0
    # A gap before the first token or after the last. It is cheaper than `gap`. If a recording
    # opens with music, a short first word is therefore placed after the music, and not before it.
    # It is not fitted.
    edge_gap: float = 15.0
    # Each phone that the free phone loop recognises in a gap, and each frame that is not silent.
    # The loop can match any sound at least as well as the right words, so it needs this handicap.
    gap_per_phone: float = 11.0
    gap_per_frame: float = 0.98

    # Starting a run of tokens that were not spoken. The docstring of graph.py explains these four.
    skip_start: float = 25.0
    # Each token of such a run.
    skip_per_token: float = 5.0
    # A run of any length. It is the cheaper way for more than 15 tokens. It is not fitted.
    skip_passage: float = 100.0
    # A run of any length that begins or ends the transcript.
    skip_edge: float = 25.0
    # Other speech in the place of a token. Only `PROMPT_COSTS` allow it. It is not fitted.
    other_word: float = math.inf

    # The next four shape the scores of the frames, in speech/inference/alignment/emissions.py,
    # which also applies `pause_per_frame`, `gap_per_phone` and `gap_per_frame`.

    # The most that one frame counts against a phone, so that a few frames cannot outweigh a word.
    max_frame_penalty: float = 5.7
    # The errors in the frames of one phone are correlated. So a phone of the free phone loop that
    # lasts n frames counts as at most `base + slope * n` frames. The slope is not fitted.
    effective_frames_base: float = 7.5
    effective_frames_slope: float = 0.03
    # Each frame of silence that is as loud as speech. A model that has learnt to ignore hum would
    # otherwise take a held vowel for silence.
    loud_silence_per_frame: float = 14.0

    # The last four do not affect the path. They decide what an alignment reports as doubtful.

    # A stretch is doubtful if the free phone loop beats the path there by `doubt_threshold`, plus
    # `doubt_per_frame` for each frame. For words, the threshold rises if many of them fit poorly.
    doubt_threshold: float = 40.0
    doubt_per_frame: float = 0.7
    # In frames. A longer phone is doubtful, as it may include another sound. It is not fitted.
    drawn_out_frames: float = 40.0
    # A frame's mismatch is the log ratio of the highest posterior to that of the aligned phone.
    # Above this mean, a transcript fits its recording badly. It is not fitted.
    max_mismatch: float = 1.5

    @property
    def are_for_prompt(self) -> bool:
        """Whether another word may be said for a token, as `PROMPT_COSTS` allow."""
        return self.other_word < math.inf

    def list_changes(self) -> dict[str, float]:
        """Return the costs that differ from the defaults, by name. A model's file stores these."""
        defaults = asdict(Costs())
        return {name: cost for name, cost in asdict(self).items() if cost != defaults[name]}


# For a transcript that is known to be right: the graph has no gaps, and skips no word.
STRICT_COSTS = Costs(gap=math.inf, edge_gap=math.inf, skip_start=math.inf, pause_per_frame=0.0)

# For a prompt that a speaker was asked to read, and may have misread. A transcript may lack or add
# whole passages, but a reader errs word by word. So each skipped word costs about the same. If a
# run were cheaper, it would take in a spoken word next to it. The values were chosen by the second
# table of `python -m benchmarks.mispronunciations --split dev train`. Every model uses them, since
# a cheaper gap in its own costs would turn a wrong word into a skipped word and added speech.
# The ready models' scorers were fitted on these alignments, so fit them again after a change.
PROMPT_COSTS = Costs(
    skip_start=5.0, skip_per_token=25.0, skip_passage=300.0, skip_edge=300.0, other_word=28.0
)

# For a language other than English. Its phones fit less well, whether they are mapped to English
# ones or were learnt from a few corrections. With the default costs, a gap would beat whole
# passages of a right transcript. So a gap and a skip cost more, and a doubt needs more evidence.
# The values were chosen on the dev languages of benchmarks/languages.py.
OTHER_LANGUAGE_COSTS = Costs(
    gap=40.0,
    edge_gap=40.0,
    gap_per_phone=20.0,
    gap_per_frame=4.0,
    skip_start=40.0,
    skip_per_token=8.0,
    skip_passage=200.0,
    skip_edge=100.0,
    max_frame_penalty=9.0,
    loud_silence_per_frame=12.0,
    doubt_threshold=45.0,
    doubt_per_frame=1.0,
    max_mismatch=4.0,
)
