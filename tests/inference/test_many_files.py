"""Working through many files: what each one yields, speakers and channels, and a lack of memory."""

import errno
import io
import json
import weakref
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import av
import layouts
import numpy as np
import pytest
import soundfile
import torch
from transcribed_folder import append_text, write_transcribed_folder

from speech import SpeechError
from speech.audio.reading import read_audio
from speech.inference import tasks, whisper


class Interval(NamedTuple):
    """An utterance in a TextGrid's tier, with its times in seconds."""

    start: float
    end: float
    text: str


@pytest.fixture
def dictionary(test_split):
    """Write the folder `in`, with four transcribed recordings, and return their dictionary."""
    return write_transcribed_folder(test_split)


def align_one_file(recognizer, audio, **options):
    (result,) = recognizer.align_many(audio, **options)
    return result.value


# ---- A result for each file ----


def test_a_failed_file_is_a_result_too(recognizer, dictionary):
    Path("in/1.wav").write_text("nonsense")
    results = list(recognizer.align_many(["in", "gone.wav"], dictionary=dictionary))
    assert [result.audio.stem for result in results] == ["0", "1", "2", "3", "gone"]
    assert [bool(result.error) for result in results] == [False, True, False, False, True]
    assert "not audio" in results[1].error


def test_a_file_in_a_batch_gets_the_result_that_it_gets_alone(recognizer, dictionary):
    text = Path("in/2.txt").read_text()
    options = {"dictionary": dictionary, "phones": "ipa", "cleaning": False}
    (aligned,) = recognizer.align_many("in/2.wav", syllables=True, **options)
    assert aligned.value == recognizer.align("in/2.wav", text, syllables=True, **options)
    (scored,) = recognizer.score_many("in/2.wav", **options)
    assert scored.value == recognizer.score("in/2.wav", text, **options)
    (transcribed,) = recognizer.transcribe_many("in/2.wav", phones=39)
    assert transcribed.value.phones == recognizer.transcribe("in/2.wav", phones=39)
    (ppg,) = recognizer.posteriorgram_many("in/2.wav", temperature=2, hop=0.02)
    np.testing.assert_equal(
        ppg.value, recognizer.posteriorgram("in/2.wav", temperature=2, hop=0.02)
    )


def test_every_real_recording_gives_a_result(speech, trained_run, recognizer, real_data):
    folder = real_data / "recordings"
    speech("transcribe", trained_run, folder, "--format", "textgrid", "--out", "out")
    assert len(list(Path("out").rglob("*.TextGrid"))) == len(recognizer.recordings(folder)) > 30
    original = read_audio(folder / "praatio/bobby_16bit_16khz.wav")
    for path in (folder / "derived").iterdir():
        np.testing.assert_allclose(read_audio(path), original, atol=0.02)


def test_the_other_intervals_are_aligned_if_one_cannot_be(recognizer, dictionary, test_split):
    text = Path("in/0.txt").read_text()
    Path("in/0.txt").unlink()
    seconds = test_split[0].sample_count / 16000
    intervals = [Interval(0, 0.01, "no " * 30), Interval(0.01, seconds, text)]
    layouts.write_grid("in/0.TextGrid", {"Ann": intervals}, seconds)
    alignment = align_one_file(recognizer, "in/0.wav", dictionary=dictionary)
    assert [word.text for word in alignment.words if word.score] == text.split()
    assert len(alignment.words) == 30 + len(text.split())
    assert "cannot fit" in alignment.doubtful[0].reason


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"paths": None}, "`paths` takes a path, .* not None"),
        ({"paths": b"RIFF"}, "`paths` takes a path, .* of type bytes"),
        ({"paths": [np.zeros(9)]}, "`paths` takes a path, .* of type ndarray"),
        ({"out": io.StringIO()}, "`out` takes a path"),
        ({"jobs": None}, "`jobs` is a whole number, not None"),
        ({"channel": "1"}, "`channel` is a whole number or 'each', not '1'"),
        ({"track": 0}, "no track 0"),
        ({"tiers": [1]}, "`tiers` takes a name or a list of names"),
        ({"format": ["json"]}, "The format is one of text, json"),
        ({"source": "phones", "stress": True}, "leave out `stress`"),
    ],
)
def test_a_wrong_option_is_explained_before_any_work(recognizer, arguments, message):
    with pytest.raises(SpeechError, match=message):
        recognizer.align_many(**{"paths": "a.wav", **arguments})


