import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import read_last, read_results

from benchmarks.alignment import Scored, edited, judge, read_cases
from benchmarks.english import Ours, figures
from speech import Recognizer, SpeechError, evaluate, load_config
from speech.audio.reading import read_audio
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.evaluation.settings import INCIDENTAL_SETTINGS, normalise_setting_key
from speech.inference.acoustic_model import ModelSource
from speech.model.checkpoint import find_checkpoint, load_checkpoint
from speech.plain_data import flatten_keys
from speech.search.graph import Costs
from speech.text.arpabet import CMUDICT_PHONES
from speech.text.lexicon import Lexicon


def test_it_keeps_its_phones_its_rate_and_its_size():
    found = Recognizer.load("english", "cpu").posteriorgram(np.ones(1600), 16000)
    assert found.phones == [*CMUDICT_PHONES, "sil"]
    assert found.times == pytest.approx(0.01 * np.arange(11))
    assert find_checkpoint("english").stat().st_size <= 8e6


def test_it_is_what_its_recipe_trains_and_has_heard_nothing_else():
    run, recipe = (
        load_checkpoint("english")["run"],
        flatten_keys(load_config("experiment=english").record()),
    )
    recorded = flatten_keys(run["config"])
    assert {key for key in recorded if recorded[key] != recipe[key]} <= {"report"}
    assert (run["corpus"]["kind"], run["ancestors"]) == ("librispeech", [])
    assert run["epoch"] == recipe["trainer.max_epochs"]
    assert not Path(run["corpus"]["root"]).is_absolute()


def test_the_second_has_schwa_a_scorer_and_nothing_of_timit_or_the_test_speakers(english2):
    checkpoint = load_checkpoint("english2")
    run, recipe = checkpoint["run"], flatten_keys(load_config("experiment=english2").record())
    differing = {key for key, value in flatten_keys(run["config"]).items() if value != recipe[key]}
    assert set(map(normalise_setting_key, differing)) <= INCIDENTAL_SETTINGS
    assert english2.symbols() == sorted([*CMUDICT_PHONES, "AX", "AXR", "sil"])
    assert english2.symbols("cmudict") == [*CMUDICT_PHONES, "sil"]
    assert [own["kind"] for own in run["ancestors"]] == ["librispeech"]
    speakers = set(run["corpus"]["train_speakers"])
    assert len(speakers) == 22 + 33 + 75 and not speakers & {"1898", "5789", "2136", "7312"}
    assert checkpoint["scorer"] and find_checkpoint("english2").stat().st_size <= 8e6
    assert '"/' not in json.dumps(run)


def test_the_second_writes_schwa_and_keeps_its_scorer_when_exported(speech, english2, sample_dev):
    audio, text = (
        sample_dev[0].audio.with_stem("sa2"),
        "Don't ask me to carry an oily rag like that",
    )
    options = {}, {"stress": True}, {"phones": "ipa"}
    Path("own.dict").write_text("an AH0 N")
    found = (english2.align(audio, text, dictionary="own.dict", **own).phones for own in options)
    assert [next(p.phone for p in own if p.word_index == 5) for own in found] == ["AX", "AH0", "ə"]
    speech("export", "english2", "--out", "model.onnx")
    exported = Recognizer.load("model.onnx")
    ours, theirs = ([w.score for w in own.score(audio, text).words] for own in (english2, exported))
    assert theirs == pytest.approx(ours, abs=0.01)
    stream = exported.stream()
    heard = [phone.phone for phone in stream.feed(read_audio(audio)) + stream.finish()]
    assert "K EH R IY" in " ".join(heard)


def test_a_real_path_wins_but_a_folder_of_recordings_is_not_in_the_way(trained_run):
    ready, own = find_checkpoint("english"), Path("english")
    own.mkdir()
    (own / "talk.wav").touch()
    assert find_checkpoint("english") == ready
    (own / "config.yaml").touch()
    with pytest.raises(SpeechError, match="holds no checkpoints"):
        find_checkpoint("english")
    shutil.copytree(trained_run, own, dirs_exist_ok=True)
    assert "h#" in Recognizer.load("english", "cpu").symbols()
    shutil.rmtree(own)
    shutil.copy(trained_run / "checkpoints/best.pt", own)
    assert find_checkpoint("english") == own
    with pytest.raises(SpeechError, match="no such file"):
        find_checkpoint("models/english")


