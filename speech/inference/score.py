"""Each phone of a prompt beside the one that was heard, with skipped and added words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from speech.audio import SAMPLE_RATE
from speech.decoding.pruning import list_expected_phones
from speech.inference.alignment.aligner import Aligned, Aligner
from speech.inference.alignment.doubts import LEFT_OUT
from speech.inference.results import Added, Assessment, ScoredPhone, Segment
from speech.inference.scorer import FLOOR, Observed, scores
from speech.inference.windows import Windows
from speech.text.front_end import Token
from speech.text.inventory import OutputSymbols
from speech.text.lexicon import Lexicon

_LIKENESS = 0.6  # An added sound is named as a word that shares this much of its phones.


def score_pronunciation(
    windows: Windows, prompt: str, lexicon: Lexicon, symbols: OutputSymbols
) -> Assessment:
    """`symbols` are only for showing. Phones are compared as they are for an error rate."""
    inventory = windows.model.inventory
    scored = OutputSymbols(inventory, inventory.scored_as)
    with Aligner(windows).aligned(prompt, lexicon, symbols) as aligned:
        places, observed = observe(aligned)
        added = [*_added(aligned, scored, lexicon)]
    found, shown = aligned.alignment, _shown_as(scored, symbols)
    phones = [ScoredPhone(**vars(phone), heard=phone.phone) for phone in found.phones]
    own = scores(observed, windows.model.scorer).tolist() if places else []
    for row, (place, score) in enumerate(zip(places, own, strict=True)):
        best, expected = observed.log_posteriors[row].argmax(), phones[place].phone
        heard = expected if best == observed.expected[row] else shown[scored.labels[best]]
        phones[place] = replace(phones[place], expected=expected, heard=heard, score=score)
    for index, (word, token) in enumerate(zip(found.words, aligned.tokens, strict=True)):
        if word.start == word.end:
            skipped = (shown[label] for label in _labels(token, aligned, scored))
            phones += (
                ScoredPhone(p, word.end, word.end, 0.0, index, None, p, None, 0.0) for p in skipped
            )
    phones += (
        ScoredPhone(shown[s.phone], s.start, s.end, s.confidence, heard=shown[s.phone], score=0.0)
        for _, sounds in added
        for s in sounds
    )
    by_word: list[list[float]] = [[] for _ in found.words]
    for phone in phones:
        if phone.expected and phone.word_index is not None and phone.score is not None:
            by_word[phone.word_index].append(phone.score)
    whole: dict[str, Any] = vars(found) | {
        "phones": sorted(phones, key=lambda phone: (phone.start, phone.end)),
        "words": [
            replace(w, score=fmean(s or [0])) for w, s in zip(found.words, by_word, strict=True)
        ],
    }
    return Assessment(
        **whole,
        added=[
            Added(word, " ".join(shown[s.phone] for s in sounds), sounds[0].start, sounds[-1].end)
            for word, sounds in added
        ],
    )


def observe(aligned: Aligned) -> tuple[list[int], Observed]:
    """The places in `phones` of those that the prompt expects, and how they sounded."""
    emissions, found, phones = aligned.emissions, aligned.segments, aligned.alignment.phones
    inventory, edges = emissions.model.inventory, np.append(found.starts, len(emissions))
    scored = OutputSymbols(inventory, inventory.scored_as)
    places, rows, ended = [], [], None
    for place, (phone, segment) in enumerate(zip(phones, aligned.shown, strict=True)):
        label = found.origins[segment] and scored.symbol_by_class[found.classes[segment]]
        if label and label != scored.silence:
            own = scored.merge(emissions.posteriors(slice(*edges[segment : segment + 2])))
            times = phone.end - phone.start, phone.start - (ended or phone.start)
            sound = np.log(own + FLOOR).mean(0), own.max(0)
            rows.append((scored.labels.index(label), phone.word_index, *times, *sound))
            places.append(place)
            ended = phone.end
    return places, Observed(*(np.array([row[at] for row in rows]) for at in range(6)))


def _shown_as(scored: OutputSymbols, symbols: OutputSymbols) -> dict[str, str]:
    """For a scored symbol that stands for several phones, the one of its own name."""
    pairs = zip(scored.symbol_by_class, symbols.symbol_by_class, scored.phones, strict=True)
    ranked = sorted(pairs, key=lambda pair: pair[0] == pair[2])
    return {own: label or own for own, label, _ in ranked if own} | {
        scored.silence: symbols.silence
    }


def _labels(token: Token, aligned: Aligned, scored: OutputSymbols) -> list[str]:
    classes, _ = list_expected_phones(
        [token._replace(non_speech=None)], aligned.emissions.model.inventory
    )
    return [label for own in classes if (label := scored.symbol_by_class[own])]


def _added(
    aligned: Aligned, scored: OutputSymbols, lexicon: Lexicon
) -> Iterator[tuple[str | None, Sequence[Segment]]]:
    """The phones of each sound that the prompt lacks, and the word that they may be."""
    emissions, model = aligned.emissions, aligned.emissions.model
    ends = (model.grid.starts(emissions.ends) / SAMPLE_RATE).clip(max=aligned.alignment.duration)
    if not (doubts := [own for own in aligned.alignment.doubtful if own.reason == LEFT_OUT]):
        return
    prompt = {token.word: _labels(token, aligned, scored) for token in aligned.tokens}
    for doubt in doubts:
        sounds: list[Segment] = []
        # A doubt has whole frames, and the phones beside it have finer edges.
        middle, phones = (doubt.start + doubt.end) / 2, aligned.alignment.phones
        first = max([doubt.start, *(own.end for own in phones if own.end < middle)])
        limit = min([doubt.end, *(own.start for own in phones if own.start > middle)])
        for at in np.flatnonzero((first < ends) & (ends <= doubt.end)).tolist():
            if label := scored.symbol_by_class[emissions.recognised[at]]:
                start = sounds[-1].end if sounds else first
                last = scored.merge(
                    emissions.posteriors(slice(emissions.ends[at] - 1, emissions.ends[at]))
                )
                sounds.append(
                    Segment(
                        label,
                        start,
                        min(float(ends[at]), limit),
                        float(last[0, scored.labels.index(label)]),
                    )
                )
        if sounds:
            heard = [sound.phone for sound in sounds]
            like = process.extractOne(
                heard, prompt, scorer=Levenshtein.normalized_similarity, score_cutoff=_LIKENESS
            )
            yield like[2] if like else lexicon.find_similar_word(heard, _LIKENESS), sounds
