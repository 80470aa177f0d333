"""Taking speakers' names, notes and markup out of a training transcript, by the text alone."""

import re

from speech.text.dictionary import plain_typography

_EVENT = (
    r"(?:laugh|chuckl|giggl|cough|sigh|sneez|sniff|gasp|groan|sob|breath|whisper|mumbl|clap|cheer"
    r"|clear|paus|cr(?=y|ie))(?:e|es|s|ed|ing|bing|ping|ter|y|ying|ies)?"
    r"|applause|inaudible|unintelligible|indistinct|unclear|crosstalk|silence|noise|music|static"
)
UNCLOSED_NOTE = rf"[\[{{<](?:{_EVENT})\b"
_NOTE = re.compile(
    r"\[[^\[\]\n]*\]|\{[^{}\n]*\}"
    # Angle and round brackets are also put around words that were said.
    r"|<[^\s<>]+(?: [^\s<>]+)?>|<\w+(?: [\w-]+=[^<>\n]*)>"
    rf"|[(<*](?:\w+ ){{0,2}}(?:{_EVENT})(?: [\w:]+){{0,2}}[.!]?[)>*]"
    rf"|{UNCLOSED_NOTE}",
    re.IGNORECASE,
)
_LINE_LABEL = re.compile(
    r"^[ \t>-]*(\w[\w.'-]{0,30}(?: [\w.'-]{1,30}){0,2}) ?:(?=\s|$)", re.MULTILINE
)
_CAPITALS_LABEL = re.compile(r"(?<!\S)[A-Z]{2,30}(?: ?\d+)?:(?=\s|$)")


def without_notes(text: str) -> str:
    text = plain_typography(text)
    if any(bracket in text for bracket in "[{<(*"):
        text = _NOTE.sub(" ", text)
    return _without_speakers(text) if ":" in text else text


def _without_speakers(text: str) -> str:
    """A lone "Listen:" at the start of a line was said. "HOST:" was not, nor "Ann:" with "Bo:"."""

    def is_name(label: str) -> bool:
        return not any(word[0].islower() for word in label.split())

    several = sum(map(is_name, _LINE_LABEL.findall(text))) > 1

    def without(match: re.Match[str]) -> str:
        marked = match[1].isupper() or match[1][-1].isdigit()
        return " " if is_name(match[1]) and (several or marked) else match[0]

    text = _LINE_LABEL.sub(without, text)
    return text if text.isupper() else _CAPITALS_LABEL.sub(" ", text)
