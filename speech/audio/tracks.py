"""Choose one of a file's audio tracks, and describe the choice to the user.

A video may have a track for each language, or one with a commentary. Tracks count from 1, in the
file's order, and only the audio tracks are counted. A track may have several channels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from speech.errors import AudioError, format_list, require, setting

_UNDETERMINED_LANGUAGE = "und"  # ISO 639-2's code, which MP4 uses for a track without a language.


class AudioTrack(NamedTuple):
    """What a file says about one of its audio tracks. A text that it does not give is empty."""

    number: int
    language: str = ""
    title: str = ""
    is_default: bool = False

    def describe(self) -> str:
        """Return a text such as `2 (deu, 'Commentary')`, or only the number if no more is known."""
        details = []
        if self.language.isprintable() and self.language not in ("", _UNDETERMINED_LANGUAGE):
            details.append(self.language)
        if self.title:
            details.append(repr(self.title))  # This escapes line breaks and control characters.
        return f"{self.number} ({', '.join(details)})" if details else str(self.number)


# The tracks of a file such as WAV or FLAC, or of an array.
SINGLE_TRACK = (AudioTrack(1),)


def list_tracks(container: Any) -> list[AudioTrack]:
    """Return the audio tracks of a file that PyAV has opened."""
    from av.stream import Disposition

    tracks = []
    for number, stream in enumerate(container.streams.audio, start=1):
        tags = {key.lower(): value for key, value in stream.metadata.items()}
        title = tags.get("title") or tags.get("name", "")  # MP4 calls it a name.
        is_default = bool(stream.disposition & Disposition.default)
        tracks.append(AudioTrack(number, tags.get("language", ""), title, is_default))
    return tracks


def check_track_number(number: object) -> None:
    """Raise ConfigError unless the value is None, or a number that a track could have."""
    is_valid = number is None or (isinstance(number, int) and number >= 1)
    require(is_valid, f"Audio tracks count from 1, so there is no track {number!r}.")


def choose_track(tracks: Sequence[AudioTrack], number: int | None, name: str) -> AudioTrack:
    """Return the track with this number. For None, return the default track, or else the first.

    Raise AudioError if there is no such track. `name` is what its message calls the file.
    """
    if not tracks:
        raise AudioError(f"{name}: holds no sound. Export it again with its audio.")
    if number is None:
        return next((track for track in tracks if track.is_default), tracks[0])
    if number > len(tracks):
        advice = "Leave out" if len(tracks) == 1 else "Name one of those with"
        raise AudioError(
            f"{name}: has no audio track {number}, only {_describe_tracks(tracks)}. "
            f"{advice} {setting('track')}."
        )
    return tracks[number - 1]


def describe_track_choice(tracks: Sequence[AudioTrack], used_track: AudioTrack) -> str:
    """Return a warning that says which of several tracks was used, and lists the others."""
    other_tracks = [track for track in tracks if track != used_track]
    return (
        f"has {len(tracks)} audio tracks. Track {used_track.describe()} was used, "
        f"and not {_describe_tracks(other_tracks)}."
    )


def _describe_tracks(tracks: Sequence[AudioTrack]) -> str:
    noun = "track" if len(tracks) == 1 else "tracks"
    return f"{noun} {format_list([track.describe() for track in tracks])}"
