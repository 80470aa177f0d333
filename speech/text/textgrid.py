"""Reading Praat's TextGrids, in its long, short and chronological text forms.

To Praat, each form is a row of numbers and quoted texts, and all else is a comment.

Praat's way to type any character: a backslash and two others.
"""

# ruff: noqa: RUF001

import re
import string
from pathlib import Path

from speech.errors import CorpusError
from speech.files import read_text
from speech.text.label_files import Interval

# Each entry is the two characters, and then what Praat shows for them.
_TABLE = """
abɒ aeæ alα an∧ aoå apʼ asɑ atɐ ayɒ a"ä a'á a;ą a^â a_ª a`à a~ã bcʙ beβ bfβ bs\\ bu• b^ɓ ccɕ cfχ ciχ
cl♣ cn\u031a co© ctɔ cu¤ cv\u031c cE\u05b5 c'ć c,ç c/¢ c<č c=⊂ dd∂ deδ dg° dhð di♦ dq\u05bc d-đ d.ɖ
d<ď d^ɗ efɛ epε eq⇔ erɜ etη eu€ e"ë e'é e-ɘ e;ę e<ě e=∈ e^ê e`è fdƒ ffɸ fhɾ fiφ f2ϕ f5❀ f.ɽ gaγ gcɢ
gfɣ gsɡ g<ǧ g^ɠ hcʜ he♥ hjɧ hr˞ hsʊ htɥ hI\u05b4 hO\u05b9 h-ħ h^ɦ icɪ idɿ in∫ ioι irʅ i"ï i'í i-ɨ
i^î i`ì jcʝ j-ɟ j^ʄ kaκ kbɞ laλ lcʟ li\u0361 lzɮ l-ɬ l.ɭ l/ł l~ɫ mjɱ mlɰ mtɯ muμ ncɴ ngŋ ni∩ njɲ no¬
nuν nv\u032f n'ń n.ɳ n<ň n~ñ oc∝ oeœ omω onο oo∞ or∨ ox⊗ o2ϖ o"ö o'ó o+⊕ o-ɵ o/ø o:ő o^ô o_º o`ò o~õ
pf☞ piπ psψ pA\u05b7 qA\u05b8 qU\u05bb rcʀ re® rhɤ riʁ rlɺ roρ rtɹ r.ɻ r<ř shʃ siσ sp♠ srɚ ssß su∑
swə sE\u05b6 sU\ufb35 s2ς s'ś s.ʂ s<š taτ teθ tfθ thþ tm™ tsʦ tSʧ t2ϑ t.ʈ t<ť un_ uoů upυ uu∪ u"ü
u'ú u-ʉ u:ű u^û u`ù vsʋ vtʌ vO\ufb4b v^\u030c wtʍ xiξ xx× x^\u033d ycʏ ytʎ y"ÿ y'ý zcʑ zeζ zhʒ z!ż
z'ź z.ʐ z<ž AeÆ AlΑ AoÅ At∀ A"Ä A'Á A;Ą A^Â A`À A~Ã BeΒ B+\u05d1 CiΧ C%\u05e5 C'Ć C+\u05e6 C,Ç C<Č
DeΔ Dv\u033b D+\u05d3 D-Đ D<Ď EpΕ Er∃ EtΗ E"Ë E'É E;Ę E<Ě E^Ê E`È FiΦ FIﬁ FLﬂ GaΓ G+\u05d2 G<Ǧ G^ʛ
H+\u05d4 IoΙ I"Ï I'Í I^Î I`Ì J+\u05d9 KaΚ K%\u05da K+\u05db LaΛ Lp£ L+\u05dc L/Ł MuΜ M%\u05dd
M+\u05de NuΝ Nv\u032a N%\u05df N'Ń N+\u05e0 N<Ň N^\u0306 N~Ñ Oeɶ OmΩ OnΟ O"Ö O'Ó O.ʘ O/Ø O:Ő O^Ô O`Ò
O|∅ O~Õ PiΠ PsΨ P%\u05e3 P+\u05e4 Q+\u05e7 RoΡ R+\u05e8 R<Ř SiΣ SS§ S'Ś S+\u05e1 S<Š TaΤ TeΘ ThÞ Tt⊥
Tv\u031e TM™ T(\u0318 T)\u0319 T+\u05ea T<Ť T^\u031d UoŮ UpΥ Uv\u033a U"Ü U'Ú U:Ű U^Û U`Ù Vr√
V+\u05d5 W+\u05e9 XiΞ X+\u05d7 Y"Ÿ Y'Ý Y+\u05d8 Y=¥ ZeΖ Z!Ż Z'Ź Z+\u05d6 Z<Ž 0v\u0325 0^\u030a
3v\u0339 9eʕ 9+\u05e2 9-ʢ !d¡ "l“ "p″ "r” 'a' 'p′ '1ˈ '2ˌ '^\u0301 +v\u031f +-± -h\u00ad -m−
-v\u0320 --– ->→ -^\u0304 .c· .fˑ .3∴ ..⋯ /d∕ :fː :v\u0324 :-÷ :^\u0308 <-← <<« <=⇐ <>↔ <_≤ =3≡ =/≠
=>⇒ =~≅ >>» >_≥ ?d¿ ?gʔ ?+\u05d0 ?-ʡ [f[ ]f] ^fᶠ ^gˠ ^hʰ ^jʲ ^lˡ ^mᵐ ^nⁿ ^sˢ ^wʷ ^xˣ ^yʸ ^Gᶭ ^Hʱ ^Mᵚ
^Nᵑ ^Yᶣ ^9ˁ ^#⇑ ^?ˀ ^^\u0302 ^|↑ _u‿ _#⇓ _|↓ `^\u0300 |f| |v\u0329 |1ǀ |2ǁ |-ǂ ||¶ ~v\u0330 ~<\u0334
~^\u0303 ~~≈
"""
_SIGNS = (string.ascii_letters + string.digits + string.punctuation).replace("\\", "")
_CHARACTERS = {f"{sign} ": sign for sign in _SIGNS} | {"' ": "’", "` ": "‘"}
_CHARACTERS |= {entry[:2]: entry[2:] for entry in _TABLE.split()}


