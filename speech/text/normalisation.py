"""English text normalisation: the words that are said for numbers, signs and abbreviations.

`verbalise` returns the usual ways to say one written word, with the likeliest first. Each way is a
*verbalisation*: a list of slots that are said in turn. A slot lists its alternative phrases, and
the phrase "" means that the slot may be left out. The first verbalisation of "$4.99" is:

    ["four", ...] ["dollars", "dollar", ""] ["", "and"] ["ninety nine", ...] ["cents", "cent", ""]

It allows "four dollars ninety nine cents", "four ninety nine" and others. The name of a letter is
written with a full stop, such as "b.", as CMUdict has it. front_end.py turns the words into phones.

A function named "verbalise" gives whole verbalisations, and one named "say" gives a single slot.
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from speech.errors import import_extra

Phrases = list[str]  # The alternatives of one slot.
Verbalisation = list[Phrases]  # Slots that are said in turn.

_MINUS = "\N{MINUS SIGN}"
_AMOUNT = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d*\.\d+|\d+"  # 1,200.5 or .5 or 12
_NUMBER_SUFFIX = r"st|nd|rd|th|'?s"  # 21st or 1980s

# These are single words, although they hold punctuation.
NUMBER_OR_ADDRESS = re.compile(
    r"""
      (?:\w+://|www\.) \S*\w                                      # www.example.com/help
    | [\w.+-]+ @ [\w.-]*\w                                        # ann@mail.org
    | [\w.-]+ \. (?:com|org|net|edu|gov|io|uk)\b (?:/\S*\w)?      # example.com
    | \d{4}-\d\d-\d\d | \d\d?-\d\d?-\d{4}                         # 2021-06-05
    | (?:(?<![\w%])[-\u2212+.])? [$£€¥#§]? \w*\d                  # -5 or $4 or B12, with endings:
      (?: [\w']*\w | [.,:/\u2044]\d+ | °\w* | /[a-z]{1,2}\b | [%$£€¢+] )*  # th, .99, °C, /h, %
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Two ways to divide such a word into parts. "b12.5" gives "b" "12.5", or "b" "1" "2" "." "5".
_PART_WITH_UNSPLIT_NUMBERS = re.compile(
    rf"(?:{_AMOUNT})(?:(?:{_NUMBER_SUFFIX})(?![a-z]))?|[^\W\d_]+|."
)
_PART_WITH_SINGLE_DIGITS = re.compile(r"\d|[^\W\d_]+|[^,]")

# A number that is too long for this pattern is read digit by digit.
_READABLE_NUMBER = re.compile(
    r"(?P<whole>\d{1,3}(?:,\d{3}){1,4}|\d{1,15})"
    r"(?:\.(?P<decimals>\d{1,15}))?"
    rf"(?P<suffix>{_NUMBER_SUFFIX})?"
)
_YEARS = range(1100, 2100)  # These are first read as years, such as "nineteen eighty four".
_DAYS = range(1, 32)
_ROMAN_NUMERAL = re.compile("m{0,3}(cm|cd|d?c{0,3})(xc|xl|l?x{0,3})(ix|iv|v?i{0,3})")
_MAX_CHANCE_NUMERAL_LETTERS = 3  # Such short words as "CI" and "mmm" are numerals only by chance.
_ROMAN_DIGITS = {"i": 1, "v": 5, "x": 10, "l": 50, "c": 100, "d": 500, "m": 1000}


class _Currency(NamedTuple):
    """The names of a currency's unit, such as the dollar, and of its hundredth part."""

    unit: Phrases
    hundredth: Phrases


_CURRENCIES = {
    "$": _Currency(["dollars", "dollar", ""], ["cents", "cent", ""]),
    "£": _Currency(["pounds", "pound", ""], ["pence", "p.", ""]),
    "€": _Currency(["euros", "euro", ""], ["cents", "cent", ""]),
    "¥": _Currency(["yen", ""], [""]),
}
_SIGNS = {
    "-": ["", "dash", "to", "hyphen"], "\N{EN DASH}": ["", "to"], _MINUS: ["minus", "negative"],
    "+": ["plus"], "=": ["equals"], "/": ["slash", "", "per", "over", "out of"],
    ".": ["dot", "point", ""], ":": ["colon", "to", ""], "_": ["underscore", ""], "%": ["percent"],
    "°": ["degrees", "degree"], "#": ["number", "hash", "hashtag"], "&": ["and"], "@": ["at"],
    "×": ["times", "by"], "÷": ["divided by"], "±": ["plus or minus"], "§": ["section"],
    "~": ["about"],
}  # fmt: skip
_UNITS = {
    "m": ["meter", "minute", "mile"], "g": ["gram"], "l": ["liter"], "s": ["second"], "w": ["watt"],
    "v": ["volt"], "b": ["byte", "bit"], "hz": ["hertz"], "h": ["hour"], "hr": ["hour"],
    "min": ["minute"], "sec": ["second"], "mi": ["mile"], "yd": ["yard"], "in": ["inch"],
    "lb": ["pound"], "oz": ["ounce"], "db": ["decibel"], "tsp": ["teaspoon"],
    "tbsp": ["tablespoon"], "yr": ["year"], "cal": ["calorie"], "¢": ["cent"],
}  # fmt: skip
_METRIC_UNITS = ("m", "g", "l", "s", "w", "v", "b", "hz")
_METRIC_PREFIXES = {
    "k": ["kilo"], "c": ["centi"], "m": ["milli", "mega"], "g": ["giga"],
    "\N{GREEK SMALL LETTER MU}": ["micro"],
}  # fmt: skip
_SCALES = {"k": ["thousand", "k."], "m": ["million"], "b": ["billion"], "bn": ["billion"]}
_MONTHS = (
    "january february march april may june july august september october november december".split()
)
_MINUTE_NAMES = {15: ["quarter", "a quarter"], 30: ["half"]}
# The names of a denominator, other than its ordinal.
_SINGULAR_FRACTION_NAMES = {2: ["half"], 4: ["quarter"]}
_PLURAL_FRACTION_NAMES = {2: ["halves"], 4: ["quarters"]}
_ABBREVIATIONS = {
    "c": ["celsius", "centigrade"], "f": ["fahrenheit"], "ft": ["feet", "foot"],
    "x": ["times", "by"], "kg": ["kilos", "kilo"], "mph": ["miles per hour", "miles an hour"],
    "kph": ["kilometers per hour"], "st": ["street", "saint"], "dr": ["doctor", "drive"],
    "ave": ["avenue"], "rd": ["road"], "mt": ["mount"], "vs": ["versus"], "prof": ["professor"],
    "approx": ["approximately"], "e.g": ["for example"], "i.e": ["that is"], "www": ["w. w. w."],
    "sq": ["square"], "vol": ["volume"], "fig": ["figure"],
    **{month[:3]: [month] for month in _MONTHS},
    **_SCALES,
}  # fmt: skip


def verbalise(written: str, preceding_text: str, in_capitals: bool) -> list[Verbalisation]:
    """Return the ways to say a word other than as it is spelt. An ordinary word has none.

    `preceding_text` tells "5 m" from a lone "m". If the whole transcript is `in_capitals`, capital
    letters are no sign of an acronym or of a Roman numeral.
    """
    word = written.lower()
    if NUMBER_OR_ADDRESS.fullmatch(word) or word in _SIGNS:
        return list(_verbalise_non_word(word, preceding_text))

    verbalisations = [[_expand_abbreviation(word, _may_precede_unit(preceding_text))]]
    is_capitalised = written != word and not in_capitals
    if _is_roman_numeral(word) and (len(word) > 1 or is_capitalised):  # "V" counts, but not "v".
        verbalisations.append([_say_roman_numeral(word)])
    if written.rstrip("'s").isupper() and not in_capitals:  # LED, LEDs or LED's
        verbalisations.append(_spell_out_acronym(written))
    currency = _CURRENCIES.get(preceding_text[:1])
    if currency and word.endswith(("illion", "thousand")):  # $5 million is five million dollars.
        verbalisations.append([[word], currency.unit])
    # A rule that did not apply has left an empty slot, or no slot.
    return [slots for slots in verbalisations if slots and all(slots)]


def spell_out(word: str) -> Verbalisation:
    """Return the names of a word's letters, each in its own slot."""
    return [[f"{letter}."] for letter in re.findall("[a-z]", word.lower())]


def say_optional_sign(sign: str) -> Phrases:
    """Return what may be said for a sign that is usually silent, such as the slash in "km/h"."""
    return ["", *(phrase for phrase in _SIGNS.get(sign, []) if phrase)]


def _is_roman_numeral(word: str) -> bool:
    """Return whether a word in lower case is a valid Roman numeral, as "viii" and "mix" are."""
    return bool(word and _ROMAN_NUMERAL.fullmatch(word))


def may_be_said_as_word(written: str, preceding_text: str) -> bool:
    """Return whether a word that has verbalisations may also be said as an ordinary word.

    That holds for an acronym such as "NASA", and for a Roman numeral by chance, such as "mmm". It
    does not hold for "$5", "km", "viii" or "MCMXC".
    """
    word = written.lower()
    if not _is_roman_numeral(word):
        return written.isupper() and not NUMBER_OR_ADDRESS.fullmatch(word)
    is_small_number = set(word) <= set("ivxl")
    if is_small_number or len(word) > _MAX_CHANCE_NUMERAL_LETTERS:
        return False
    if written.isupper():
        return True
    return not _expand_abbreviation(word, _may_precede_unit(preceding_text))  # "cm" is a unit.


def _may_precede_unit(text: str) -> bool:
    """Return whether a unit may follow the text, as it may follow "5" and "5 km/"."""
    return text[-1:].isdigit() or text.endswith("/")


def _verbalise_non_word(word: str, preceding_text: str) -> Iterator[Verbalisation]:
    """Yield the ways to say a sign, an address or a word with digits, with the likeliest first.

    Any such word may be read part by part, or digit by digit. It may also have a format, such as
    a date's. That comes first only if it is certain: 3:14 is a time, but 3.14 may be a decimal.
    """
    yield from _verbalise_formats(word, _CERTAIN_FORMATS)

    may_continue_number = re.fullmatch(r"\d{1,3} \d{3}", f"{preceding_text} {word}")
    # "20 000" is one number, so that way comes early. "19 250" may be two, so there it comes late.
    if may_continue_number and word.startswith("0"):
        yield _verbalise_digit_group(word)

    parts = _PART_WITH_UNSPLIT_NUMBERS.findall(word)
    if parts[0] == "-" and len(parts) > 1:
        parts[0] = _MINUS
    yield [_say_part(part, word) for part in parts]

    yield from _verbalise_formats(word, _POSSIBLE_FORMATS)
    if may_continue_number and not word.startswith("0"):
        yield _verbalise_digit_group(word)

    parts = _PART_WITH_SINGLE_DIGITS.findall(word)
    yield [_say_digit(part) if part.isdecimal() else _say_part(part, word) for part in parts]


def _verbalise_formats(word: str, formats: list["_Format"]) -> Iterator[Verbalisation]:
    """Yield the verbalisations of each of these formats that the word has."""
    for pattern, verbalise_format in formats:
        match = pattern.fullmatch(word)
        if match:
            yield from verbalise_format(**match.groupdict(default=""))


def _verbalise_digit_group(digits: str) -> Verbalisation:
    """Return the way to say the last three digits of a number that is written like "20 000"."""
    remainder = _say_number(str(int(digits))) if int(digits) else [""]
    return [["thousand", "million"], ["", "and"], remainder]


def _say_part(part: str, word: str) -> Phrases:
    """Return the ways to say one part of a word: a number, a run of letters or one sign."""
    if part[0].isdecimal() or part[-1].isdecimal():
        return _say_number(part)
    if part == "/" and word[0].isdecimal():  # It is usually silent in 24/7.
        return say_optional_sign(part)
    if not part.isalpha():
        return _SIGNS.get(part) or _UNITS.get(part) or [""]

    expansions = _expand_abbreviation(part, follows_number=True)
    letter_names = " ".join(name for (name,) in spell_out(part))
    as_written = [part, letter_names] if len(part) > 1 else [letter_names]
    if word.startswith(part):  # The b of "12b" may be a unit, but that of "b12" is a letter.
        return [*as_written, *expansions]
    return [*expansions, *as_written]


# Money, times, dates and fractions. The arguments are the groups of the patterns below them.


def _verbalise_money(
    minus: str, sign_before: str, amount: str, scale: str, sign_after: str
) -> Iterator[Verbalisation]:
    """Yield the ways to say a sum such as $4.99, $3bn or 5€."""
    currency = _CURRENCIES.get(sign_before or sign_after)
    if currency is None:
        return
    minus_slots = [say_optional_sign(_MINUS)] if minus else []

    whole, _, hundredths = amount.partition(".")
    if len(hundredths) == 2 and not scale:  # four dollars and ninety nine cents
        count = _say_count(whole or "0")
        unit = _agree_with_count(currency.unit, whole)
        if int(hundredths) and not whole.strip("0"):  # $0.50 is usually just "fifty cents".
            count = _put_first("", count)
            unit = _put_first("", unit)
        slots = [*minus_slots, count, unit]
        if int(hundredths):
            cardinal = _say_number(str(int(hundredths)))[0]  # .05 is "five" before "oh five".
            hundredths_count = _put_first(cardinal, _say_number(hundredths))
            hundredths_unit = _agree_with_count(currency.hundredth, hundredths)
            slots += [["", "and"], hundredths_count, hundredths_unit]
        yield slots

    # four point nine nine dollars
    unit = currency.unit if scale else _agree_with_count(currency.unit, amount)
    yield [*minus_slots, _say_count(amount), _SCALES.get(scale, [""]), unit]


def _agree_with_count(names: Phrases, count: str) -> Phrases:
    """Return the names of a unit, with the singular first if `count` is 1."""
    singular = names[0].removesuffix("s")  # The tables list the plural first.
    return _put_first(singular, names) if count.lstrip("0") == "1" else names


def _put_first(phrase: str, phrases: Phrases) -> Phrases:
    """Return `phrase`, and then the other `phrases`."""
    return [phrase, *(other for other in phrases if other != phrase)]


def _verbalise_time(hour: str, minute: str, am_or_pm: str) -> Iterator[Verbalisation]:
    """Yield the ways to say a time of day such as 19:45 or 3:30pm."""
    ending = spell_out(am_or_pm)
    minutes = int(minute)
    hour_phrases = _say_hour(int(hour)) + _say_number(hour)
    if minutes == 0:
        yield [hour_phrases, ["o'clock", "", "hundred"], *ending]
        if int(hour) % 12 == 0:
            yield [["noon", "midnight"]]
        return

    yield [hour_phrases, _say_number(minute), *ending]
    if minutes <= 30:
        yield [_say_minutes(minutes), ["", "minutes"], ["past", "after"], hour_phrases[:1], *ending]
    else:
        next_hour = _say_hour(int(hour) + 1)
        yield [_say_minutes(60 - minutes), ["", "minutes"], ["to"], next_hour, *ending]


def _say_hour(hour: int) -> Phrases:
    """Return the hour's name on a 12-hour clock."""
    return _say_number(str(hour % 12 or 12))[:1]


def _say_minutes(minutes: int) -> Phrases:
    """Return the ways to say the minutes before "past" or "to"."""
    return _say_number(str(minutes))[:1] + _MINUTE_NAMES.get(minutes, [])


def _verbalise_date(first: str, second: str, year: str = "") -> Iterator[Verbalisation]:
    """Yield the ways to say a date. The month is the first number in America, else the second."""
    year_slots = []
    if len(year) == 2:
        year_slots.append(_say_number(year) + _say_number(f"20{year}"))
    elif year:
        year_slots.append(_say_number(year))

    for month, day in dict.fromkeys([(int(first), int(second)), (int(second), int(first))]):
        if 1 <= month <= len(_MONTHS) and day in _DAYS:
            month_name = _MONTHS[month - 1]
            yield [[month_name], _say_number(str(day)), *year_slots]
            yield [_say_ordinal(day), ["of", ""], [month_name], *year_slots]


def _verbalise_fraction(numerator: str, denominator: str) -> Iterator[Verbalisation]:
    """Yield the way to say a fraction. It may begin with the "and" of "one and a half"."""
    ordinal = _say_ordinal(int(denominator))[0]
    if numerator == "1":
        count = ["one", "a", ""]
        part_names = [*_SINGULAR_FRACTION_NAMES.get(int(denominator), []), ordinal]
    else:
        count = _say_number(numerator)[:1]
        part_names = [*_PLURAL_FRACTION_NAMES.get(int(denominator), []), f"{ordinal}s"]
    yield [["", "and"], count, part_names]


_MONEY = re.compile(
    rf"(?P<minus>[-{_MINUS}])?(?P<sign_before>[$£€¥])?(?P<amount>{_AMOUNT})"
    r"(?P<scale>k|m|bn?)?(?P<sign_after>[$£€])?"
)
_TIME = re.compile(r"(?P<hour>[012]?\d)[:.](?P<minute>[0-5]\d)(?P<am_or_pm>[ap]m)?")
# A time is certain if it has a colon, "am" or "pm": 3:14 or 3.14pm.
_CERTAIN_TIME = re.compile(rf"(?=.*[:m]){_TIME.pattern}")
_DATE = re.compile(r"(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d{4}|\d\d)")
_DATE_WITHOUT_YEAR = re.compile(r"(?P<first>\d\d?)/(?P<second>\d\d?)")
_DATE_WITH_YEAR_FIRST = re.compile(r"(?P<year>\d{4})[-/](?P<first>\d\d)[-/](?P<second>\d\d)")
_FRACTION = re.compile(r"(?P<numerator>\d{1,3})[/\u2044](?P<denominator>[1-9]\d{0,3})")
# A fraction is certain if it has single digits or Unicode's fraction slash: 3/4 or ¾, but not 9/11.
_CERTAIN_FRACTION = re.compile(rf"(?=\d/\d$|.*\u2044){_FRACTION.pattern}")

_Format = tuple[re.Pattern[str], Callable[..., Iterator[Verbalisation]]]
_CERTAIN_FORMATS: list[_Format] = [
    (_MONEY, _verbalise_money),
    (_CERTAIN_TIME, _verbalise_time),
    (_DATE, _verbalise_date),
    (_DATE_WITH_YEAR_FIRST, _verbalise_date),
    (_CERTAIN_FRACTION, _verbalise_fraction),
]
# A certain time or fraction matches here again. The front end drops a repeated reading.
_POSSIBLE_FORMATS: list[_Format] = [
    (_TIME, _verbalise_time),
    (_DATE_WITHOUT_YEAR, _verbalise_date),
    (_FRACTION, _verbalise_fraction),
]


# Numbers.


@functools.lru_cache(4096)
def _say_number(written: str) -> Phrases:
    """Return the formal and the colloquial ways to say a number such as 406, .5, 21st or 1980s.

    The list is cached and shared between threads, so the caller must not change it.
    """
    if written == "0":
        return ["zero", "oh", "nought"]
    phrases = _say_number_formally(f"0{written}" if written.startswith(".") else written)
    if not phrases:
        return [" ".join(_say_digit(digit)[0] for digit in written if digit.isdecimal())]

    if re.fullmatch(r"[1-9]\d{2,3}", written):  # three fifty, twelve hundred, four oh six
        hundreds = _say_number(written[:-2])[0]
        # The first two ways are the cardinal and the digits, such as "fifty" and "five zero".
        endings = ["hundred"] if written.endswith("00") else _say_number(written[-2:])[:2]
        phrases += [f"{hundreds} {ending}" for ending in endings]
    # "One hundred" is also "a hundred", and "zero point five" is "oh point five" or "point five".
    phrases += [re.sub(r"^one (?=hundred|thousand|\w+illion)", "a ", phrase) for phrase in phrases]
    for phrase in phrases.copy():
        phrases += [phrase.replace("zero", "oh"), phrase.removeprefix("zero ")]
    if written.isdecimal() and int(written) in _DAYS:  # As in "May 6", and also in "Henry 8".
        phrases += _say_ordinal(int(written))
    return list(dict.fromkeys(phrases))


def _say_number_formally(written: str) -> Phrases:
    """Return a number as a year, a cardinal, digits, a decimal or an ordinal, whichever fit it."""
    number = _READABLE_NUMBER.fullmatch(written)
    if number is None:
        return []
    num2words = import_extra("num2words", "align", f"Reading the number {written}").num2words
    digits = number["whole"].replace(",", "")
    value = int(digits)

    if number["decimals"]:
        decimals = " ".join(num2words(digit) for digit in number["decimals"])
        phrases = [f"{num2words(value)} point {decimals}"]
    elif number["suffix"] in ("st", "nd", "rd", "th"):
        phrases = [num2words(value, to="ordinal")]
    else:
        phrases = [num2words(value), " ".join(num2words(digit) for digit in digits)]
        if digits.startswith("0"):  # 007 is more often read digit by digit.
            phrases.reverse()
        if len(number["whole"]) == 4 and value in _YEARS:
            phrases.insert(0, num2words(value, to="year"))
    if number["suffix"] in ("s", "'s"):  # the nineteen eighties
        phrases = [re.sub("ys$", "ies", f"{phrase}s") for phrase in phrases]

    variants = []
    for phrase in phrases:
        # Americans leave out the "and" after "hundred", "thousand" or "million".
        variants += [re.sub(r"(?<=[dn]) and\b", "", phrase), phrase]
    # num2words writes hyphens and commas, which are removed.
    return [" ".join(re.findall("[a-z]+", variant)) for variant in dict.fromkeys(variants)]


def _say_digit(digit: str) -> Phrases:
    return ["zero", "oh"] if digit == "0" else _say_number(digit)[:1]


def _say_count(amount: str) -> Phrases:
    """Return the ways to say a number before a noun, where 1 may also be "a"."""
    return [*_say_number(amount), "a"] if amount == "1" else _say_number(amount)


def _say_ordinal(value: int) -> Phrases:
    """Return an ordinal without and with its article, such as "eighth" and "the eighth"."""
    phrases = _say_number_formally(f"{value}th")
    return [*phrases, *(f"the {phrase}" for phrase in phrases)]


def _say_roman_numeral(numeral: str) -> Phrases:
    """Return the ways to say a numeral in lower case, as a cardinal and as an ordinal."""
    digit_values = [_ROMAN_DIGITS[letter] for letter in numeral]
    total = 0
    for value, next_value in zip(digit_values, [*digit_values[1:], 0], strict=True):
        total += -value if value < next_value else value  # The i of iv is subtracted.
    return list(dict.fromkeys(_say_number(str(total)) + _say_ordinal(total)))


# Abbreviations.


def _expand_abbreviation(word: str, follows_number: bool) -> Phrases:
    """Return what a word in lower case may stand for. A unit's plural comes before its singular."""
    if len(word) == 1 and not follows_number:
        return []
    symbol = word.removesuffix("s") if len(word) > 2 else word  # "hrs" is "hr", but "ms" stays.
    units = _name_unit(symbol, follows_number)
    return [*(_pluralise(unit) for unit in units), *units, *_ABBREVIATIONS.get(word, [])]


def _name_unit(symbol: str, follows_number: bool) -> Phrases:
    """Return the units that a symbol may stand for.

    Some symbols are units only after a number: "in", and those with a metric prefix other than kilo
    or centi, such as "ms".
    """
    units = []
    if follows_number or symbol != "in":
        units += _UNITS.get(symbol, [])
    prefix = symbol[0]
    base_unit = symbol[1:]
    if base_unit in _METRIC_UNITS and (follows_number or prefix in "kc"):
        units += [name + _UNITS[base_unit][0] for name in _METRIC_PREFIXES.get(prefix, [])]
    return units


def _pluralise(unit: str) -> str:
    if unit.endswith("hertz"):
        return unit
    return f"{unit}es" if unit == "inch" else f"{unit}s"


def _spell_out_acronym(written: str) -> Verbalisation:
    """Return the names of the letters of a word in capitals. "LEDs" gives l., e. and d.'s."""
    slots = spell_out(written.rstrip("'s"))
    if slots and written.endswith("s"):
        (last_name,) = slots[-1]
        slots[-1] = [f"{last_name}'s"]
    return slots
