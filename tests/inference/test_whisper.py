"""Aligning transcripts that Whisper wrote, either through `--words-from` or beforehand."""

import json
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import layouts
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_whisper import write_tiny_whisper

from benchmarks.conditions import generate_music
from speech import Recognizer, devices
from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.errors import ConfigError, SpeechError
from speech.inference.whisper import Whisper, WhisperTranscriber, load_whisper

SA1_LINES = ["She had your dark suit", "in greasy wash water all year."]
ALIGN_TALKS = ["align", "english", "talks", "--out", "out", "--format", "json"]


@pytest.fixture
def sa1(real_data):
    """A real recording of SA1_LINES, copied to talks/a.wav. It has no transcript."""
    Path("talks").mkdir()
    return Path(shutil.copy(real_data / "timit-sample/dr4-falr0/sa1.wav", "talks/a.wav"))


@pytest.fixture(scope="module")
def tiny_whisper(tmp_path_factory):
    """The folder of a Whisper model with random weights, whose only word is "la"."""
    return str(write_tiny_whisper(tmp_path_factory.mktemp("whisper")))


def make_noise(seconds):
    return np.random.default_rng(0).standard_normal(seconds * SAMPLE_RATE) / 9


def write_noise(name, seconds=2):
    Path(name).parent.mkdir(exist_ok=True)
    return layouts.write_audio(Path(name), make_noise(seconds))


def read_spoken_words(json_path):
    words = json.loads(Path(json_path).read_text())["words"]
    return [word["text"] for word in words if word["end"] > word["start"]]


@pytest.mark.parametrize("seconds", [1, 35])
def test_whisper_writes_a_marked_transcript_at_any_length(tiny_whisper, seconds):
    recording = Recording(make_noise(seconds), SAMPLE_RATE)

    transcript = WhisperTranscriber(tiny_whisper, aligns_as_english=True).transcribe(recording)

    mark, *lines = transcript.splitlines()
    assert mark == f"[model-labelled by {tiny_whisper}, {seconds} s]"
    assert set(" ".join(lines).split()) == {"la"}


def test_whisper_runs_on_the_recognizers_device(tiny_whisper, monkeypatch):
    recognizer = Recognizer.load("english", device="cpu")
    monkeypatch.setattr(devices, "choose_device", lambda name: f"the device for {name}")
    move_model = mock.Mock()
    monkeypatch.setattr(load_whisper(tiny_whisper).model, "to", move_model)
    list(recognizer.align_many(write_noise("a.wav"), words_from=tiny_whisper, out="out"))
    move_model.assert_called_once_with("the device for cpu")


def test_threads_that_start_together_share_one_model(tiny_whisper):
    uncached_folder = str(shutil.copytree(tiny_whisper, Path("whisper").resolve()))
    thread_count = 4
    barrier = threading.Barrier(thread_count)

    def load(_):
        barrier.wait()
        return load_whisper(uncached_folder)

    with ThreadPoolExecutor(thread_count) as pool:
        first, *others = pool.map(load, range(thread_count))
    assert all(other is first for other in others)


def test_the_transcript_is_saved_and_corrections_are_kept(speech, sa1, tiny_whisper, monkeypatch):
    transcribed_files = []

    def transcribe_with_one_error(transcriber, recording):
        transcribed_files.append(Path(recording.name).name)
        return f"[model-labelled by {tiny_whisper}]\n" + "\n".join(SA1_LINES).replace(
            "dark", "duck"
        )

    monkeypatch.setattr(WhisperTranscriber, "transcribe", transcribe_with_one_error)
    shutil.copy(sa1, "talks/b.wav")
    Path("talks/b.txt").write_text(" ".join(SA1_LINES))
    assert "it has no transcript" in speech(*ALIGN_TALKS, fails=True).err

    speech(*ALIGN_TALKS, "--words-from", tiny_whisper)
    assert "duck" in read_spoken_words("out/a.json")
    ignored = json.loads(Path("out/a.json").read_text())["ignored"]
    assert "model-labelled" in ignored[0]["text"]

    saved_transcript = Path("out/a.words.txt")
    saved_transcript.write_text(saved_transcript.read_text().replace("duck", "dark"))
    speech(*ALIGN_TALKS, "--words-from", tiny_whisper, "--skip-existing")
    assert read_spoken_words("out/a.json") == read_spoken_words("out/b.json")
    assert transcribed_files == ["a.wav"]
    assert sorted(path.name for path in Path("talks").iterdir()) == ["a.wav", "b.txt", "b.wav"]


