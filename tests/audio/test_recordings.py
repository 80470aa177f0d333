"""Recordings as people have them: containers, channels, levels and many files."""

import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr
import torch

from speech import SpeechError, load_model
from speech.audio import ffmpeg
from speech.audio.cleaning import remove_clicks, remove_dc_offset, remove_hum
from speech.audio.reading import AudioFile, read_audio
from speech.audio.vad import VoiceActivity

VALIDATOR = Path("/usr/lib/sctk/bin/ctmValidator.pl")


@pytest.fixture
def wave(test_split):
    return np.concatenate([utterance.read() for utterance in test_split[:3]])


class Pipe:
    def __init__(self):
        self.content = b""

    def write(self, data):
        self.content += bytes(data)
        return len(data)


def encode(target, wave, codec, rate=16000, container=None, **options):
    samples = soxr.resample(wave, 16000, rate)[None]
    with av.open(target, "w", container, options) as file:
        stream = file.add_stream(codec, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples, "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode()])


def assert_same_sound(found, wave, delay=0):
    assert 0 <= len(found) - len(wave) + 2 < 2400
    assert np.corrcoef(found[delay:][: len(wave) - 2], wave[:-2])[0, 1] > 0.8


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.m4a", "aac", 44100),
        ("a.mov", "aac", 48000),
        ("a.webm", "libopus", 48000),
        ("a.mkv", "flac", 16000),
        ("a.mp3", "libmp3lame", 44100),
    ],
)
def test_phone_and_video_formats_are_read_whole(recognizer, wave, name, codec, rate):
    encode(name, wave, codec, rate)
    assert_same_sound(read_audio(Path(name)), wave)
    assert recognizer.recordings(".") == [Path(name)] and not AudioFile(Path(name)).warnings
    np.testing.assert_array_equal(read_audio(Path(name).read_bytes()), read_audio(Path(name)))


def test_files_without_a_true_length_are_read_whole(wave):
    encode("a.mp3", wave, "libmp3lame", write_xing="0")
    assert_same_sound(read_audio(Path("a.mp3")), wave, delay=1105)
    encode(pipe := Pipe(), wave, "flac", container="flac")
    Path("piped.flac").write_bytes(pipe.content)
    np.testing.assert_allclose(read_audio(Path("piped.flac")), wave, atol=1e-4)
    soundfile.write("a.wav", wave, 16000)
    data = Path("a.wav").read_bytes()
    for stated in (0, 16000):
        Path(f"{stated}.wav").write_bytes(data[:40] + stated.to_bytes(4, "little") + data[44:])
        np.testing.assert_array_equal(read_audio(Path(f"{stated}.wav")), wave)
    Path("tagged.wav").write_bytes(data + b"LIST" + (9000).to_bytes(4, "little") + bytes(9000))
    np.testing.assert_array_equal(read_audio(Path("tagged.wav")), wave)


@pytest.mark.parametrize("suffix", ["ogg", "mp3"])
def test_joined_streams_are_all_read(wave, suffix):
    for name in "ab":
        soundfile.write(f"{name}.{suffix}", wave, 16000)
    Path("both").write_bytes(b"".join(Path(f"{name}.{suffix}").read_bytes() for name in "ab"))
    assert len(read_audio(Path("both"))) == pytest.approx(2 * len(wave), abs=4000)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp3", "libmp3lame"), ("a.mkv", "flac"), ("a.m4a", "aac")]
)
def test_a_cut_file_says_how_much_was_read(speech, trained_run, wave, name, codec):
    encode(name, wave, codec, **({"movflags": "faststart"} if codec == "aac" else {}))
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])
    assert f"{name}: cut short. " in speech("transcribe", trained_run, name).err


def test_a_recording_is_decoded_once_and_a_playlist_not_at_all(wave):
    encode("a.m4a", wave, "aac")
    before = ffmpeg._recent.cache_info().misses
    parts = [AudioFile(Path("a.m4a")).span(start, start + 1, None) for start in range(2)]
    np.testing.assert_array_equal(np.concatenate(parts), read_audio(Path("a.m4a"))[:32000])
    assert ffmpeg._recent.cache_info().misses == before + 1
    Path("list.mp4").write_text("ffconcat version 1.0\nfile a.m4a\n")
    with pytest.raises(SpeechError, match="not audio"):
        read_audio(Path("list.mp4"))


def test_an_inverted_channel_adds_and_two_talkers_are_kept_apart(
    speech, trained_run, recognizer, test_split, wave
):
    soundfile.write("inverted.wav", np.column_stack([wave, -0.85 * wave]), 16000, "FLOAT")
    np.testing.assert_allclose(read_audio(Path("inverted.wav")), 0.925 * wave, atol=1e-6)
    assert "talkers" not in speech("transcribe", trained_run, "inverted.wav").err
    other = np.resize(test_split[-1].read(), len(wave))
    soundfile.write("two.wav", np.column_stack([wave, other]), 16000, "FLOAT")
    assert "Choose one with --channel 1" in speech("transcribe", trained_run, "two.wav").err
    output = speech(
        "transcribe",
        trained_run,
        "two.wav",
        "--channel",
        "each",
        "--format",
        "json",
        "--out",
        "out",
    )
    assert "talkers" not in output.err
    for number, own in enumerate((wave, other), 1):
        heard = json.loads(Path(f"out/two-ch{number}.json").read_bytes())["phones"]
        alone = recognizer.transcribe(torch.from_numpy(own)[None], 16000)
        assert [segment["phone"] for segment in heard] == [segment.phone for segment in alone]
    assert (
        "has no channel 3"
        in speech("transcribe", trained_run, "two.wav", "--channel", 3, fails=True).err
    )


