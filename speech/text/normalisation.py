"""The usual ways to say what is not written out in English: numbers, signs, units and letters.

A form is a list of slots that are said in turn. A slot lists its alternatives, which may be empty.
"""

import functools
import re
from collections.abc import Callable, Iterator

from speech.errors import import_extra

Form = list[list[str]]

_AMOUNT = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d*\.\d+|\d+"
_ADDRESS = (
    r"(?:\w+://|www\.)\S*\w|[\w.+-]+@[\w.-]*\w|[\w.-]+\.(?:com|org|net|edu|gov|io|uk)\b(?:/\S*\w)?"
)
# What stays one word, though it holds punctuation.
WHOLE = re.compile(
    rf"{_ADDRESS}|\d{{4}}-\d\d-\d\d|\d\d?-\d\d?-\d{{4}}"
    r"|(?:(?<![\w%])[-\u2212+.])?[$£€¥#§]?\w*\d(?:[\w']*\w|[.,:/\u2044]\d+|°\w*|/[a-z]{1,2}\b|[%$£€¢+])*",
    re.IGNORECASE,
)
_SIGNS = {
    "-": "|dash|to|hyphen", "\u2013": "|to", "\u2212": "minus|negative", "+": "plus", "=": "equals",
    "/": "slash||per|over|out of", ".": "dot|point|", ":": "colon|to|", "_": "underscore|",
    "%": "percent", "°": "degrees|degree", "#": "number|hash|hashtag", "&": "and", "@": "at",
    "×": "times|by", "÷": "divided by", "±": "plus or minus", "§": "section", "~": "about",
}  # fmt: skip
_CURRENCIES = {
    "$": ("dollar", "cents|cent"), "£": ("pound", "pence|p."), "€": ("euro", "cents|cent"),
    "¥": ("yen", ""),
}  # fmt: skip
_SCALES = {"k": "thousand|k.", "m": "million", "b": "billion", "bn": "billion"}
_MEASURES = {
    "m": "meter|minute|mile", "g": "gram", "l": "liter", "s": "second", "w": "watt", "v": "volt",
    "b": "byte|bit", "hz": "hertz", "h": "hour", "hr": "hour", "min": "minute", "sec": "second",
    "mi": "mile", "yd": "yard", "in": "inch", "lb": "pound", "oz": "ounce", "db": "decibel",
    "tsp": "teaspoon", "tbsp": "tablespoon", "yr": "year", "cal": "calorie", "¢": "cent",
}  # fmt: skip
_PREFIXES = {"k": "kilo", "c": "centi", "m": "milli|mega", "\u03bc": "micro", "g": "giga"}
_ABBREVIATIONS = {
    "c": "celsius|centigrade", "f": "fahrenheit", "ft": "feet|foot", "x": "times|by",
    "kg": "kilos|kilo", "mph": "miles per hour|miles an hour", "kph": "kilometers per hour",
    "st": "street|saint", "dr": "doctor|drive", "ave": "avenue", "rd": "road", "mt": "mount",
    "vs": "versus", "prof": "professor", "approx": "approximately", "e.g": "for example",
    "i.e": "that is", "www": "w. w. w.", "sq": "square", "vol": "volume", "fig": "figure",
}  # fmt: skip
_MONTHS = (
    "january february march april may june july august september october november december".split()
)
_ABBREVIATIONS |= {month[:3]: month for month in _MONTHS} | _SCALES
_ROMAN = re.compile("m{0,3}(cm|cd|d?c{0,3})(xc|xl|l?x{0,3})(ix|iv|v?i{0,3})")
_ROMAN_DIGITS = dict(zip("ivxlcdm", (1, 5, 10, 50, 100, 500, 1000), strict=True))
_PARTS = {2: ["half", "halves"], 4: ["quarter", "quarters"]}


def spoken_forms(written: str, before: str, in_capitals: bool) -> list[Form]:
    """`before` is the text before it. If all the text is `in_capitals`, those mean nothing."""
    word, after_number = written.lower(), before[-1:].isdigit() or before.endswith("/")
    if WHOLE.fullmatch(word) or word in _SIGNS:
        forms = [
            form
            for pattern, read in _READERS.items()
            if (match := re.fullmatch(pattern, word))
            for form in read(*match.groups(""))
        ]
        if re.fullmatch(r"\d{1,3} \d{3}", f"{before} {word}"):  # as in 20 000
            forms.append([["thousand", "million"], ["", "and"], _number(str(int(word)), zero="")])
        parts = re.findall(rf"(?:{_AMOUNT})(?:(?:st|nd|rd|th|'?s)(?![a-z]))?|[^\W\d_]+|.", word)
        if parts[0] == "-" and parts[1:]:
            parts[0] = "\u2212"
        digits = [_digit(part) if part.isdigit() else _part(part) for part in _each_digit(word)]
        return [*forms, [*map(_part, parts)], digits]
    forms = [[ways] for ways in (_abbreviation(word, after_number), _roman(written, in_capitals))]
    if written.rstrip("'s").isupper() and not in_capitals:
        forms.append(spelt_out(written.rstrip("'s")))
        forms[-1][-1:] = [
            [f"{name}'s" if written[-1] == "s" else name] for (name,) in forms[-1][-1:]
        ]
    if before[:1] in _CURRENCIES and word.endswith(("illion", "thousand")):
        forms.append([[word], _currency(before[0])])
    return [form for form in forms if form and all(form)]


