"""speechocean762: Kaldi directories of learners' English, and five experts' score of each phone."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from speech.data.corpora.formats.kaldi import read_kaldi
from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError
from speech.files import read_text
from speech.text.arpabet import unstressed

RIGHT = 1.8  # The mean of five scores from 0 to 2, when at most one expert heard an accent.


class ScoredWord(BaseModel):
    text: str
    # Its releases have the phones as one text, or as a list.
    phones: Annotated[list[str], BeforeValidator(lambda p: p.split() if isinstance(p, str) else p)]
    scores: list[float] = Field(alias="phones-accuracy")


class _Entry(BaseModel):
    words: list[ScoredWord]


def read_scores(root: Path) -> dict[str, list[ScoredWord]]:
    path = next(iter(root.glob("*/scores.json")), root / "scores.json")
    try:
        entries = TypeAdapter(dict[str, _Entry]).validate_json(read_text(path, 64 << 20))
    except ValidationError as error:
        fault = error.errors()[0]
        raise CorpusError(
            f"{path}: is not the corpus's file of scores ({fault['msg']}, at "
            f"{'.'.join(map(str, fault['loc'])) or 'its start'}). Copy it again."
        ) from None
    return {name: entry.words for name, entry in entries.items()}


def read_speechocean(reading: ReaderContext) -> Iterator[Utterance]:
    """It has no dev part, so two of every five training speakers become one."""
    scored, utterances = read_scores(reading.root), list(read_kaldi(reading))
    speakers = sorted({utterance.speaker for utterance in utterances if utterance.part == "train"})
    dev = {*speakers[1::5], *speakers[3::5]}
    for utterance in utterances:
        words = scored.get(utterance.id, [])
        if not words or any(len(word.phones) != len(word.scores) for word in words):
            reading.findings.problems.append(
                f"{reading.root}: scores.json lacks scores of {utterance.id}. Copy it again."
            )
            continue
        scores = [score for word in words for score in word.scores]
        yield replace(
            utterance,
            # Its stress marks are left out, as words of one syllable are all marked unstressed.
            phones=tuple(unstressed(phone) for word in words for phone in word.phones),
            mispronounced=tuple(index for index, score in enumerate(scores) if score < RIGHT),
            part="dev" if utterance.speaker in dev else utterance.part,
        )