@pytest.mark.parametrize("format_name", ["textgrid", "srt"])
def test_words_beside_the_recording_can_be_corrected(speech, sa1, tiny_whisper, format_name):
    command = ["align", "english", "talks", "--out", "talks", "--format", format_name]
    for word in ("duck", "dark"):
        Path("talks/a.words.txt").write_text(" ".join(SA1_LINES).replace("dark", word))
        speech(*command, "--words-from", tiny_whisper)
        (result,) = set(Path("talks").glob("a.*")) - {sa1, Path("talks/a.words.txt")}
        assert word in result.read_text()


def test_a_model_that_is_not_whisper_is_explained(speech, sa1, tiny_encoder):
    output = speech(*ALIGN_TALKS, "--words-from", tiny_encoder, fails=True)
    assert "cannot be loaded as Whisper" in output.err


# ---- Incomplete models ----


def remove_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.encoder.conv1.weight"]
    save_file(weights, folder / "model.safetensors")


def remove_the_tokenizer(folder):
    for path in folder.glob("tokenizer*"):
        path.unlink()


def empty_the_generation_config(folder):
    (folder / "generation_config.json").write_text("{}")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (remove_a_weight, "1 of its weights are missing"),
        (remove_the_tokenizer, "tokenizer files are missing"),
        (empty_the_generation_config, "generation_config.json is missing or incomplete"),
    ],
)
def test_an_incomplete_model_stops_the_batch_before_anything_is_written(
    speech, tiny_whisper, damage, cause
):
    folder = shutil.copytree(tiny_whisper, Path("whisper").resolve())
    damage(folder)
    write_noise("talks/a.wav")
    output = speech(*ALIGN_TALKS, "--words-from", folder, fails=True)
    assert output.err.count(cause) == 1
    assert not list(Path().rglob("*.words.txt"))


@pytest.mark.parametrize("is_truncated", [False, True], ids=["missing", "truncated"])
def test_a_damaged_file_is_refused_or_changes_nothing(tiny_whisper, is_truncated):
    recording = Recording(write_noise("a.wav"))
    _, *expected_lines = WhisperTranscriber(tiny_whisper, True).transcribe(recording).splitlines()
    for file in Path(tiny_whisper).iterdir():
        folder = shutil.copytree(tiny_whisper, Path(f"damaged-{file.name}").resolve())
        (folder / file.name).unlink()
        if is_truncated:
            (folder / file.name).write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        try:
            transcriber = WhisperTranscriber(str(folder), aligns_as_english=True)
        except ConfigError:
            continue
        assert transcriber.transcribe(recording).splitlines()[1:] == expected_lines


def test_a_lack_of_memory_is_not_blamed_on_the_files(monkeypatch):
    monkeypatch.setattr(Whisper, "from_pretrained", mock.Mock(side_effect=MemoryError))
    with pytest.raises(SpeechError, match=r"^The computer ran out of memory"):
        load_whisper(str(Path.cwd()))


