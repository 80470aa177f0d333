"""ARPAbet, in which English dictionaries are written, and the way to and from IPA."""

import re
import unicodedata

from speech.text.timit import IPA_OF, PHONES

VOWELS = tuple("AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW".split())
CMUDICT_PHONES = tuple(
    sorted([*VOWELS, *"B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH".split()])
)
SCHWAS = {"AH0": "AX", "ER0": "AXR"}

_UNSTRESSED = {"AH0": "ə", "ER0": "ɚ"}
# What eSpeak NG writes for American English, beside the usual symbols.
_OTHER_IPA = {
    "ə": "AH", "ɐ": "AH", "ᵻ": "IH", "ɚ": "ER", "ɜ": "ER", "a": "AE", "e": "EY", "o": "AO",
    "ɒ": "AA", "ɾ": "T", "ʔ": "T", "r": "R", "x": "K", "g": "G", "ɬ": "L", "ç": "HH", "ʍ": "W",
    "n̩": "AH N", "l̩": "AH L", "m̩": "AH M",
}  # fmt: skip
_FROM_IPA = {IPA_OF.get(p.lower(), p.lower()): p for p in CMUDICT_PHONES} | _OTHER_IPA
# What Montreal Forced Aligner's English dictionaries and TIMIT's IPA have beside those.
_NARROW_IPA = {
    "ə": "AH0", "ɚ": "ER0", "ɨ": "IH0", "aj": "AY", "aw": "AW", "ej": "EY", "ow": "OW", "əw": "OW",
    "əʊ": "OW", "ɔj": "OY", "ʉ": "UW", "c": "K", "ɟ": "G", "ɲ": "N", "ɱ": "M", "ʎ": "L", "ɫ": "L",
    "ɫ̩": "AH0 L", "n̩": "AH0 N", "l̩": "AH0 L", "m̩": "AH0 M", "ŋ̍": "IH0 NG", "t̪": "TH", "d̪": "DH",
    "ʈ": "T", "ɖ": "D", "ʋ": "V", "ɦ": "HH", "ɾ̃": "N", "o": "OW", "ʧ": "CH", "ʤ": "JH",
}  # fmt: skip
_IPA_SYMBOL = re.compile("|".join(["ˈ", "ˌ", *sorted(_FROM_IPA, key=len, reverse=True)]))


def remove_stress(phone: str) -> str:
    return phone[:-1] if phone.endswith(("0", "1", "2")) else phone


def is_arpabet(phone: str) -> bool:
    """TIMIT's additions count too, and so do either letter case and any stress."""
    return remove_stress(phone).lower() in PHONES


def arpabet_to_ipa(phone: str) -> str:
    plain = remove_stress(phone).lower()
    return _UNSTRESSED.get(phone.upper()) or IPA_OF.get(plain, plain)


def ipa_to_arpabet(phone: str) -> tuple[str, ...] | None:
    """One English phone in IPA, or None if it is not. A closure is nothing in ARPAbet."""
    decomposed = unicodedata.normalize("NFD", phone)
    plain = "".join(c for c in decomposed if unicodedata.category(c) not in ("Mn", "Lm"))
    for symbol in (phone.strip("ˈˌː"), plain):
        if found := _NARROW_IPA.get(symbol) or _FROM_IPA.get(symbol):
            return () if phone.endswith("\u031a") else tuple(found.split())
    return None


def parse_espeak_ipa(symbols: str) -> tuple[str, ...]:
    """CMUdict's phones, with stress. Length marks and other diacritics are passed over."""
    phones: list[str] = []
    stress = "0"
    for symbol in _IPA_SYMBOL.findall(symbols):
        if symbol in "ˈˌ":
            stress = "1" if symbol == "ˈ" else "2"
            continue
        for phone in _FROM_IPA[symbol].split():
            if phone in VOWELS:
                phone, stress = phone + stress, "0"
            if not (phone == "R" and phones[-1:] in (["R"], ["ER0"], ["ER1"], ["ER2"])):
                phones.append(phone)
    return tuple(phones)