def test_a_run_carries_it_on_and_resumes_without_transformers(speech, base_arguments, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    options = "experiment=sample_from_english", "data.source=auto", "augment.variants=2"
    speech("train", *base_arguments, *options, "trainer.max_steps=1", "hydra.run.dir=run")
    speech("train", "resume=run", "trainer.max_steps=2")
    own, ready = read_last("run"), load_checkpoint("english")
    assert own["run"]["config"]["init_from"] == "english" and len(own["phones"]) == 61
    key = "layers.0.recurrent"
    torch.testing.assert_close(own["net"][key], ready["net"][key], atol=0.01, rtol=0)
    assert (
        "it started from weights trained on the librispeech corpus" in read_results("run")["notes"]
    )


@pytest.mark.parametrize(("name", "most"), [("english", 38), ("english2", 32)])
def test_it_hears_and_aligns_real_speech(real_data, name, most):
    root = real_data / "timit-sample"
    dev, system = read_corpus(find_timit_tree(root)).split("dev"), Ours(name)
    per, within_20, within_50 = figures(system, dev, "As recorded")
    assert per < most and within_20 > 70 and within_50 > 92
    scored = evaluate(name, "dev", protocol="no_silence", data={"root": str(root)})
    assert scored.per == pytest.approx(per, abs=1.5)
    assert figures(system, dev, "Telephone")[0] < per + 10


@pytest.mark.parametrize("model", ["english", "english2"])
def test_it_places_every_word_of_the_hard_cases(speech, real_data, model):
    folder = real_data / "hard-cases"
    for name, case in json.loads((folder / "expected.json").read_bytes()).items():
        options = "--format", "json", "--out", "out", *case.get("options", ())
        error = speech("align", model, folder / name, *options).err
        found = json.loads(Path("out", name).with_suffix(".json").read_bytes())
        spoken = [word for word in found["words"] if word["end"] > word["start"]]
        assert found["duration"] == pytest.approx(case["duration"], abs=0.15), name
        assert "lacks the band" not in error, name  # Both were trained on telephone speech.
        if "doubtful" in case:
            (doubt,), (start, end) = found["doubtful"], case["doubtful"]
            assert min(doubt["end"], end) - max(doubt["start"], start) > 0.3 * (end - start), name
        elif name != "music-intro.flac":
            assert not found["doubtful"], name
        if "speech_starts" in case:
            assert spoken[0]["start"] == pytest.approx(case["speech_starts"], abs=0.1)
            continue
        assert spoken == found["words"] or not case.get("exactly"), name
        for word, (text, start, end) in zip(spoken, case["words"], strict=True):
            middle = (word["start"] + word["end"]) / 2
            assert word["word"] == text and start - 0.05 <= middle <= end + 0.05, name


@pytest.fixture(scope="module")
def judged(real_data):
    model, lexicon = ModelSource("english", "cpu").load(), Lexicon()
    utterances = read_cases(real_data / "timit-sample", ["dev"], model)

    def judge_kind(kind, count=10):
        cases = edited(utterances, kind, count, seed=5)
        return sum((judge(c, Scored(model, c).align(Costs(), lexicon)) for c in cases), Counter())

    return judge_kind


@pytest.mark.parametrize(
    "kind",
    ["A vowel held 1 s longer", 'A filler, written "uh"', "Stops half-way", "Starts half-way"],
)
def test_hesitant_and_unfinished_readings_keep_their_words(judged, kind):
    assert judged(kind)["spoilt"] <= 2


@pytest.mark.parametrize("kind", ["A word missing from the text", "A word cut from the sound"])
def test_one_wrong_word_is_reported(judged, kind):
    counts = judged(kind)
    assert counts["reported"] >= 8 and counts["false_alarms"] <= 1