def test_a_missing_transformers_library_is_explained(speech, sa1, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    output = speech(*ALIGN_TALKS, "--words-from", "a/b", fails=True)
    assert 'pip install ".[pretrained]"' in output.err


# ---- Warnings about a transcript ----


@pytest.fixture
def hear_german(tiny_whisper, monkeypatch):
    """Return a function that sets the probability of German in each of the following chunks."""
    model = load_whisper(tiny_whisper).model
    german_id = model.generation_config.lang_to_id["<|de|>"]
    probabilities = []

    def replace_logits(module, inputs, keywords, outputs):
        if keywords["decoder_input_ids"].shape == (1, 1) and "encoder_outputs" not in keywords:
            probability = torch.tensor(probabilities.pop(0))
            outputs.logits[:] = torch.log((1 - probability) / 2)  # English and French
            outputs.logits[..., german_id] = torch.log(probability)

    with model.register_forward_hook(replace_logits, with_kwargs=True):
        yield probabilities.extend


def write_and_list_warnings(model_name, recording, is_english=True):
    transcriber = WhisperTranscriber(model_name, is_english)
    path = Path("a.words.txt")
    if not path.exists():
        path.write_text(transcriber.transcribe(recording))
    return transcriber.list_warnings(path, recording)


def test_another_language_gets_a_warning_in_every_run(speech, tiny_whisper, hear_german):
    write_noise("talks/a.wav")
    hear_german([0.99])  # A second detection would fail, as the list is then empty.
    warning = "Whisper detected German in it, but it is aligned as English"
    for _ in range(2):
        assert warning in speech(*ALIGN_TALKS, "--words-from", tiny_whisper).err

    transcript = Path("out/a.words.txt")
    transcript.write_text(transcript.read_text().partition("\n")[2])
    checked_warnings = WhisperTranscriber(tiny_whisper, True).list_warnings(
        transcript, Recording("talks/a.wav")
    )
    assert checked_warnings == []


@pytest.mark.parametrize(
    ("seconds", "probabilities", "is_german"),
    [(2, [0.4], False), (100, [0.99] + [0.01] * 6, False), (200, [0.01] + [0.999] * 6, True)],
    ids=["unsure", "only at the start", "after the start"],
)
def test_only_a_majority_is_another_language(
    tiny_whisper, hear_german, seconds, probabilities, is_german
):
    hear_german(probabilities)
    warnings = write_and_list_warnings(tiny_whisper, Recording(make_noise(seconds), SAMPLE_RATE))
    assert any("German" in warning for warning in warnings) == is_german


@pytest.mark.parametrize("was_english", [True, False])
@pytest.mark.parametrize("is_english", [True, False])
def test_german_must_be_both_written_and_aligned_as_such(
    tiny_whisper, hear_german, monkeypatch, was_english, is_english
):
    model = load_whisper(tiny_whisper).model
    monkeypatch.setattr(model, "generate", mock.Mock(wraps=model.generate))
    recording = Recording(make_noise(2), SAMPLE_RATE)
    hear_german([0.99])
    write_and_list_warnings(tiny_whisper, recording, was_english)
    assert model.generate.call_args.kwargs["language"] == ("en" if was_english else "de")

    warnings = write_and_list_warnings(tiny_whisper, recording, is_english)
    assert len(warnings) == (1 if was_english or is_english else 0)


def test_a_model_for_english_alone_detects_nothing(tiny_whisper):
    folder = shutil.copytree(tiny_whisper, Path("whisper.en").resolve())
    settings_path = folder / "generation_config.json"
    settings = json.loads(settings_path.read_text())
    del settings["lang_to_id"], settings["task_to_id"]
    settings_path.write_text(json.dumps({**settings, "is_multilingual": False}))
    assert write_and_list_warnings(str(folder), Recording(make_noise(2), SAMPLE_RATE)) == []


def test_saved_words_of_another_track_or_model_get_a_warning(tiny_whisper):
    recording = Recording(make_noise(2), SAMPLE_RATE)
    recording.used_track = 2
    assert write_and_list_warnings(tiny_whisper, recording) == []

    other_model = str(shutil.copytree(tiny_whisper, Path("other").resolve()))
    recording.used_track = 1
    track_warning, model_warning = write_and_list_warnings(other_model, recording)
    assert "of audio track 2, and not 1. Delete a.words.txt" in track_warning
    assert f"from {tiny_whisper}, and not {other_model}. Delete a.words.txt" in model_warning


def test_saved_words_of_a_replaced_recording_get_a_warning(tiny_whisper):
    assert write_and_list_warnings(tiny_whisper, Recording(make_noise(2), SAMPLE_RATE)) == []
    (warning,) = write_and_list_warnings(tiny_whisper, Recording(make_noise(5), SAMPLE_RATE))
    assert "of a recording of 2 s, and not 5 s. Delete a.words.txt" in warning


def test_the_language_of_a_mostly_silent_recording_is_detected_in_all_its_speech(
    tiny_whisper, hear_german
):
    speech_then_silence = np.pad(make_noise(2), (0, 58 * SAMPLE_RATE))
    hear_german([0.01] + [0.999] * 5)
    recording = Recording(np.tile(speech_then_silence, 4), SAMPLE_RATE)
    assert load_whisper(tiny_whisper).detect_language(recording).probability == pytest.approx(
        0.75, abs=0.05
    )


def test_silence_gets_no_words_and_a_warning(tiny_whisper):
    (warning,) = write_and_list_warnings(
        tiny_whisper, Recording(np.zeros(SAMPLE_RATE), SAMPLE_RATE)
    )
    assert warning.startswith("Whisper wrote no words")


# ---- Transcripts that Whisper wrote beforehand ----


@pytest.mark.parametrize(
    ("name", "content"),
    [("1-2-3.json", '{"segments": [{"text": "la"}]}'), ("1-2.trans.txt", "1-2-3 LA")],
)
def test_another_transcript_gets_no_warning_from_whisper(speech, tiny_whisper, name, content):
    write_noise("talks/1-2-3.wav")
    Path("talks", name).write_text(content)
    assert "written again" not in speech(*ALIGN_TALKS, "--words-from", tiny_whisper).err


@pytest.mark.parametrize(
    "other_keys",
    [{"text": "all of it"}, {"word_segments": [{"word": "She"}]}],
    ids=["Whisper", "WhisperX"],
)
def test_json_from_whisper_is_a_transcript(speech, sa1, other_keys):
    segments = [{"start": 9.0, "text": f" {line}", "speaker": "SPEAKER_00"} for line in SA1_LINES]
    content = json.dumps({"segments": segments, **other_keys})
    Path("talks/a.json").write_text(content, encoding="utf-8-sig")

    speech(*ALIGN_TALKS)

    assert " ".join(read_spoken_words("out/a.json")) + "." == " ".join(SA1_LINES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"segments": [{"start": 0', "a.json: not whole JSON from Whisper"),
        ('{"microphone": "left"}', "it has no transcript"),
    ],
)
def test_other_json_is_no_transcript(speech, sa1, content, message):
    Path("talks/a.json").write_text(content)
    assert message in speech(*ALIGN_TALKS, fails=True).err


@pytest.mark.slow
@pytest.mark.parametrize("invented_text", ["", "you", "Thank you for watching.", "♪ la la la ♪"])
def test_words_that_were_invented_in_music_or_silence_are_not_spoken(english2, invented_text):
    transcript = f"[model-labelled by Whisper]\n{invented_text}"
    seed = len(invented_text)
    music = generate_music(20 * SAMPLE_RATE, np.random.default_rng(seed)) / 9
    silence = np.zeros(3 * SAMPLE_RATE)
    for samples in (music, silence):
        alignment = english2.align(layouts.write_audio(Path("a.wav"), samples), transcript)
        assert not [word for word in alignment.words if word.end > word.start]


def test_whisper_is_told_the_named_language(speech, tiny_whisper, hear_german, monkeypatch):
    languages = []

    def transcribe(whisper, chunks, language):
        languages.append(language)
        return ["bonjour"]

    monkeypatch.setattr(Whisper, "transcribe", transcribe)
    write_noise("talks/a.wav")
    hear_german([0.99])
    arguments = [*ALIGN_TALKS, "--words-from", tiny_whisper, "--language"]
    assert "detected German in it, but it is aligned as French" in speech(*arguments, "fra").err
    assert languages == ["fr"]
    assert "written for another --language" in speech(*arguments, "de").err
    for language in ("cs", "ipa"):
        assert (
            f"cannot write the language '{language}'"
            in speech(*arguments, language, fails=True).err
        )
