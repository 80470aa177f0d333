"""Work out which audio a command in Kaldi's wav.scp would give, without running it.

An entry of wav.scp may be a shell pipeline, such as `sph2pipe -f wav -c 2 a.sph |`. Running it
would let a corpus execute any program. Most pipelines only decode a file, resample it, and select
or mix its channels. They are recognised here, and the file is then read directly. Any other
pipeline is refused, such as one that trims the sound or changes its speed or volume.
"""

import re
import shlex
from dataclasses import dataclass, replace

from speech.audio.reading import AUDIO_SUFFIXES

# The patterns below match one command whose arguments are separated by single spaces. A space
# inside an argument has been replaced by this character.
_ESCAPED_SPACE = "\0"
_STANDARD_INPUT_NAMES = ("-", "pipe:", "pipe:0", "/dev/stdin")

# The input of a command: a file name, or "-" for standard input.
_INPUT = r" (?P<input>-|[^ |;&<>-][^ ]*)"
# The file types that have a header. Raw samples have none, so their format would not be known.
_FILE_TYPES_WITH_HEADER = "|".join(suffix.removeprefix(".") for suffix in AUDIO_SUFFIXES)
# A sample rate, such as 16000 or 44.1k.
_RATE_VALUE = r"\d+(?:\.\d+)?k?"

_CAT_COMMAND = rf"cat{_INPUT}"

_FLAC_OPTIONS = r"(?: -[cdsf]+| --(?:decode|stdout|silent|totally-silent|force))*"
_FLAC_COMMAND = rf"flac{_FLAC_OPTIONS}{_INPUT}{_FLAC_OPTIONS}"

_SPH2PIPE_OPTIONS = r"(?: -f (?:wav|rif|sph)| -p| -c [12])*"
_SPH2PIPE_COMMAND = rf"sph2pipe{_SPH2PIPE_OPTIONS}{_INPUT}{_SPH2PIPE_OPTIONS}"

# sox INPUT_OPTIONS INPUT OUTPUT_OPTIONS - EFFECTS
_SOX_RATE_FLAG = r" (?:-r ?|--rate[ =])"
_SOX_CHANNELS_FLAG = r" (?:-c ?|--channels[ =])"
_SOX_TYPE_FLAG = r" (?:-t ?|--type[ =])\.?"
# Options for logging, dither and the encoding of samples.
_SOX_GENERAL_OPTION = (
    r" -[qDRLB]| -V\d?| -b ?\d+| -e ?[a-z-]+| --(?:bits|encoding|endian)[ =][\w-]+"
    r"| --(?:no-dither|ignore-length)"
)
_SOX_INPUT_OPTIONS = (
    rf"(?:{_SOX_GENERAL_OPTION}|{_SOX_TYPE_FLAG}(?:{_FILE_TYPES_WITH_HEADER})"
    rf"|{_SOX_RATE_FLAG}{_RATE_VALUE}|{_SOX_CHANNELS_FLAG}\d+)*"
)
_SOX_OUTPUT_OPTIONS = (
    rf"(?:{_SOX_GENERAL_OPTION}|{_SOX_TYPE_FLAG}(?:wav|wavpcm|flac|sph)"
    rf"|{_SOX_RATE_FLAG}{_RATE_VALUE}|{_SOX_CHANNELS_FLAG}1)*"
)
_SOX_EFFECTS = rf"(?: remix (?:[1-9]\d*|-)| channels 1| rate(?: -[hv])? {_RATE_VALUE})*"
_SOX_COMMAND = rf"sox{_SOX_INPUT_OPTIONS}{_INPUT}{_SOX_OUTPUT_OPTIONS} -{_SOX_EFFECTS}"