def test_cleaning_takes_out_faults_and_leaves_clean_speech(wave):
    for clean in (remove_clicks, remove_hum, remove_dc_offset):
        assert clean(wave) is wave
    seconds, quiet = np.arange(len(wave)) / 16000, wave / 20
    hum = (
        sum(np.sin(2 * np.pi * 59.93 * k * seconds + k) / k for k in (1, 2, 3, 7)) * wave.std() / 8
    )
    assert (remove_hum((wave + hum).astype(np.float32)) - wave).std() < 0.15 * hum.std()
    clicked = np.where(np.arange(len(wave)) == 9000, np.float32(0.99), quiet)
    assert np.abs(remove_clicks(clicked)).max() == np.abs(quiet).max()
    np.testing.assert_allclose(remove_dc_offset(wave + 0.1), wave - wave.mean(), atol=1e-6)


@pytest.mark.parametrize("hertz", [100, 120])
def test_a_steady_voice_is_not_hum(hertz):
    seconds = np.arange(48_000) / 16000
    voice = sum(np.sin(2 * np.pi * hertz * k * seconds) / k for k in range(1, 30)).astype("f")
    assert remove_hum(voice) is voice


def test_no_word_alone_in_faint_noise_is_taken_for_a_click(real_data):
    noise = 1e-4 * np.random.default_rng(0).standard_normal(17 * 16000).astype("f")
    for labels in sorted(real_data.glob("timit-sample/*/sx*.wrd"))[::2]:
        speech = read_audio(labels.with_suffix(".wav"))
        for start, end, word in map(str.split, labels.read_text().splitlines()):
            samples, own = noise.copy(), speech[int(start) : int(end)]
            samples[100_000:][: len(own)] += own
            assert remove_clicks(samples) is samples, (labels, word)


def test_cleaning_can_be_turned_off(speech, trained_run, recognizer, test_split):
    clicked = np.where(
        np.arange(test_split[0].sample_count) == 9000, 0.99, test_split[0].read() / 20
    )
    soundfile.write("a.wav", clicked, 16000, "FLOAT")
    speech("ppg", trained_run, "a.wav", "--out", "raw", "--no-cleaning")
    whole, _ = load_model(trained_run)(torch.from_numpy(clicked)[None].float())
    raw = np.load("raw/a.npz")["probabilities"]
    np.testing.assert_allclose(raw, whole[0].exp(), atol=1e-4)
    assert np.abs(raw - recognizer.posteriorgram("a.wav").probabilities).max() > 0.01


@pytest.mark.parametrize("gain", [30, 1 / 30])
def test_a_change_of_level_begins_a_new_span(test_split, gain):
    first, second = test_split[0].read(), test_split[-1].read()
    assert len(VoiceActivity(np.concatenate([first, second]), 160).speech_segments()) == 1
    _, (cut, _) = VoiceActivity(np.concatenate([gain * first, second]), 160).speech_segments()
    assert test_split[0].starts[-1] - 400 < 160 * cut < len(first) + test_split[-1].starts[1] + 400


def test_only_narrow_band_speech_is_warned_of(speech, trained_run, wave):
    soundfile.write("wide.wav", wave, 16000)
    soundfile.write("narrow.wav", soxr.resample(wave, 16000, 8000), 8000, "ULAW")
    error = speech("transcribe", trained_run, ".").err
    assert "narrow.wav: lacks the band" in error and "wide.wav" not in error


@pytest.mark.slow
def test_many_files_in_two_processes_with_a_summary(speech, trained_run, test_split):
    for name, utterance in zip(
        ("in/a b/x", "in/a_b/x", "in/=y", "in/wrong"), test_split, strict=False
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(utterance.audio, f"{name}.wav")
        Path(f"{name}.phn").write_text(
            " ".join((test_split[9] if "wrong" in name else utterance).phones)
        )
    Path("in/bad.wav").write_text("nonsense")
    Path("in/talk.xyz").write_text("unknown")
    command = "align", trained_run, "in", "--from", "phones", "--format", "ctm"

    def outcomes():
        return [
            (row["audio"], row["outcome"])
            for row in csv.DictReader(Path("two/summary.csv").read_text().splitlines())
        ]

    error = speech(*command, "--out", "two", "--jobs", 2, fails=True).err
    speech(*command, "--out", "one", fails=True)
    assert "Passed over 1 files" in error and "in/talk.xyz" in error
    results = {path.relative_to("one"): path.read_text() for path in Path("one").rglob("*.ctm")}
    assert len({text.split()[0] for text in results.values()}) == 4
    assert all(Path("two", path).read_text() == text for path, text in results.items())
    before = outcomes()
    assert before[:2] == [("in/bad.wav", "failed"), ("in/wrong.wav", "fits badly")]
    Path("two/wrong.ctm").write_text("mine")
    Path("two/=y.ctm").unlink()
    assert "Skipped 3" in speech(*command, "--out", "two", "--skip-existing", fails=True).err
    assert Path("two/wrong.ctm").read_text() == "mine" and Path("two/=y.ctm").exists()
    assert outcomes() == before


@pytest.mark.skipif(not VALIDATOR.exists() and not os.environ.get("CI"), reason="needs sctk")
@pytest.mark.parametrize("phones", ["61", "ipa"])
def test_nists_validator_accepts_the_ctm(speech, trained_run, test_split, phones):
    for name in ("é (1).wav", "v1.2.wav"):
        shutil.copy(test_split[0].audio, name)
    ctm = speech("transcribe", trained_run, ".", "--format", "ctm", "--phones", phones).out
    Path("all.ctm").write_text(ctm, encoding="utf-8")
    assert b"ERROR" not in subprocess.check_output(["perl", VALIDATOR, "-i", "all.ctm"])
