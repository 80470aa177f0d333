"""Read speechocean762, a corpus of learners' English (Zhang et al., Interspeech 2021).

It has a train and a test directory in Kaldi's format. Its file scores.json lists each word's
expected phones, with the mean of five experts' scores for each phone.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from speech.data.corpora.formats.kaldi import read_kaldi
from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError
from speech.files import read_text
from speech.text.arpabet import remove_stress

# Each expert scores a phone from 0 to 2, where 2 is correct and 1 is a heavy accent. A phone counts
# as correct if its mean score is at least this: four scores of 2, and one of 1.
_MIN_CORRECT_SCORE = 1.8
_MAX_SCORES_FILE_BYTES = 64 * 2**20


def _split_if_text(phones: Any) -> Any:
    """Return a word's phones as a list. Some releases of the corpus give them as one string."""
    return phones.split() if isinstance(phones, str) else phones


class RatedWord(BaseModel):
    """A word in scores.json: its expected phones in ARPAbet, and a mean score for each phone."""

    text: str
    phones: Annotated[list[str], BeforeValidator(_split_if_text)]
    scores: list[float] = Field(alias="phones-accuracy")


class _ScoredUtterance(BaseModel):
    """An utterance in scores.json. Its other fields are not needed."""

    words: list[RatedWord]


def read_speechocean(context: ReaderContext) -> Iterator[Utterance]:
    """Yield the utterances with their expected phones, and mark the mispronounced phones.

    The corpus has no dev split, so some of its training speakers are assigned to one.
    """
    words_by_id = read_scores(context.root)
    utterances = list(read_kaldi(context))
    dev_speakers = _choose_dev_speakers(utterances)
    for utterance in utterances:
        words = words_by_id.get(utterance.id, [])
        if not words or any(len(word.phones) != len(word.scores) for word in words):
            context.findings.problems.append(
                f"{context.root}: scores.json lacks scores of {utterance.id}. Copy it again."
            )
            continue
        # The stress marks are unreliable: every word of one syllable is marked as unstressed.
        phones = [remove_stress(phone) for word in words for phone in word.phones]
        scores = [score for word in words for score in word.scores]
        mispronounced = [index for index, score in enumerate(scores) if score < _MIN_CORRECT_SCORE]
        is_dev = utterance.speaker in dev_speakers
        yield replace(
            utterance,
            phones=tuple(phones),
            mispronounced=tuple(mispronounced),
            predefined_split="dev" if is_dev else utterance.predefined_split,
        )


def read_scores(root: Path) -> dict[str, list[RatedWord]]:
    """Return the scored words by utterance id. scores.json is in `root`, or one folder below."""
    path = next(root.glob("*/scores.json"), root / "scores.json")
    text = read_text(path, _MAX_SCORES_FILE_BYTES)
    try:
        utterance_by_id = TypeAdapter(dict[str, _ScoredUtterance]).validate_json(text)
    except ValidationError as error:
        first_error = error.errors()[0]
        position = ".".join(map(str, first_error["loc"])) or "its start"
        raise CorpusError(
            f"{path}: is not the corpus's file of scores ({first_error['msg']}, at {position}). "
            "Copy it again."
        ) from None
    return {utterance_id: scored.words for utterance_id, scored in utterance_by_id.items()}


def _choose_dev_speakers(utterances: list[Utterance]) -> set[str]:
    """Return two of every five training speakers, because the corpus has no dev split."""
    training_speakers = sorted(
        {utterance.speaker for utterance in utterances if utterance.predefined_split == "train"}
    )
    return set(training_speakers[1::5] + training_speakers[3::5])
