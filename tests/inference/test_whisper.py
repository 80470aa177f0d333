"""Transcripts that a model wrote."""

import json
import shutil
import sys
from pathlib import Path

import layouts
import numpy as np
import pytest
import torch

from benchmarks.edits import Editor
from speech.audio.recording import Recording
from speech.inference import tasks
from speech.inference.whisper import load_whisper, transcribe_with_whisper

SA1 = ["She had your dark suit", "in greasy wash water all year."]


@pytest.fixture
def sa1(real_data):
    Path("talks").mkdir()
    return Path(shutil.copy(real_data / "timit-sample/dr4-falr0/sa1.wav", "talks/a.wav"))


def aligned(path="out/a.json"):
    found = json.loads(Path(path).read_text())
    return found, [word["text"] for word in found["words"] if word["end"] > word["start"]]


@pytest.fixture(scope="module")
def tiny_whisper(tmp_path_factory):
    """Its weights are random, and the only word that it knows is `la`."""
    import transformers

    folder = tmp_path_factory.mktemp("whisper")
    marks = ["endoftext", "startoftranscript", "en", "transcribe", "startofprev", "notimestamps"]
    marks = [f"<|{mark}|>" for mark in marks]
    vocabulary = {token: index for index, token in enumerate(["Ġla", *marks])}
    tokenizer = transformers.WhisperTokenizer(vocabulary, [], extra_special_tokens=marks[1:])
    tokenizer.add_tokens([f"<|{0.02 * step:.2f}|>" for step in range(1501)])
    ids = {"pad_token_id": 1, "bos_token_id": 1, "eos_token_id": 1, "decoder_start_token_id": 2}
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    torch.manual_seed(0)
    config = transformers.WhisperConfig(vocab_size=len(tokenizer), d_model=8, **sizes, **ids)
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(
        **ids, max_length=10, no_timestamps_token_id=6, is_multilingual=True,
        lang_to_id={"<|en|>": 3}, task_to_id={"transcribe": 4}, suppress_tokens=[1, 2, 3, 4, 5],
    )  # fmt: skip
    model.save_pretrained(folder)
    processor = transformers.WhisperProcessor(transformers.WhisperFeatureExtractor(), tokenizer)
    processor.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("seconds", [1, 35])
def test_a_folder_writes_marked_words_at_any_length(tiny_whisper, seconds):
    sound = Recording(np.random.default_rng(0).standard_normal(16000 * seconds) / 9, 16000)
    mark, *lines = transcribe_with_whisper(tiny_whisper, sound, is_english=True).splitlines()
    assert mark == f"[model-labelled by {tiny_whisper}]" and set(" ".join(lines).split()) == {"la"}


def test_the_words_are_saved_and_her_corrections_are_kept(speech, sa1, tiny_whisper, monkeypatch):
    heard = []

    def whisper(name, recording, is_english):
        heard.append(Path(recording.name).name)
        return f"[model-labelled by {name}]\n" + "\n".join(SA1).replace("dark", "duck")

    monkeypatch.setattr(tasks, "transcribe_with_whisper", whisper)
    shutil.copy(sa1, "talks/b.wav")
    Path("talks/b.txt").write_text(" ".join(SA1))
    command = "align", "english", "talks", "--out", "out", "--format", "json"
    assert "it has no transcript" in speech(*command, fails=True).err
    speech(*command, "--words-from", tiny_whisper)
    found, words = aligned()
    assert "duck" in words and "model-labelled" in found["ignored"][0]["text"]
    saved = Path("out/a.words.txt")
    saved.write_text(saved.read_text().replace("duck", "dark"))
    speech(*command, "--words-from", tiny_whisper, "--skip-existing")
    assert aligned()[1] == aligned("out/b.json")[1] and heard == ["a.wav"]
    assert sorted(path.name for path in Path("talks").iterdir()) == ["a.wav", "b.txt", "b.wav"]


def test_a_wrong_model_or_a_missing_extra_is_explained(speech, sa1, tiny_encoder, monkeypatch):
    command = "align", "english", sa1, "--out", "out", "--words-from"
    assert "cannot be loaded as Whisper" in speech(*command, tiny_encoder, fails=True).err
    load_whisper.cache_clear()
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert 'pip install ".[pretrained]"' in speech(*command, "a/b", fails=True).err


@pytest.mark.parametrize("more", [{"text": "all of it"}, {"word_segments": [{"word": "She"}]}])
def test_json_from_whisper_and_whisperx_is_a_transcript(speech, sa1, more):
    segments = [{"start": 9.0, "text": f" {line}", "speaker": "SPEAKER_00"} for line in SA1]
    command, file = (
        ("align", "english", sa1, "--out", "out", "--format", "json"),
        Path("talks/a.json"),
    )
    file.write_text(json.dumps({"segments": segments, **more}), encoding="utf-8-sig")
    speech(*command)
    assert " ".join(aligned()[1]) + "." == " ".join(SA1)
    file.write_text('{"segments": [{"start": 0')
    assert "a.json: not whole JSON from Whisper" in speech(*command, fails=True).err
    file.write_text('{"microphone": "left"}')
    assert "it has no transcript" in speech(*command, fails=True).err


@pytest.mark.slow
@pytest.mark.parametrize("invented", ["", "you", "Thank you for watching.", "♪ la la la ♪"])
def test_words_that_were_invented_in_music_or_silence_are_not_spoken(english2, invented):
    text = f"[model-labelled by Whisper]\n{invented}"
    music = Editor([], len(invented)).music(20 * 16000) / 9
    for samples in (music, np.zeros(48_000)):
        found = english2.align(layouts.write_audio(Path("a.wav"), samples), text)
        assert not [word for word in found.words if word.end > word.start]
