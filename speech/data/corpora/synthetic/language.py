"""Made-up sentences whose syllables are shaped like those of English."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speech.text.timit import CLOSURE_OF


def _options(text: str) -> list[list[str]]:
    return [option.split() for option in text.split(",")]


_ONSETS = _options(
    "p,t,k,b,d,g,ch,jh,f,v,th,dh,s,z,sh,m,n,l,r,w,y,hh,q,s t,s p,s k,p l,b r,t r,g r,k w,f l,"
    "s epi m,s epi l"
)
_MEDIALS = _options("dx,nx,hv,zh,v,dh,z,m,l,r,b,g,jh,sh,ng g,n t,s t")
_CODAS = _options(",,,,,,t,d,k,p,s,z,n,m,ng,l,f,v,th,ch,n d,s t,k s,l z")
_STRESSED = _options("iy,ih,eh,ae,aa,ao,ah,uh,uw,ux,er,ey,ay,oy,aw,ow")
_WEAK_ENDINGS = _options("ax,ix,axr,iy,ax n,ix ng,ix z,axr d,ax-h s,el,em,en,eng")


class InventedWord(NamedTuple):
    spelling: str  # empty for a pause
    phones: list[str]


def make_sentence(rng: np.random.Generator, words: int) -> list[InventedWord]:
    """About `words` words, between two silences."""
    sentence = [InventedWord("", ["h#"])]
    for index in range(max(1, words + int(rng.integers(-1, 2)))):
        if index and rng.random() < 0.08:
            sentence.append(InventedWord("", ["pau"]))
        sentence.append(_make_word(rng))
    return [*sentence, InventedWord("", ["h#"])]


def _make_word(rng: np.random.Generator) -> InventedWord:
    ending: Sequence[list[list[str]]] = (
        [_MEDIALS, _WEAK_ENDINGS] if rng.random() < 0.5 else [_CODAS]
    )
    slots = [_ONSETS, _STRESSED, *ending]
    sounds = [phone for slot in slots for phone in slot[rng.integers(len(slot))]]
    phones = [part for phone in sounds for part in (CLOSURE_OF.get(phone), phone) if part]
    return InventedWord("".join(sounds).replace("-", ""), phones)
