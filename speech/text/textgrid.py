"""Read TextGrids, the label files of Praat, in their long, short and chronological text forms.

A TextGrid has named tiers. An interval tier is a sequence of labels with start and end times. A
point tier has one time for each label. The long form writes an interval as

    intervals [1]:
        xmin = 0.25
        xmax = 0.5
        text = "she"

and the short form writes it as `0.25 0.5 "she"`. Praat reads only the numbers and the quoted texts,
and takes everything else for a comment. `_TokenReader` does the same, so one parser reads both
forms. The chronological form mixes the intervals of all tiers in the order of time.

Labels may have trigraphs, which are Praat's backslash codes for special characters.
"""

# `_TRIGRAPH_TABLE` has many letters that look like Latin ones.
# ruff: noqa: RUF001

import re
import string
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from speech.errors import CorpusError
from speech.files import read_text
from speech.text.label_files import Interval

# Interval tiers, by their name or by their speaker.
Tiers = dict[str, list[Interval]]

_MAX_TEXTGRID_BYTES = 64 * 2**20
_MAX_TOKEN_CHARACTERS_SHOWN = 40
_CHRONOLOGICAL_FILE_TYPE = "Praat chronological TextGrid text file"

_TOKEN = re.compile(
    r"""
      " (?P<text> (?: [^"]++ | "" )*+ ) "             # A text, in which any quote is doubled,
      (?![^\s!])                                      # before white space, a comment or the end
    | (?P<number> [-+]? \.? \d [^\s!]* )              # Anything that starts like a number
    | (?P<stray_quote> " )                            # A lone quote, which is always an error
    | ! .*                                            # A comment to the end of the line
    | \[ [\d ]* \]                                    # An index, as in "intervals [1]:"
    | [^\s=]+                                         # Any other word, such as xmin
    """,
    re.VERBOSE,
)
# Such as 2, -0.5, .5, 5e-05, or 0,5 with a decimal comma.
_TIME = re.compile(r"[-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?")
_COUNT = re.compile(r"\d{1,9}")


class Tier(NamedTuple):
    """A tier exactly as its file has it, with any trigraphs in its name and labels.

    Each entry of a point tier has its time as both its start and its end.
    """

    name: str
    is_interval_tier: bool
    entries: list[Interval]

    @property
    def shown_name(self) -> str:
        """The name as Praat shows it, with a single space for any white space."""
        return " ".join(decode_trigraphs(self.name).split())


def read_all_tiers(path: Path) -> list[Tier]:
    """Return the interval tiers and the point tiers, in the file's order."""
    tokens = _TokenReader(path)
    file_type = tokens.read_keyword("ooTextFile", "ooTextFile short", _CHRONOLOGICAL_FILE_TYPE)
    if file_type == _CHRONOLOGICAL_FILE_TYPE:
        tiers = _parse_chronological_form(tokens)
    else:
        tiers = _parse_long_or_short_form(tokens)
    if not any(tier.is_interval_tier for tier in tiers):
        raise CorpusError(f"{path}: has no interval tier. Add one in Praat.")
    return tiers


def collect_interval_tiers(tiers: Iterable[Tier]) -> Tiers:
    """Return the interval tiers by name, each in the order of time and with its empty intervals.

    Names and labels are as Praat shows them. Tiers with the same name are merged.
    """
    intervals_by_name: Tiers = {}
    for tier in tiers:
        if tier.is_interval_tier:
            intervals_by_name.setdefault(tier.shown_name, []).extend(
                Interval(start, end, decode_trigraphs(label).strip())
                for start, end, label in tier.entries
            )
    return {name: sorted(intervals) for name, intervals in intervals_by_name.items()}


def read_textgrid(path: Path) -> Tiers:
    """Return a file's interval tiers by name, as `collect_interval_tiers` gives them."""
    return collect_interval_tiers(read_all_tiers(path))


def match_speaker(tier_name: str, name_pattern: str) -> str | None:
    """Return a tier's speaker if its name matches a regular expression in any case, or else None.

    Montreal Forced Aligner puts the speaker before the name. So for the pattern "words", the tier
    "Ann - words" has the speaker "Ann", and the tier "words" has the speaker "".
    """
    match = re.fullmatch(rf"(?:(?P<speaker>.+) - )?{name_pattern}", tier_name, re.IGNORECASE)
    return (match["speaker"] or "") if match else None


def find_tiers_by_speaker(tiers: Tiers, name_pattern: str) -> Tiers:
    """Return, by speaker, the tiers whose name matches the pattern as in `match_speaker`."""
    tiers_by_speaker = {}
    for name, intervals in tiers.items():
        speaker = match_speaker(name, name_pattern)
        if speaker is not None:
            tiers_by_speaker[speaker] = intervals
    return tiers_by_speaker


