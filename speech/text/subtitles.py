"""The text of SRT and WebVTT subtitles. Their times are for reading by, and too loose to use."""

import html
import re

_WORD_TIME = re.compile(r"<[\d:.]+>")
# The library would take WebVTT's notes and the names of its cues for text.
_NOT_TEXT = re.compile(r"\n\n(?:NOTE\b.*(?:\n(?!.*-->).+)*|(?!.*-->).+(?=\n.*-->))")


def spoken_in(subtitles: str, kind: str) -> str:
    import pysubs2

    text = _WORD_TIME.sub("", "\n".join(subtitles.splitlines()))
    text = _NOT_TEXT.sub("\n", text) if kind == "vtt" else text
    lines: list[str] = []
    for cue in pysubs2.SSAFile.from_string(text, kind):
        own = [html.unescape(line).strip() for line in cue.plaintext.splitlines() if line.strip()]
        # Captions that roll up begin each cue with the last line of the one before.
        lines += own[bool(own) and own[:1] == lines[-1:] and len(own[0].split()) > 2 :]
    return "\n".join(lines)