# ffmpeg INPUT_OPTIONS -i INPUT OUTPUT_OPTIONS OUTPUT
# Options for logging and threads, and those that leave out video, subtitles and data.
_FFMPEG_GENERAL_OPTION = (
    r" -(?:y|nostdin|nostats|hide_banner|vn|sn|dn)| -(?:threads|v|loglevel) [\w+-]+"
)
_FFMPEG_INPUT_OPTIONS = rf"(?:{_FFMPEG_GENERAL_OPTION}| -f (?:{_FILE_TYPES_WITH_HEADER}))*"
_FFMPEG_OUTPUT_OPTIONS = (
    rf"(?:{_FFMPEG_GENERAL_OPTION}"
    # The sample rate and a lossless encoding.
    r"| -(?:ar|ab|b:a) \w+| -f (?:wav|flac)| -sample_fmt \w+"
    r"| -(?:acodec|c:a|codec:a) pcm_[sf]\d\d[lb]e"
    # The audio stream, without metadata.
    r"| -map 0:a(?::0)?| -map_metadata -1| -bitexact"
    # A mix of the channels, or one of them.
    r"| -ac 1| -map_channel 0\.0\.\d+| -(?:af|filter:a) pan=(?:mono|1c)\|c0=c\d+)*"
)
_FFMPEG_COMMAND = (
    rf"ffmpeg{_FFMPEG_INPUT_OPTIONS} -i{_INPUT}{_FFMPEG_OUTPUT_OPTIONS} (?:-|pipe:1?|/dev/stdout)"
)

_DECODING_COMMANDS = (_CAT_COMMAND, _FLAC_COMMAND, _SPH2PIPE_COMMAND, _SOX_COMMAND, _FFMPEG_COMMAND)

# sox and sph2pipe count channels from 1, and ffmpeg counts them from 0.
_ONE_BASED_CHANNEL = re.compile(r"(?: remix |sph2pipe.*? -c )(\d+)")
_ZERO_BASED_CHANNEL = re.compile(r"(?:_channel 0\.0\.|\|c0=c)(\d+)")
_MIX_TO_MONO = re.compile(rf"(?: -ac | channels |{_SOX_CHANNELS_FLAG})1\b| remix -")
_SAMPLE_RATE = re.compile(rf"(?:{_SOX_RATE_FLAG}| -ar | rate (?:-[hv] )?)({_RATE_VALUE})")
_SOX_CHANNEL_COUNT = re.compile(rf"{_SOX_CHANNELS_FLAG}(\d+)")


@dataclass(frozen=True)
class AudioSource:
    """The audio that an entry of wav.scp stands for."""

    # The file's path, as wav.scp has it.
    file: str
    # The channel of the file that was selected, counted from 0. None means all channels.
    channel: int | None = None
    # Whether only one channel is left, because one was selected or all were mixed.
    is_mono: bool = False
    # The sample rates in Hz, and the numbers of channels, that sox's options declare the file to
    # have. They override the file's header, so a wrong one changes the sound.
    declared_rates: tuple[float, ...] = ()
    declared_channel_counts: tuple[int, ...] = ()
    # Whether time 0 is the start of the audio track, as in ffmpeg's output. In a video, that track
    # may start later than the picture.
    starts_at_audio_track: bool = False

    def select_channel(self, channel: int) -> "AudioSource | None":
        """Return one channel of this audio, counted from 0. Mono audio has only channel 0.

        Return None for any other channel of mono audio.
        """
        if self.is_mono:
            return self if channel == 0 else None
        return replace(self, channel=channel, is_mono=True)


@dataclass(frozen=True)
class _Command:
    """One recognised command of a pipeline, split into its input file and the text around it."""

    # The program and the arguments before the input.
    before_input: str
    input_name: str
    after_input: str