def spelt_out(word: str) -> Form:
    """A letter's name is written with a full stop, as CMUdict has it."""
    return [[f"{letter}."] for letter in re.findall("[a-z]", word.lower())]


def said_for(sign: str) -> list[str]:
    """What may be said for the punctuation inside a word."""
    return ["", *filter(None, _SIGNS.get(sign, "").split("|"))]


def is_roman(word: str) -> bool:
    return bool(word and _ROMAN.fullmatch(word))


def _each_digit(word: str) -> list[str]:
    return re.findall(r"\d|[^\W\d_]+|[^,]", word)


def _digit(digit: str) -> list[str]:
    return ["zero", "oh"] if digit == "0" else _number(digit)[:1]


def _part(part: str) -> list[str]:
    if part[-1].isdigit() or part[0].isdigit():
        return _number(part)
    if not part.isalpha():
        return (_SIGNS.get(part) or _MEASURES.get(part, "")).split("|")
    letters = " ".join(name for (name,) in spelt_out(part))
    return [*_abbreviation(part, True), *[part] * (len(part) > 1), letters]


@functools.lru_cache(4096)
def _number(written: str, zero: str = "zero") -> list[str]:
    if written == "0":
        return [zero, "oh", "nought"] if zero else [""]
    ways = [" ".join(way) for way in read_number(re.sub(r"^\.", "0.", written))]
    if re.fullmatch(r"[1-9]\d{2,3}", written):  # three fifty, twelve hundred, four oh six
        ends = ["hundred"] if written.endswith("00") else _number(written[-2:])[:2]
        ways += [f"{_number(written[:-2])[0]} {end}" for end in ends]
    ways += [re.sub(r"^one (?=hundred|thousand|\w+illion)", "a ", way) for way in ways]
    ways += [
        form for way in ways for form in (way.replace("zero", "oh"), way.removeprefix("zero "))
    ]
    if written.isdigit() and 0 < int(written) < 32:  # a day of the month, or a king
        ways += _ordinal(written)
    return list(dict.fromkeys(ways)) or [" ".join(_digit(d)[0] for d in written if d.isdigit())]


def _ordinal(number: str | int) -> list[str]:
    ways = [" ".join(way) for way in read_number(f"{int(number)}th")]
    return [*ways, *(f"the {way}" for way in ways)]


def _roman(written: str, in_capitals: bool) -> list[str]:
    if not is_roman(word := written.lower()) or (
        len(word) < 2 and (in_capitals or word == written)
    ):
        return []
    values = [_ROMAN_DIGITS[letter] for letter in word]
    total = sum(
        -own if own < next_ else own for own, next_ in zip(values, [*values[1:], 0], strict=True)
    )
    return list(dict.fromkeys([*_number(str(total)), *_ordinal(total)]))


def _abbreviation(word: str, after_number: bool) -> list[str]:
    """One letter is a unit only after a number."""
    if len(word) < 2 and not after_number:
        return []
    stem = word.removesuffix("s") if len(word) > 2 else word
    units = _MEASURES.get(stem, "").split("|") if after_number or stem != "in" else []
    if stem[1:] in ("m", "g", "l", "s", "w", "v", "b", "hz") and (after_number or stem[0] in "kc"):
        unit = _MEASURES[stem[1:]].split("|")[0]
        units += [f"{prefix}{unit}" for prefix in _PREFIXES.get(stem[0], "").split("|") if prefix]
    plurals = [unit + {"z": "", "h": "es"}.get(unit[-1], "s") for unit in units if unit]
    return list(filter(None, [*plurals, *units, *_ABBREVIATIONS.get(word, "").split("|")]))


def _currency(sign: str) -> list[str]:
    return [f"{_CURRENCIES[sign][0]}{'s' * (sign != '¥')}", _CURRENCIES[sign][0], ""]


