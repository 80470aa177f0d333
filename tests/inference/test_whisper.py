"""Aligning transcripts that Whisper wrote, either through `--words-from` or beforehand."""

import json
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import layouts
import numpy as np
import pytest
import torch

from benchmarks.conditions import generate_music
from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.inference import whisper as whisper_module
from speech.inference.whisper import load_whisper, transcribe_with_whisper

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
    import transformers

    names = ["endoftext", "startoftranscript", "en", "transcribe", "startofprev", "notimestamps"]
    special_tokens = [f"<|{name}|>" for name in names]
    ids = {token: index for index, token in enumerate(["Ġla", *special_tokens])}
    tokenizer = transformers.WhisperTokenizer(ids, [], extra_special_tokens=special_tokens[1:])
    timestamp_tokens = [f"<|{0.02 * step:.2f}|>" for step in range(1501)]
    tokenizer.add_tokens(timestamp_tokens)

    token_settings = {
        "pad_token_id": ids["<|endoftext|>"],
        "bos_token_id": ids["<|endoftext|>"],
        "eos_token_id": ids["<|endoftext|>"],
        "decoder_start_token_id": ids["<|startoftranscript|>"],
    }
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer),
        d_model=8,
        encoder_layers=1,
        encoder_attention_heads=1,
        encoder_ffn_dim=8,
        decoder_layers=1,
        decoder_attention_heads=1,
        decoder_ffn_dim=8,
        **token_settings,
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(
        max_length=10,
        no_timestamps_token_id=ids["<|notimestamps|>"],
        is_multilingual=True,
        lang_to_id={"<|en|>": ids["<|en|>"]},
        task_to_id={"transcribe": ids["<|transcribe|>"]},
        suppress_tokens=[ids[token] for token in special_tokens[:-1]],
        **token_settings,
    )

    folder = tmp_path_factory.mktemp("whisper")
    model.save_pretrained(folder)
    processor = transformers.WhisperProcessor(transformers.WhisperFeatureExtractor(), tokenizer)
    processor.save_pretrained(folder)
    return str(folder)


def read_spoken_words(json_path):
    words = json.loads(Path(json_path).read_text())["words"]
    return [word["text"] for word in words if word["end"] > word["start"]]


@pytest.mark.parametrize("seconds", [1, 35])
def test_whisper_writes_a_marked_transcript_at_any_length(tiny_whisper, seconds):
    noise = np.random.default_rng(0).standard_normal(seconds * SAMPLE_RATE) / 9
    recording = Recording(noise, SAMPLE_RATE)

    transcript = transcribe_with_whisper(tiny_whisper, recording, is_english=True)

    mark, *lines = transcript.splitlines()
    assert mark == f"[model-labelled by {tiny_whisper}]"
    assert set(" ".join(lines).split()) == {"la"}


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

    def transcribe_with_one_error(name, recording, is_english):
        transcribed_files.append(Path(recording.name).name)
        return f"[model-labelled by {name}]\n" + "\n".join(SA1_LINES).replace("dark", "duck")

    monkeypatch.setattr(whisper_module, "transcribe_with_whisper", transcribe_with_one_error)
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


def test_a_model_that_is_not_whisper_is_explained(speech, sa1, tiny_encoder):
    output = speech(*ALIGN_TALKS, "--words-from", tiny_encoder, fails=True)
    assert "cannot be loaded as Whisper" in output.err


def test_a_missing_transformers_library_is_explained(speech, sa1, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    output = speech(*ALIGN_TALKS, "--words-from", "a/b", fails=True)
    assert 'pip install ".[pretrained]"' in output.err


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