class _TokenReader:
    """Reads a TextGrid's numbers and quoted texts in order.

    Each `read_` method takes one token, and raises CorpusError if that is not of its kind.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = re.sub(r"\r\n?", "\n", read_text(path, _MAX_TEXTGRID_BYTES))
        # A match without a named group is a comment.
        self._tokens = (match for match in _TOKEN.finditer(self._content) if match.lastgroup)
        self._next_token = next(self._tokens, None)

    @property
    def has_more(self) -> bool:
        """Whether any token is left."""
        return self._next_token is not None

    def read_quoted_text(self) -> str:
        """Return a label or a name, without its quotes."""
        text = self._take("text", expected="a text in quotes")
        return text.replace('""', '"')

    def read_keyword(self, *keywords: str) -> str:
        """Return a quoted text that must be one of the keywords."""
        pattern = re.compile("|".join(keywords))
        return self._take("text", expected=f'"{keywords[0]}"', pattern=pattern)

    def read_time(self) -> float:
        """Return a time in seconds."""
        return float(self._take("number", expected="a time", pattern=_TIME).replace(",", "."))

    def read_count(self) -> int:
        """Return a number of tiers or of intervals."""
        return int(self._take("number", expected="a count", pattern=_COUNT))

    def read_tier_number(self, tier_count: int) -> int:
        """Return the number of a tier, counted from 1."""
        valid_numbers = (str(number) for number in range(1, tier_count + 1))
        if self._next_token is not None and self._next_token.group() not in valid_numbers:
            raise self.build_error(expected=f"a tier's number, up to {tier_count},")
        return self.read_count()

    def build_error(self, expected: str) -> CorpusError:
        """Return an error that shows the next token, and says what was expected in its place."""
        problem = "cut short"
        if self._next_token is not None:
            line_number = self._content.count("\n", 0, self._next_token.start()) + 1
            token_text = self._next_token.group()[:_MAX_TOKEN_CHARACTERS_SHOWN]
            problem = f"line {line_number} has {token_text!r}"
        return CorpusError(
            f"{self._path}: not a whole TextGrid: {problem} where {expected} should be. Correct "
            "it, or save it from Praat as a text file."
        )

    def _take(self, group: str, expected: str, pattern: re.Pattern[str] | None = None) -> str:
        """Return the next token. It must be in `_TOKEN`'s `group`, and match `pattern` if given."""
        token = self._next_token
        if token is None or token.lastgroup != group:
            raise self.build_error(expected)
        if pattern is not None and not pattern.fullmatch(token[group]):
            raise self.build_error(expected)
        self._next_token = next(self._tokens, None)
        return token[group]


def _parse_long_or_short_form(tokens: _TokenReader) -> list[Tier]:
    """Parse the forms in which each tier's header is followed by its size and its entries."""
    tokens.read_keyword("TextGrid")
    _skip_time_range(tokens)
    tiers = []
    for _ in range(tokens.read_count()):
        tier = _parse_tier_header(tokens)
        for _ in range(tokens.read_count()):
            _parse_entry(tokens, tier)
        tiers.append(tier)
    # Praat ignores any further entries. They are refused here, so that no label is lost unnoticed.
    if tokens.has_more:
        raise tokens.build_error(expected="the end that its sizes give")
    return tiers


def _parse_chronological_form(tokens: _TokenReader) -> list[Tier]:
    """Parse the form that has all headers first, and then each entry after its tier's number."""
    _skip_time_range(tokens)
    tiers = [_parse_tier_header(tokens) for _ in range(tokens.read_count())]
    while tokens.has_more:
        tier_number = tokens.read_tier_number(len(tiers))
        _parse_entry(tokens, tiers[tier_number - 1])
    return tiers


def _parse_tier_header(tokens: _TokenReader) -> Tier:
    """Return a tier that has no entries yet. Praat's class for a point tier is TextTier."""
    tier_class = tokens.read_keyword("IntervalTier", "TextTier")
    name = tokens.read_quoted_text()
    _skip_time_range(tokens)
    return Tier(name, is_interval_tier=tier_class == "IntervalTier", entries=[])


def _parse_entry(tokens: _TokenReader, tier: Tier) -> None:
    """Add the next interval or point to the tier."""
    start = tokens.read_time()
    end = tokens.read_time() if tier.is_interval_tier else start
    tier.entries.append(Interval(start, end, tokens.read_quoted_text()))


def _skip_time_range(tokens: _TokenReader) -> None:
    """Skip the start and the end time of a whole TextGrid or tier."""
    tokens.read_time()
    tokens.read_time()


# Trigraphs. In Praat, a backslash and two characters stand for another character: \ef is ɛ.

# Each entry is the two characters after the backslash, and then the character that Praat shows.
_TRIGRAPH_TABLE = """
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
_TRIGRAPH = re.compile(r"\\([^\\]{2})")


def _build_trigraphs() -> dict[str, str]:
    """Return the character for each pair of characters that may follow a backslash."""
    # A character and a space stand for that character, as in "\% ".
    literals = (string.ascii_letters + string.digits + string.punctuation).replace("\\", "")
    trigraphs = {f"{character} ": character for character in literals}
    trigraphs.update({"' ": "’", "` ": "‘"})  # These two give curly quotes instead.
    trigraphs.update({entry[:2]: entry[2:] for entry in _TRIGRAPH_TABLE.split()})
    return trigraphs


_CHARACTER_BY_TRIGRAPH = _build_trigraphs()


def decode_trigraphs(text: str) -> str:
    """Replace Praat's trigraphs by their characters. Any other backslash stays, as in X-SAMPA."""
    return _TRIGRAPH.sub(lambda match: _CHARACTER_BY_TRIGRAPH.get(match[1], match[0]), text)
