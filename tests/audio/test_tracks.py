"""Files with several audio tracks. In the tests' files, track N is a tone of N times 500 Hz."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from av.stream import Disposition

from speech.audio.ffmpeg import measure_audio_delay
from speech.audio.reading import AudioFile
from speech.audio.recording import Recording
from speech.data.corpora.utterance import Utterance
from speech.errors import AudioError, ConfigError, naming_settings

RATE = 16_000
TONE_STEP_HZ = 500
TAGS = [{"language": "eng"}, {"language": "deu", "title": "Dub"}, {}]


def write_tracks(name, codec="flac", default=None, tags=TAGS, start_seconds=(0, 0, 0)):
    """Write three tracks of one second each, and return the path. `default` counts from 1."""
    with av.open(name, "w") as file:
        streams = [file.add_stream(codec, RATE, layout="mono") for _ in tags]
        for number, stream in enumerate(streams, start=1):
            stream.metadata.update(tags[number - 1])
            stream.disposition = Disposition.default if number == default else 0
        for number, stream in enumerate(streams, start=1):
            tone = np.sin(2 * np.pi * TONE_STEP_HZ * number * np.arange(RATE) / RATE) / 2
            frame = av.AudioFrame.from_ndarray(tone[None].astype(np.float32), "flt", "mono")
            frame.sample_rate = RATE
            frame.time_base = Fraction(1, RATE)
            frame.pts = round(start_seconds[number - 1] * RATE)
            file.mux([*stream.encode(frame), *stream.encode()])
    return Path(name)


def identify_track(samples):
    peak_hz = np.abs(np.fft.rfft(samples)).argmax() * RATE / len(samples)
    return round(peak_hz / TONE_STEP_HZ)


def read(recording):
    return np.concatenate(list(recording.read_blocks()))


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "flac"), ("a.mp4", "aac")])
@pytest.mark.parametrize("default", [None, 1, 2, 3])
def test_the_default_track_is_read_or_else_the_first(name, codec, default):
    path = write_tracks(name, codec, default)
    assert identify_track(read(Recording(path))) == (default or 1)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "flac"), ("a.mp4", "aac"), ("a.ogg", "flac"), ("a.ts", "mp2")]
)
def test_each_track_can_be_chosen_and_then_gets_no_warning(name, codec):
    path = write_tracks(name, codec, default=2)
    for track in (1, 2, 3, 1):
        for source in (path, path.read_bytes()):
            recording = Recording(source, track=track)
            assert identify_track(read(recording)) == track
            assert not recording.warnings
        assert identify_track(Utterance("a", "ann", path, end=0.5, track=track).read()) == track


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "flac"), ("a.mp4", "aac")])
def test_the_warning_names_the_track_that_was_used_and_the_others(name, codec):
    path = write_tracks(name, codec, default=2)
    choice = "has 3 audio tracks. Track 2 (deu, 'Dub') was used, and not tracks 1 (eng), 3."
    assert AudioFile(path).warnings == [choice]
    assert Recording(path).warnings == [f"{choice} Choose another with `track=N`."]
    with naming_settings({"track": "--track"}):
        assert Recording(path).warnings == [f"{choice} Choose another with --track N."]


def test_a_title_cannot_put_control_characters_in_the_warning():
    path = write_tracks("a.mkv", tags=[{"title": "one\ntwo\x1b[2J"}, {"language": "\x1b[H"}])
    (warning,) = AudioFile(path).warnings
    assert warning.isprintable()


def test_a_track_that_starts_late_keeps_the_times_of_a_player():
    path = write_tracks("a.mkv", default=2, start_seconds=(0, 0.5, 0.25))
    for track, delay in [(1, 0), (None, 0.5), (3, 0.25)]:
        assert measure_audio_delay(path, track) == pytest.approx(delay)
        assert AudioFile(path, track).duration == pytest.approx(1 + delay, abs=0.01)


def test_a_missing_track_is_refused_with_a_list_of_the_tracks():
    message = r"a.mkv: has no audio track 4, only tracks 1 \(eng\), 2 \(deu, 'Dub'\), 3\. Name one"
    with pytest.raises(AudioError, match=message):
        Recording(write_tracks("a.mkv"), track=4)


@pytest.mark.parametrize("name", ["a.wav", "a.mp3", None], ids=str)
def test_plain_audio_has_only_track_1(name):
    audio = np.zeros(RATE)
    if name:
        soundfile.write(name, audio, RATE)
        audio = name
    assert Recording(audio, RATE, track=1).duration == pytest.approx(1)
    with pytest.raises(AudioError, match=r"has no audio track 2, only track 1\. Leave out `track`"):
        Recording(audio, RATE, track=2)


@pytest.mark.parametrize("track", [0, -1, "2", 1.5])
def test_tracks_count_from_1(track):
    with pytest.raises(ConfigError, match="count from 1"):
        AudioFile(write_tracks("a.mkv"), track)
    with pytest.raises(ConfigError, match="count from 1"):
        Recording(np.zeros(RATE), RATE, track=track)
