"""The stress and the syllables of the pronunciations that the search chose."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from speech.decoding.graph import PhoneOrigin
from speech.inference.results import Segment, Syllable
from speech.text.arpabet import SCHWAS
from speech.text.syllables import Onsets, add_stress_mark, find_syllable_starts, get_stress


def stressed(phone: Segment, origin: PhoneOrigin | None, written: bool, in_ipa: bool) -> Segment:
    """With its `stress`, and if that is to be `written`, with it in its label too."""
    if origin is None or origin.is_closure:
        return phone
    stress = 0 if phone.phone in SCHWAS.values() else get_stress(origin.phone)
    label = add_stress_mark(phone.phone, stress, in_ipa) if written else phone.phone
    return replace(phone, phone=label, stress=stress)


def syllables(
    phones: Sequence[Segment], origins: Sequence[PhoneOrigin | None], onsets: Onsets
) -> Iterator[Syllable]:
    spoken = [(phone, origin) for phone, origin in zip(phones, origins, strict=True) if origin]
    for _, word in itertools.groupby(spoken, lambda pair: pair[1].word):
        # A closure and its release are one phone of the dictionary.
        sounds = [[*own] for _, own in itertools.groupby(word, lambda pair: pair[1].place)]
        written = [sound[0][1].phone for sound in sounds]
        nuclei = [at for at, sound in enumerate(sounds) if sound[-1][1].is_nucleus]
        for first, end in itertools.pairwise(
            [*find_syllable_starts(written, nuclei, onsets), None]
        ):
            own = [phone for sound in sounds[first:end] for phone, _ in sound]
            stress = next((phone.stress for phone in own if phone.stress is not None), None)
            label = " ".join(phone.phone for phone in own)
            yield Syllable(label, own[0].start, own[-1].end, own[0].word_index, stress)
