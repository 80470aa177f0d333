"""The codes by which a user names the language of her transcripts.

parse_language("ces")   "cs"    An ISO 639 code or one of eSpeak NG's becomes eSpeak NG's.
parse_language("eng")   "en"    American English is pronounced by CMUdict.
parse_language("ipa")   "ipa"   The transcripts are in the International Phonetic Alphabet.
"""

from types import ModuleType

from rapidfuzz.distance import JaroWinkler

from speech.errors import ConfigError, import_extra, require, setting
from speech.text import g2p
from speech.text.inventory import ENGLISH, IPA

_AMERICAN_ENGLISH = (ENGLISH, "en-us", "eng")
_SUGGESTION_COUNT = 4


def parse_language(code: str | None) -> str | None:
    """Return the standard form of a language's code. Raise ConfigError if it is unknown."""
    if code is None:
        return None
    require(isinstance(code, str), f"{setting('language')} is a code such as cs, not {code!r}.")
    code = code.strip().lower().replace("_", "-")
    if code == IPA:
        return IPA
    if code in _AMERICAN_ENGLISH:
        return ENGLISH
    voices = g2p.list_voices()
    # Looking for the code itself first saves importing the library of codes.
    known_forms = [code] if code in voices else [tag for tag in _list_tags(code) if tag in voices]
    if not known_forms:
        raise ConfigError(
            f"eSpeak NG has no language {code!r}. The nearest codes are {_suggest_codes(code)}. "
            f"For any other language, write the words in IPA, and give {setting('language', IPA)}."
        )
    return ENGLISH if known_forms[0] in _AMERICAN_ENGLISH else known_forms[0]


def list_iso_codes(language: str) -> list[str]:
    """Return the codes that other programs may have for a language, such as "zh" for "cmn"."""
    bare_code = language.partition("-")[0]
    return list(dict.fromkeys([bare_code, *_list_tags(bare_code)]))


def _list_tags(code: str) -> list[str]:
    """Return the standard tags for a code, from the most specific to the most general."""
    langcodes = _import_langcodes()
    if not langcodes.tag_is_valid(code):
        return []
    language = langcodes.Language.get(code)
    tags = [language.to_tag(), language.language, language.prefer_macrolanguage().language]
    if language.language:
        tags += [language.to_alpha3(), language.to_alpha3("B")]
    if language.language == "nb":  # The library does not give Norwegian as its macrolanguage.
        tags.append("no")
    return [tag.lower() for tag in tags if tag]


def _suggest_codes(text: str) -> str:
    """Return the codes, with their names, whose code or name is most like the text."""
    voices = g2p.list_voices()

    def measure_distance(code: str) -> tuple[float, int, str]:
        """Return a distance that is lowest for a shared beginning. A short code wins a tie."""
        forms = (code, voices[code].name.lower().split()[0])
        return min(JaroWinkler.distance(text, form) for form in forms), len(code), code

    # For eSpeak NG, "en" is British English.
    codes = sorted(voices.keys() - {ENGLISH}, key=measure_distance)[:_SUGGESTION_COUNT]
    return "; ".join(f"{code} for {voices[code].name}" for code in codes)


def _import_langcodes() -> ModuleType:
    return import_extra("langcodes", "languages", "A language other than English")
