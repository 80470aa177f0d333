"""Reading Praat's TextGrids, in its long, short and chronological text forms.

To Praat, each form is a row of numbers and quoted texts, and all else is a comment.
"""

import re
from pathlib import Path

from speech.errors import CorpusError
from speech.files import read_text
from speech.text.intervals import Interval
from speech.text.trigraphs import without_trigraphs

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
