"""The plain data in a result: timed phones and words, and what is known about their recording.

The writers in writers/ read these records. Three of them hold a whole result. Their subclasses in
results.py add the method `save`, which calls a writer:

    AnnotationData   phones                       the base of Annotation
    AlignmentData    phones and words             the base of Alignment
    AssessmentData   phones and words, scored     the base of Assessment

All times are in seconds from the start of the recording. Many field names are also JSON keys.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal, Self, TypeVar

from speech.text.textgrid import Tier

# The reason of a Doubt about words that the audio lacks. alignment/doubts.py has the other reasons.
NOT_SPOKEN = "not spoken"

# The ways in which speech can differ from the phones of its prompt.
PhoneError = Literal["substitution", "deletion", "insertion"]
# A pronunciation score of at least this is good. A phone with an error always has a lower one.
MIN_GOOD_SCORE = 0.8


@dataclass(frozen=True)
class Segment:
    """One phone with its times.

    Attributes:
        confidence: The phone's mean posterior over its frames. It is not calibrated.
        word_index: In an alignment to words, the index of the phone's word in `words`.
        stress: In an alignment to words, a vowel's stress in the dictionary: 1 for primary, 2 for
            secondary and 0 for none.
    """

    phone: str
    start: float
    end: float
    confidence: float
    word_index: int | None = field(default=None, compare=False)
    stress: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ScoredPhone(Segment):
    """A phone with its pronunciation score.

    Attributes:
        expected: The phone that the prompt asks for. None for silence and for an added sound.
        heard: The phone that the model hears in its place. None if its word was skipped.
        score: From 0 to 1. It is 0 for a skipped or added phone, and None for silence.
        error: How the speech differs from the prompt here. None for a right phone and for silence.
    """

    expected: str | None = None
    heard: str | None = None
    score: float | None = None
    error: PhoneError | None = None


@dataclass(frozen=True)
class Added:
    """Speech that the prompt lacks.

    Attributes:
        word: A word that sounds like it, or None if there is none.
        heard: Its recognised phones, separated by spaces.
    """

    word: str | None
    heard: str
    start: float
    end: float


@dataclass(frozen=True)
class Syllable:
    """One syllable with its times.

    Attributes:
        phones: Its phones, separated by spaces.
        word_index: The index of its word in the alignment's `words`.
        stress: The stress of its vowel, as in Segment.
    """

    phones: str
    start: float
    end: float
    word_index: int | None
    stress: int | None


@dataclass(frozen=True)
class Word:
    """One word of a transcript with its times. If it was not spoken, `start` equals `end`.

    Attributes:
        word: The word in lower case.
        confidence: The mean confidence of its phones.
        score: exp(-mismatch) over its frames (see AlignmentData), so 1 if its phones are the
            likeliest ones. It is 0 if the word was not spoken. See also AssessmentData.
        text: The word as the transcript writes it.
        punctuated: `text` with the punctuation around it, for subtitles.
        spaced: Whether a space follows `punctuated` in the transcript. The "semi" of "semi-dark"
            has none.
        line: The index of its line in the transcript.
    """

    word: str
    start: float
    end: float
    confidence: float
    score: float = 1.0
    text: str = ""
    punctuated: str = field(default="", compare=False)
    spaced: bool = field(default=True, compare=False)
    line: int = field(default=0, compare=False)


@dataclass(frozen=True)
class ScoredWord(Word):
    """A word of a prompt. It is `correct` if it has scored phones, and none has an error."""

    correct: bool = False


@dataclass(frozen=True)
class Cue:
    """One subtitle with its times and its spoken words. `text` is in WebVTT's markup."""

    start: float
    end: float
    text: str
    words: list[Word]
    speaker: str = ""


@dataclass(frozen=True)
class RetimedFile:
    """The text of a subtitle file in which only the times are new. `suffix` names its format."""

    suffix: str
    text: str


@dataclass(frozen=True, order=True)
class Doubt:
    """A span of an alignment that the user should check.

    `reason` says why, such as "not in the transcript" or "not spoken: all year".
    """

    start: float
    end: float
    reason: str


@dataclass(frozen=True)
class Ignored:
    """A part of the transcript that looks like non-speech and was not spoken, such as `[cough]`.

    Attributes:
        reason: What it was taken for: "note", "speaker label", "time" or "punctuation".
        next_word_index: Its place in the transcript, as the index in `words` of the word that
            follows it. After the last word, that is `len(words)`.
    """

    text: str
    reason: str
    next_word_index: int = field(default=0, compare=False)


@dataclass(frozen=True, kw_only=True)
class AnnotationData:
    """The timed phones of one recording, and the facts about that recording that writers need."""

    phones: list[Segment]
    duration: float
    warnings: list[str] = field(default_factory=list)
    # The recording's path, or a description such as "The array".
    audio: str = field(default="", compare=False)
    # The channel that was used, counted from 1. None means that the channels were mixed.
    channel: int | None = field(default=None, compare=False)
    # The recording's name in NIST's CTM format. If it is empty, the name is made from `audio`.
    name: str = field(default="", compare=False)


@dataclass(frozen=True, kw_only=True)
class AlignmentData(AnnotationData):
    """The phones and words of a recording that was aligned to its transcript."""

    words: list[Word]
    # The log of the ratio of a frame's highest posterior to that of its aligned phone, averaged
    # over the frames of speech. It is 0 for a perfect fit.
    mismatch: float = 0.0
    # Whether the transcript probably belongs to another recording.
    fits_badly: bool = False
    # The pronunciation that was used for each out-of-vocabulary (OOV) word.
    guessed: dict[str, str] = field(default_factory=dict)
    # For another language than English, the model's phones that stood for each of its own.
    phone_map: dict[str, str] = field(default_factory=dict)
    doubtful: list[Doubt] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)
    # None unless the user asked for syllables.
    syllables: list[Syllable] | None = None
    # The phone labels whose intervals a TextGrid leaves empty. With the option `stress` these are
    # the pauses, which tools that measure vowels would otherwise take for vowels.
    unlabelled: Collection[str | None] = ()
    # If the transcript was a subtitle file, that file with new times, and also its cues, from which
    # the other subtitle formats are written.
    retimed_file: RetimedFile | None = None
    cues: list[Cue] | None = None
    # If the transcript was a TextGrid, its tiers that were not aligned.
    other_tiers: list[Tier] = field(default_factory=list)
    # If a TextGrid or a Kaldi directory gave timed utterances, each speaker's part of the result.
    speakers: dict[str, Self] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class AssessmentData(AlignmentData):
    """An alignment of ScoredPhones and ScoredWords. A word's `score` is its phones' mean."""

    added: list[Added]

    @property
    def score(self) -> float:
        """The mean score of the phones that the prompt expects, from 0 to 1."""
        scores = [
            phone.score or 0.0
            for phone in self.phones
            if isinstance(phone, ScoredPhone) and phone.expected
        ]
        return fmean(scores) if scores else 0.0

    @property
    def skipped(self) -> list[str]:
        """The words of the prompt that were not spoken."""
        return [word.text for word in self.words if word.start == word.end]


PhoneOrWord = TypeVar("PhoneOrWord", bound=Segment | Word)


def select_spoken(items: Iterable[PhoneOrWord]) -> list[PhoneOrWord]:
    """Return the phones or words that have a duration. The others were not spoken."""
    return [item for item in items if item.end > item.start]


def split_by_speaker(alignment: AlignmentData) -> Mapping[str, AlignmentData]:
    """Return each speaker's alignment. Without speakers, the whole alignment has the name ""."""
    return alignment.speakers or {"": alignment}