def without_trigraphs(text: str) -> str:
    """Any other backslash stays, as in X-SAMPA."""
    return re.sub(r"\\([^\\]{2})", lambda found: _CHARACTERS.get(found[1], found[0]), text)


_TOKEN = re.compile(
    r'"(?P<text>(?:[^"]++|"")*+)"(?![^\s!])|(?P<number>[-+]?\.?\d[^\s!]*)|(?P<stray>")'
    r"|!.*|\[[\d ]*\]|[^\s=]+"
)
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?")
_CHRONOLOGICAL = "Praat chronological TextGrid text file"
_INTERVALS, _POINTS = "IntervalTier", "TextTier"

_Tier = tuple[str, list[Interval] | None]  # A tier of points has None.


def read_textgrid(path: Path) -> dict[str, list[Interval]]:
    """The interval tiers by name, with their empty intervals. Names are put on one line."""
    values, tiers = _Values(path), dict[str, list[Interval]]()
    form = values.one_of("ooTextFile", "ooTextFile short", _CHRONOLOGICAL)
    for name, intervals in (_by_time if form == _CHRONOLOGICAL else _by_tier)(values):
        if intervals is not None:
            tiers.setdefault(" ".join(name.split()), []).extend(intervals)
    if not tiers:
        raise CorpusError(f"{path}: has no interval tier. Add one in Praat.")
    return {name: sorted(intervals) for name, intervals in tiers.items()}


class _Values:
    """A file's numbers and texts, taken one by one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = re.sub(r"\r\n?", "\n", read_text(path, max_bytes=64 << 20))
        self._rest = (token for token in _TOKEN.finditer(self._content) if token.lastgroup)
        self.next = next(self._rest, None)

    def text(self) -> str:
        return without_trigraphs(self._take("text", "a text in quotes").replace('""', '"'))

    def one_of(self, *texts: str) -> str:
        return self._take("text", f'"{texts[0]}"', "|".join(texts))

    def time(self) -> float:
        return float(self._take("number", "a time", _NUMBER).replace(",", "."))

    def count(self) -> int:
        return int(self._take("number", "a count", r"\d{1,9}"))

    def tier_number(self, tiers: int) -> int:
        if self.next and self.next[0] not in map(str, range(1, tiers + 1)):
            raise self.fault(f"a tier's number, up to {tiers},")
        return self.count()

    def fault(self, wanted: str) -> CorpusError:
        found = "cut short"
        if self.next:
            line = self._content.count("\n", 0, self.next.start()) + 1
            found = f"line {line} has {self.next[0][:40]!r}"
        return CorpusError(
            f"{self._path}: not a whole TextGrid: {found} where {wanted} should be. Correct it, "
            "or save it from Praat as a text file."
        )

    def _take(self, kind: str, wanted: str, form: str | re.Pattern[str] = r"(?s).*") -> str:
        token = self.next
        if not (token and token.lastgroup == kind and re.fullmatch(form, token[kind])):
            raise self.fault(wanted)
        self.next = next(self._rest, None)
        return token[kind]


def _by_tier(values: _Values) -> list[_Tier]:
    values.one_of("TextGrid")
    tiers = []
    for _ in range(_count_of_tiers(values)):
        tiers.append(tier := _empty_tier(values))
        for _ in range(values.count()):
            _add_entry(values, tier)
    if values.next:  # Praat would drop the rest in silence.
        raise values.fault("the end that its sizes give")
    return tiers


def _by_time(values: _Values) -> list[_Tier]:
    tiers = [_empty_tier(values) for _ in range(_count_of_tiers(values))]
    while values.next:
        _add_entry(values, tiers[values.tier_number(len(tiers)) - 1])
    return tiers


def _count_of_tiers(values: _Values) -> int:
    values.time(), values.time()
    return values.count()


def _empty_tier(values: _Values) -> _Tier:
    kind, name = values.one_of(_INTERVALS, _POINTS), values.text()
    values.time(), values.time()
    return name, [] if kind == _INTERVALS else None


def _add_entry(values: _Values, tier: _Tier) -> None:
    if (intervals := tier[1]) is None:
        values.time(), values.text()
    else:
        intervals.append(Interval(values.time(), values.time(), values.text().strip()))