def parse_pipeline(pipeline: str) -> AudioSource | None:
    """Return the audio that a pipeline would give, or None if it does more than decode a file."""
    source: AudioSource | None = None
    # The rate in Hz to which a previous command has resampled the audio.
    resampled_rate: float | None = None
    for text in _split_pipeline(pipeline):
        command = _recognise_command(text)
        if command is None:
            return None

        # The first command must read a file, and each later one the output of the one before it.
        reads_standard_input = command.input_name in _STANDARD_INPUT_NAMES
        if source is None:
            if reads_standard_input:
                return None
            source = AudioSource(
                command.input_name, starts_at_audio_track=text.startswith("ffmpeg")
            )
        elif not reads_standard_input:
            return None

        if text.startswith("sox"):
            source = _apply_sox_input_options(source, command.before_input, resampled_rate)
            if source is None:
                return None
        source = _apply_channel_options(source, command)
        if source is None:
            return None
        output_rates = _find_sample_rates(command.after_input)
        if output_rates:
            resampled_rate = output_rates[-1]
    return source


def _split_pipeline(pipeline: str) -> list[str]:
    """Return a pipeline's commands, without quotes, and with `/usr/bin/sox` shortened to `sox`.

    The list is empty if the pipeline cannot be understood without a shell.
    """
    outside_single_quotes = re.sub(r"'[^']*'", "", pipeline)
    if "$" in outside_single_quotes or "`" in outside_single_quotes:
        return []
    # `2>/dev/null` and `</dev/null` do not affect the audio.
    pipeline = re.sub(r"\s(?:2>|<) ?/dev/null\b", "", pipeline)
    lexer = shlex.shlex(pipeline, posix=True, punctuation_chars="|;&<>")
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        arguments = [argument.replace(" ", _ESCAPED_SPACE) for argument in lexer]
    except ValueError:  # A quote is never closed.
        return []
    commands = " ".join(arguments).split(" | ")
    return [re.sub(r"^[^ ]*/", "", command) for command in commands]


def _recognise_command(text: str) -> _Command | None:
    """Return the command if it is one that only decodes audio, and otherwise None."""
    for pattern in _DECODING_COMMANDS:
        match = re.fullmatch(pattern, text)
        if match:
            return _Command(
                before_input=text[: match.start("input")].removesuffix(" "),
                input_name=match["input"].replace(_ESCAPED_SPACE, " "),
                after_input=text[match.end("input") :],
            )
    return None


def _apply_sox_input_options(
    source: AudioSource, options: str, resampled_rate: float | None
) -> AudioSource | None:
    """Return the source with the sample rate and channel count from sox's input `options`.

    They are stored so that kaldi.py can compare them with the file's header. If an earlier command
    has changed one of them, it is compared with that value instead, and a mismatch returns None.
    """
    rates = _find_sample_rates(options)
    if not resampled_rate:
        source = replace(source, declared_rates=source.declared_rates + rates)
    elif any(rate != resampled_rate for rate in rates):
        return None

    counts = tuple(int(count) for count in _SOX_CHANNEL_COUNT.findall(options))
    if not source.is_mono:
        source = replace(source, declared_channel_counts=source.declared_channel_counts + counts)
    elif any(count != 1 for count in counts):
        return None
    return source


def _apply_channel_options(source: AudioSource, command: _Command) -> AudioSource | None:
    """Return the source after a command has selected a channel or mixed them all.

    Return None if it selects several channels, or one that mono audio does not have.
    """
    options = command.before_input + command.after_input
    channels = [int(number) - 1 for number in _ONE_BASED_CHANNEL.findall(options)]
    channels += [int(number) for number in _ZERO_BASED_CHANNEL.findall(options)]
    if len(channels) > 1:
        return None
    if channels:
        return source.select_channel(channels[0])
    if _MIX_TO_MONO.search(command.after_input):
        return replace(source, is_mono=True)
    return source


def _find_sample_rates(options: str) -> tuple[float, ...]:
    """Return the sample rates that sox's or ffmpeg's options name, in Hz. 16k is 16000."""
    return tuple(float(rate.replace("k", "e3")) for rate in _SAMPLE_RATE.findall(options))