def _money(minus: str, sign: str, amount: str, scale: str, sign_after: str) -> Iterator[Form]:
    if not (sign := sign or sign_after):
        return
    start = [said_for("\u2212")] * bool(minus)
    whole, _, cents = amount.partition(".")
    if len(cents) == 2 and not scale:
        units = [*_number(whole or "0"), *["a"] * (whole == "1"), *[""] * (not whole.strip("0"))]
        small = [*_CURRENCIES[sign][1].split("|"), ""]
        rest = [["", "and"], _number(cents), small] if int(cents) else []
        yield [*start, units, _currency(sign), *rest]
    units = [*_number(amount), *["a"] * (amount == "1")]
    yield [*start, units, _SCALES.get(scale, "").split("|"), _currency(sign)]


def _clock(hour: str, minutes: str, half_of_day: str) -> Iterator[Form]:
    def hours(later: int = 0) -> list[str]:
        return [_number(str((int(hour) + later - 1) % 12 + 1))[0]]

    end, count = spelt_out(half_of_day), int(minutes)
    said = _number(minutes) if count else ["o'clock", "", "hundred"]
    yield [hours() + _number(hour), said, *end]
    past = min(count, 60 - count)
    names = _number(str(past))[:1] + {15: ["quarter", "a quarter"], 30: ["half"]}.get(past, [])
    if count:
        joint = ["past", "after"] if count <= 30 else ["to"]
        yield [names, ["", "minutes"], joint, hours(count > 30), *end]
    elif int(hour) % 12 == 0:
        yield [["noon", "midnight"]]


def _date(first: str, second: str, year: str) -> Iterator[Form]:
    """The month may be either number, as it is in America and elsewhere."""
    years = [_number(year) + (_number(f"20{year}") if len(year) == 2 else [])] if year else []
    for month, day in dict.fromkeys([(int(first), int(second)), (int(second), int(first))]):
        if 1 <= month <= 12 and 1 <= day <= 31:
            yield [[_MONTHS[month - 1]], _number(str(day)), *years]
            yield [_ordinal(day), ["of", ""], [_MONTHS[month - 1]], *years]


def _fraction(above: str, below: str) -> Iterator[Form]:
    is_one, part = above == "1", _ordinal(below)[0]
    names = [part if is_one else f"{part}s", *_PARTS.get(int(below), [])[not is_one :][:1]]
    yield [["", "and"], [_number(above)[0], *["a", ""] * is_one], names]


_READERS: dict[str, Callable[..., Iterator[Form]]] = {
    rf"([-\u2212]?)([$£€¥]?)({_AMOUNT})(k|m|bn?|)([$£€]?)": _money,
    r"([012]?\d)[:.]([0-5]\d)([ap]m)?": _clock,
    r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)": _date,
    r"(\d\d?)/(\d\d?)()": _date,
    r"(\d{4})[-/](\d\d)[-/](\d\d)": lambda year, month, day: _date(month, day, year),
    r"(\d{1,3})[/\u2044]([1-9]\d{0,3})": _fraction,
}


_NUMBER = re.compile(r"([$£€]?)(\d{1,3}(?:,\d{3})+|\d{1,15})(\.\d{1,15})?(st|nd|rd|th|'?s|%)?")


_CURRENCY_CODES = {"$": "USD", "£": "GBP", "€": "EUR"}


def read_number(token: str) -> list[list[str]]:
    """The words of each way to say a number, year, ordinal or sum of money, likeliest first."""
    if not (parts := _NUMBER.fullmatch(token)) or len(parts[2]) > 20:
        return []
    say = import_extra("num2words", "align", f"Reading the number {token}").num2words
    sign, digits, fraction, ending = (part or "" for part in parts.groups())
    number = digits.replace(",", "") + fraction
    if sign:
        whole = say(float(number), to="currency", currency=_CURRENCY_CODES[sign])
        whole = re.sub(r", zero \w+$| sterling|^zero \w+, ", "", whole)
        ways = [whole, re.sub(r"(?<=[rsod]), ", " and ", whole) if fraction else whole]
    elif ending in ("st", "nd", "rd", "th") and not fraction:
        ways = [say(int(number), to="ordinal")]
    elif fraction:
        ways = [" ".join([say(int(number.partition(".")[0])), "point", *map(say, fraction[1:])])]
    else:
        ways = [say(int(number)), " ".join(map(say, number))][:: -1 if number[0] == "0" else 1]
        if len(digits) == 4 and 1100 <= int(number) < 2100:
            ways.insert(0, say(int(number), to="year"))
    if ending in ("s", "'s"):  # the 1980s
        ways = [re.sub("ys$", "ies", f"{way}s") for way in ways]
    ways = [f"{way} percent" if ending == "%" else way for way in ways]
    # Americans leave out the "and" of "a hundred and five".
    ways = [form for way in ways for form in (re.sub(r"(?<=[dn]) and\b", "", way), way)]
    return [re.findall(r"[a-z]+", way) for way in dict.fromkeys(ways)]