def test_a_dictionary_entry_that_the_model_cannot_use_fails_only_its_files(speech, dictionary):
    Path("my.dict").write_text("zib Z IH1 B\nzob Z XX B\n")
    append_text("in/1.txt", " zob")
    log = speech("align", "english2", "in", "--dictionary=my.dict", "--out=out", fails=True).err
    assert log.count("'XX' of 'zob' in line 2") == 1
    assert "in/1.wav: my.dict:2: the word 'zob' is Z XX B, and the model has no phone 'XX'" in log
    assert "Wrote 3 of 4" in log


@pytest.mark.parametrize("transcript", ["a.txt", "a.TextGrid"])
def test_the_chosen_audio_track_is_aligned(speech, trained_run, recognizer, dictionary, transcript):
    samples, _ = soundfile.read("in/0.wav", dtype="int16")
    with av.open("a.mkv", "w") as file:
        streams = [file.add_stream("pcm_s16le", 16000, layout="mono") for _ in range(2)]
        for stream, track in zip(streams, [samples[::-1].copy(), samples], strict=True):
            frame = av.AudioFrame.from_ndarray(track[None], "s16", "mono")
            frame.sample_rate = 16000
            file.mux([*stream.encode(frame), *stream.encode()])
    text = Path("in/0.txt").read_text()
    seconds = len(samples) / 16000
    if transcript == "a.txt":
        Path(transcript).write_text(text)
    else:
        layouts.write_grid(transcript, {"text": [(0, seconds, text)]}, seconds)

    command = [
        "align",
        trained_run,
        "a.mkv",
        "--dictionary",
        dictionary,
        "--format=json",
        "--out=out",
    ]
    assert "--track N" in speech(*command).err
    speech(*command, "--track=2")
    words = recognizer.align("in/0.wav", text, dictionary=dictionary).to_dict()["words"]
    assert json.loads(Path("out/a.json").read_bytes())["words"] == words
    assert (
        recognizer.align("a.mkv", text, dictionary=dictionary, track=2).to_dict()["words"] == words
    )


# ---- Speakers and channels ----


@pytest.fixture
def turns(test_split):
    """Write a.wav, and return each speaker's turn. Both talk at once, Bo on channel 1."""
    turns = {}
    channels = []
    for speaker, utterances in {"Bo": test_split[-3:], "Ann": test_split[:3]}.items():
        samples = np.concatenate([utterance.read() for utterance in utterances])
        text = " ".join(layouts.text_of(utterance) for utterance in utterances)
        turns[speaker] = Interval(0, len(samples) / 16000, text)
        channels.append(samples)
    length = max(len(samples) for samples in channels)
    padded_channels = [np.pad(samples, (0, length - len(samples))) for samples in channels]
    soundfile.write("a.wav", np.column_stack(padded_channels), 16000)
    return turns


def test_speakers_tiers_go_with_their_channels(recognizer, dictionary, turns):
    seconds = max(turn.end for turn in turns.values())
    layouts.write_grid("a.TextGrid", {"Ann": [turns["Ann"]], "Bo": [turns["Bo"]]}, seconds)
    (whole,) = recognizer.align_many("a.wav", dictionary=dictionary)
    speakers = whole.value.speakers
    assert not whole.warnings
    assert list(speakers) == ["Ann", "Bo"]

    first, second = recognizer.align_many("a.wav", dictionary=dictionary, channel="each")
    assert first.value.speakers == {"Bo": speakers["Bo"]}
    assert second.value.speakers == {"Ann": speakers["Ann"]}

    # With more speakers than channels, all are aligned to the chosen channel.
    interruption_start = 0.6 * turns["Bo"].end
    tiers = {
        "Bo": [turns["Bo"]],
        "Cy": [Interval(interruption_start, interruption_start + 0.06, "absolutely")],
        "Di": [Interval(0, 1, "[cough]"), Interval(1, 2, "...")],
    }
    layouts.write_grid("a.TextGrid", tiers, seconds)
    alignment = align_one_file(recognizer, "a.wav", dictionary=dictionary, channel=1)
    assert alignment.speakers["Bo"] == speakers["Bo"]
    assert "not spoken: absolutely" in str(alignment.doubtful)
    assert [non_speech.text for non_speech in alignment.ignored] == ["[cough]", "..."]


def test_a_kaldi_directory_keeps_its_channels_for_every_command(recognizer, dictionary, turns):
    Path("data").mkdir()
    commands = [f"{channel} sph2pipe -f wav -c {channel} a.wav |\n" for channel in (1, 2)]
    Path("data/wav.scp").write_text("".join(commands))
    expected = [recognizer.transcribe("a.wav", channel=channel) for channel in (1, 2)]
    assert [result.value.phones for result in recognizer.transcribe_many("data")] == expected

    posteriorgrams = recognizer.posteriorgram_many("data", out="ppg")
    assert [result.path.name for result in posteriorgrams] == ["a-ch1.npz", "a-ch2.npz"]

    Path("data/text").write_text(f"1 {turns['Bo'].text}\n2 {turns['Ann'].text}\n")
    results = list(recognizer.align_many("data", dictionary=dictionary, channel="each"))
    assert [list(result.value.speakers) for result in results] == [["1"], ["2"]]
    assert not any(result.warnings for result in results)


