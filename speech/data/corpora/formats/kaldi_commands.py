"""The commands in wav.scp that only decode a file. That file is read instead, and none is run."""

import re
import shlex
from typing import NamedTuple

from speech.audio.reading import AUDIO_SUFFIXES

_FILE = r" (?P<file>-|[^ |;&<>-][^ ]*)"
_STANDARD_INPUT = ("-", "pipe:", "pipe:0", "/dev/stdin")
_WITH_HEADER = "|".join(suffix[1:] for suffix in AUDIO_SUFFIXES)

_FLAC = r"(?: -[cdsf]+| --(?:decode|stdout|silent|totally-silent|force))*"
_SPH2PIPE = r"(?: -f (?:wav|rif|sph)| -p| -c [12])*"
_SOX = (
    r" -[qDRLB]| -V\d?| -b ?\d+| -e ?[a-z-]+| --(?:bits|encoding|endian)[ =][\w-]+"
    r"| --(?:no-dither|ignore-length)"
)
_SOX_RATE, _SOX_CHANNELS = " (?:-r ?|--rate[ =])", " (?:-c ?|--channels[ =])"
_SOX_TYPE = r" (?:-t ?|--type[ =])\.?"
_HERTZ = r"\d+(?:\.\d+)?k?"
_FFMPEG = r" -(?:y|nostdin|nostats|hide_banner|vn|sn|dn)| -(?:threads|v|loglevel) [\w+-]+"
_DECODERS = [
    rf"cat{_FILE}",
    rf"flac{_FLAC}{_FILE}{_FLAC}",
    rf"sph2pipe{_SPH2PIPE}{_FILE}{_SPH2PIPE}",
    rf"sox(?:{_SOX}|{_SOX_TYPE}(?:{_WITH_HEADER})"
    rf"|{_SOX_RATE}{_HERTZ}|{_SOX_CHANNELS}\d+)*{_FILE}"
    rf"(?:{_SOX}|{_SOX_TYPE}(?:wav|wavpcm|flac|sph)|{_SOX_RATE}{_HERTZ}"
    rf"|{_SOX_CHANNELS}1)* -(?: remix (?:[1-9]\d*|-)| channels 1| rate(?: -[hv])? {_HERTZ})*",
    rf"ffmpeg(?:{_FFMPEG}| -f (?:{_WITH_HEADER}))* -i{_FILE}"
    rf"(?:{_FFMPEG}| -(?:ar|ab|b:a) \w+| -ac 1| -f (?:wav|flac)| -sample_fmt \w+"
    r"| -(?:acodec|c:a|codec:a) pcm_[sf]\d\d[lb]e| -map 0:a(?::0)?| -map_metadata -1| -bitexact"
    r"| -map_channel 0\.0\.\d+| -(?:af|filter:a) pan=(?:mono|1c)\|c0=c\d+)*"
    r" (?:-|pipe:1?|/dev/stdout)",
]
_PICKS = re.compile(r"(?:(?<= remix )|(?<=sph2pipe).*? -c )(\d+)|(?:_channel 0\.0\.|\|c0=c)(\d+)")
_MIXES = re.compile(rf"(?: -ac | channels |{_SOX_CHANNELS})1\b| remix -")


class Source(NamedTuple):
    file: str
    channel: int | None = None  # From 0. None is all of them.
    mono: bool = False  # Whether one channel was picked, or all were mixed.
    # What sox is told about the file. If that is not true, the sound changes.
    rates: tuple[float, ...] = ()
    channels: tuple[int, ...] = ()
    skips_to_sound: bool = False  # ffmpeg leaves out the time before a video's sound starts.

    def pick(self, channel: int) -> "Source | None":
        """None if only one channel is left, and this is another."""
        if self.mono:
            return None if channel else self
        return self._replace(channel=channel, mono=True)


def decoded_by(pipeline: str) -> Source | None:
    """What the commands read. None if they do anything else than decode it."""
    source, rate = None, None  # `rate` is what an earlier command has resampled it to.
    for command in _commands(pipeline):
        found = next(filter(None, (re.fullmatch(form, command) for form in _DECODERS)), None)
        if not found or (found["file"] in _STANDARD_INPUT) != bool(source):
            return None
        before, after = command[: found.start("file") - 1], command[found.end("file") :]
        file = found["file"].replace("\0", " ")
        source = source or Source(file, skips_to_sound=command.startswith("ffmpeg"))
        if command.startswith("sox") and not (source := _as_told(source, before, rate)):
            return None
        if picks := _PICKS.findall(before + after):
            from_1, from_0 = picks[0]
            channel = int(from_0) if from_0 else int(from_1) - 1
            if len(picks) > 1 or not (source := source.pick(channel)):
                return None
        elif _MIXES.search(after):
            source = source._replace(mono=True)
        rate = [rate, *_rates(after)][-1]
    return source


def _as_told(source: Source, options: str, rate: float | None) -> Source | None:
    """With what sox's input options say of the file. None if they belie an earlier command."""
    rates, channels = _rates(options), [*map(int, re.findall(rf"{_SOX_CHANNELS}(\d+)", options))]
    if (rate and set(rates) - {rate}) or (source.mono and set(channels) - {1}):
        return None
    return source._replace(
        rates=source.rates if rate else (*source.rates, *rates),
        channels=source.channels if source.mono else (*source.channels, *channels),
    )


def _rates(options: str) -> list[float]:
    found = re.findall(rf"(?:{_SOX_RATE}| -ar | rate (?:-[hv] )?)({_HERTZ})", options)
    return [float(rate.replace("k", "e3")) for rate in found]


def _commands(pipeline: str) -> list[str]:
    """Without their programs' folders, and with NUL for a space within a word."""
    if re.search(r"[$`]", re.sub(r"'[^']*'", "", pipeline)):
        return []
    words = shlex.shlex(re.sub(r"\s(?:2>|<) ?/dev/null\b", "", pipeline), None, True, "|;&<>")
    words.whitespace_split, words.commenters = True, ""
    try:
        line = " ".join(word.replace(" ", "\0") for word in words)
    except ValueError:  # A quote is never closed.
        return []
    return [re.sub(r"^[^ ]*/", "", command) for command in line.split(" | ")]