# ---- A lack of memory ----

GPU_MESSAGE = "The GPU ran out of memory."
CPU_MESSAGE = "The computer ran out of memory."


def fail_first_call(monkeypatch, owner, name, error):
    """Make a function or a method raise `error` once, and work as usual after that."""
    original = getattr(owner, name)

    def fail(*_, **__):
        monkeypatch.setattr(owner, name, original)
        raise error

    monkeypatch.setattr(owner, name, fail)


def test_a_gpu_that_runs_out_of_memory_fails_one_file(speech, trained_run, dictionary, monkeypatch):
    fail_first_call(monkeypatch, torch.nn.Module, "__call__", torch.OutOfMemoryError())
    error = speech("transcribe", trained_run, "in", "--out", "out", fails=True).err
    assert f"Error: in/0.wav: {GPU_MESSAGE}" in error
    assert "--device cpu" in error
    assert "Wrote 3 of 4" in error


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError(), GPU_MESSAGE),
        (RuntimeError("CUDA error: out of memory"), GPU_MESSAGE),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), GPU_MESSAGE),
        (MemoryError(), CPU_MESSAGE),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), CPU_MESSAGE),
        (RuntimeError("std::bad_alloc"), CPU_MESSAGE),
    ],
)
def test_a_search_that_runs_out_of_memory_fails_one_file(
    recognizer, dictionary, monkeypatch, error, message
):
    decoder_class = type(recognizer._model.decoder)
    fail_first_call(monkeypatch, decoder_class, "decode", error)
    first_result, *other_results = recognizer.transcribe_many("in")
    assert first_result.error.startswith(message)
    assert [result.error for result in other_results] == [None] * 3

    fail_first_call(monkeypatch, decoder_class, "decode", error)
    with pytest.raises(SpeechError, match=message):
        recognizer.transcribe("in/0.wav")


TOO_MANY_VALUES = 2**55  # No computer has addresses for so many, so the allocation fails at once.


def allocate_too_much_in_torch(*_):
    torch.empty(TOO_MANY_VALUES)


def allocate_too_much_in_onnx_runtime(*_):
    import onnx.parser
    import onnxruntime

    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18]>
        zeros (int64[1] shape) => (float[n] values) { values = ConstantOfShape(shape) }
    """)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    session.run(None, {"shape": np.array([TOO_MANY_VALUES])})


def test_onnx_runtimes_lack_of_memory_is_recognised(recognizer, dictionary, monkeypatch):
    monkeypatch.setattr(recognizer._model, "compute_log_probs", allocate_too_much_in_onnx_runtime)
    (result,) = recognizer.transcribe_many("in/0.wav")
    assert result.error.startswith(CPU_MESSAGE)


def test_whisper_that_runs_out_of_memory_fails_one_file(recognizer, dictionary, monkeypatch):
    monkeypatch.setattr(whisper, "load_whisper", mock.Mock())
    monkeypatch.setattr(whisper.WhisperTranscriber, "transcribe", allocate_too_much_in_torch)
    Path("in/0.txt").unlink()
    batch = recognizer.align_many("in", dictionary=dictionary, words_from="whisper", out="out")
    first_result, *other_results = batch
    assert first_result.error.startswith(CPU_MESSAGE)
    assert [result.error for result in other_results] == [None] * 3


def test_the_error_for_a_lack_of_memory_holds_no_arrays(recognizer, dictionary, monkeypatch):
    live_tensors = weakref.WeakSet()

    def allocate_and_fail(*_):
        activations = torch.zeros(1)
        live_tensors.add(activations)
        raise MemoryError

    monkeypatch.setattr(tasks, "transcribe", allocate_and_fail)
    with pytest.raises(SpeechError) as kept_error:
        recognizer.transcribe("in/0.wav")
    assert kept_error.match(CPU_MESSAGE)
    assert not live_tensors


def test_another_error_is_not_taken_for_a_lack_of_memory(recognizer, dictionary, monkeypatch):
    fail_first_call(monkeypatch, tasks, "transcribe", RuntimeError("shapes differ"))
    with pytest.raises(RuntimeError, match="shapes differ"):
        list(recognizer.transcribe_many("in"))
