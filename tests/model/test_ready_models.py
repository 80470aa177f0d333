"""The ready models: their origin, their accuracy, and adding another."""

import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import PROJECT, read_last, read_results

from benchmarks.alignment import ScoredCase, generate_edited_cases, judge_alignment, read_cases
from benchmarks.english import ProjectModel, measure_accuracy
from speech import Recognizer, SpeechError, evaluate, load_config
from speech.audio.reading import read_audio
from speech.evaluation.settings import INCIDENTAL_SETTINGS, normalise_setting_key
from speech.inference.acoustic_model import ModelSource
from speech.model.checkpoint import find_checkpoint, load_checkpoint, save_checkpoint
from speech.model.ready import __main__ as publishing
from speech.plain_data import flatten_keys
from speech.text.arpabet import CMUDICT_PHONES
from speech.text.lexicon import Lexicon

MAX_MODEL_BYTES = 8e6
SA2_TEXT = "Don't ask me to carry an oily rag like that"


def list_settings_that_differ(run_record, recipe):
    """Return the dotted keys in which a checkpoint's config differs from the config `recipe`."""
    recipe_settings = flatten_keys(recipe.record())
    run_settings = flatten_keys(run_record["config"])
    return {key for key, value in run_settings.items() if value != recipe_settings[key]}


def test_english_keeps_its_phones_its_frame_rate_and_its_size(english):
    posteriorgram = english.posteriorgram(np.ones(1600), 16000)
    assert posteriorgram.phones == [*CMUDICT_PHONES, "sil"]
    assert posteriorgram.times == pytest.approx(0.01 * np.arange(11))
    assert find_checkpoint("english").stat().st_size <= MAX_MODEL_BYTES


def test_english_was_trained_by_its_recipe_on_librispeech_alone():
    run_record = load_checkpoint("english")["run"]
    recipe = load_config("experiment=english")
    assert list_settings_that_differ(run_record, recipe) <= {"report"}
    assert run_record["corpus"]["kind"] == "librispeech"
    assert run_record["ancestors"] == []
    assert run_record["epoch"] == recipe.trainer.max_epochs
    assert not Path(run_record["corpus"]["root"]).is_absolute()


def test_english2_has_schwa_and_a_scorer(english2):
    assert english2.symbols() == sorted([*CMUDICT_PHONES, "AX", "AXR", "sil"])
    assert english2.symbols("cmudict") == [*CMUDICT_PHONES, "sil"]
    assert load_checkpoint("english2")["scorer"]
    assert find_checkpoint("english2").stat().st_size <= MAX_MODEL_BYTES


@pytest.mark.parametrize(
    ("name", "recipe", "ancestors"),
    [("english2", "english2", ["librispeech"]), ("english-large", "english_large", [])],
)
def test_it_was_trained_by_its_recipe_without_timit_or_the_test_speakers(name, recipe, ancestors):
    run_record = load_checkpoint(name)["run"]
    differing_keys = list_settings_that_differ(run_record, load_config(f"experiment={recipe}"))
    assert {normalise_setting_key(key) for key in differing_keys} <= INCIDENTAL_SETTINGS
    assert [ancestor["kind"] for ancestor in run_record["ancestors"]] == ancestors
    speakers = set(run_record["corpus"]["train_speakers"])
    assert len(speakers) == 22 + 33 + 75
    assert speakers.isdisjoint({"1898", "5789", "2136", "7312"})
    assert '"/' not in json.dumps(run_record)  # It has no absolute path.


@pytest.mark.parametrize(
    ("options", "expected_phone"), [({}, "AX"), ({"stress": True}, "AH0"), ({"phones": "ipa"}, "ə")]
)
def test_english2_writes_schwa(english2, sample_dev, options, expected_phone):
    audio = sample_dev[0].audio.with_stem("sa2")
    Path("custom.dict").write_text("an AH0 N")
    alignment = english2.align(audio, SA2_TEXT, dictionary="custom.dict", **options)
    phones_of_an = [phone.phone for phone in alignment.phones if phone.word_index == 5]
    assert phones_of_an[0] == expected_phone


@pytest.mark.slow
def test_english2_scores_and_streams_after_export(speech, english2, sample_dev):
    audio = sample_dev[0].audio.with_stem("sa2")
    speech("export", "english2", "--out", "model.onnx")
    exported = Recognizer.load("model.onnx")
    expected_scores = [word.score for word in english2.score(audio, SA2_TEXT).words]
    exported_scores = [word.score for word in exported.score(audio, SA2_TEXT).words]
    assert exported_scores == pytest.approx(expected_scores, abs=0.01)

    stream = exported.stream()
    phones = stream.feed(read_audio(audio)) + stream.finish()
    assert "K EH R IY" in " ".join(phone.phone for phone in phones)


def test_a_run_or_a_file_hides_a_ready_model_but_a_folder_of_recordings_does_not(trained_run):
    ready_file = find_checkpoint("english")
    user_path = Path("english")
    user_path.mkdir()
    (user_path / "talk.wav").touch()
    assert find_checkpoint("english") == ready_file

    (user_path / "config.yaml").touch()
    with pytest.raises(SpeechError, match="holds no checkpoints"):
        find_checkpoint("english")
    shutil.copytree(trained_run, user_path, dirs_exist_ok=True)
    assert "h#" in Recognizer.load("english", "cpu").symbols()

    shutil.rmtree(user_path)
    shutil.copy(trained_run / "checkpoints/best.pt", user_path)
    assert find_checkpoint("english") == user_path
    with pytest.raises(SpeechError, match="no such file"):
        find_checkpoint("models/english")


@pytest.mark.slow
def test_a_run_starts_from_english_and_resumes_without_transformers(
    speech, base_arguments, monkeypatch
):
    monkeypatch.setitem(sys.modules, "transformers", None)
    options = ["experiment=sample_from_english", "data.source=auto", "augment.variants=2"]
    speech("train", *base_arguments, *options, "trainer.max_steps=1", "hydra.run.dir=run")
    speech("train", "resume=run", "trainer.max_steps=2")

    checkpoint = read_last("run")
    assert checkpoint["run"]["config"]["init_from"] == "english"
    assert len(checkpoint["phones"]) == 61
    key = "layers.0.recurrent"
    initial_weight = load_checkpoint("english")["net"][key]
    torch.testing.assert_close(checkpoint["net"][key], initial_weight, atol=0.01, rtol=0)
    notes = read_results("run")["notes"]
    assert "it started from weights trained on the librispeech corpus" in notes


def test_publishing_removes_the_training_state_and_local_paths(tmp_path, monkeypatch, capsys):
    checkpoint = read_last(PROJECT / "tests/fixtures/version3/run")
    config = checkpoint["run"]["config"]
    config["data"].update(root="/private/a", cache_dir="/private/b")
    config["data"]["others"] = {"extra": {"root": "/private/c"}}
    config["augment"]["sound_folder"] = "/private/d"
    checkpoint["run"]["corpus"]["root"] = "/private/a"
    save_checkpoint(checkpoint, Path("last.pt"))
    monkeypatch.setattr(publishing, "READY_MODELS_FOLDER", tmp_path)

    publishing.main(["last.pt", "new_model"])
    published = load_checkpoint(tmp_path / "new_model.pt")
    torch.testing.assert_close(published["net"], checkpoint["net"])
    assert "resume" not in published
    assert "/private" not in json.dumps(published["run"])

    with pytest.raises(SystemExit):
        publishing.main(["last.pt", "new_model"])
    assert "Choose another name" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "max_per"), [("english", 38), ("english2", 32), ("english-large", 27)]
)
def test_it_recognises_and_aligns_real_speech(request, real_data, sample_dev, name, max_per):
    request.getfixturevalue(name.replace("-", "_"))  # It skips a model that lacks its encoder.
    system = ProjectModel(name)
    per, percent_within_20_ms, percent_within_50_ms = measure_accuracy(
        system, sample_dev, "As recorded"
    )
    assert per < max_per
    assert percent_within_20_ms > 70
    assert percent_within_50_ms > 92

    data_settings = {"root": str(real_data / "timit-sample")}
    results = evaluate(name, "dev", protocol="no_silence", data=data_settings)
    assert results.per == pytest.approx(per, abs=1.5)

    telephone_per = measure_accuracy(system, sample_dev, "Telephone")[0]
    assert telephone_per < per + 10


def assert_doubtful_spans_are_expected(alignment, case, name):
    if "doubtful" in case:
        (span,) = alignment["doubtful"]
        start, end = case["doubtful"]
        overlap = min(span["end"], end) - max(span["start"], start)
        assert overlap > 0.3 * (end - start), name
    elif name != "music-intro.flac":
        assert not alignment["doubtful"], name


def assert_word_times_are_expected(alignment, case, name):
    spoken_words = [word for word in alignment["words"] if word["end"] > word["start"]]
    if "speech_starts" in case:
        assert spoken_words[0]["start"] == pytest.approx(case["speech_starts"], abs=0.1), name
        return
    if case.get("exactly"):
        assert spoken_words == alignment["words"], name
    for word, (text, start, end) in zip(spoken_words, case["words"], strict=True):
        midpoint = (word["start"] + word["end"]) / 2
        assert word["word"] == text, name
        assert start - 0.05 <= midpoint <= end + 0.05, name


@pytest.mark.slow
@pytest.mark.parametrize("model", ["english", "english2", "english-large"])
def test_it_places_every_word_of_the_hard_cases(request, speech, real_data, model):
    request.getfixturevalue(model.replace("-", "_"))
    folder = real_data / "hard-cases"
    for name, case in json.loads((folder / "expected.json").read_bytes()).items():
        options = ["--format", "json", "--out", "out", *case.get("options", ())]
        warnings = speech("align", model, folder / name, *options).err
        assert "lacks the band" not in warnings, name  # All were trained on telephone speech.
        alignment = json.loads(Path("out", name).with_suffix(".json").read_bytes())
        assert alignment["duration"] == pytest.approx(case["duration"], abs=0.15), name
        assert_doubtful_spans_are_expected(alignment, case, name)
        assert_word_times_are_expected(alignment, case, name)


@pytest.fixture(scope="module")
def count_outcomes(real_data):
    """Return a function that aligns ten utterances with one kind of edit, and counts outcomes."""
    model = ModelSource("english", "cpu").load()
    lexicon = Lexicon()
    utterances = read_cases(real_data / "timit-sample", ["dev"], model)

    def count(edit_kind):
        outcomes = Counter()
        for case in generate_edited_cases(utterances, edit_kind, 10, seed=5):
            alignment = ScoredCase(model, case).align(model.costs, lexicon)
            outcomes += judge_alignment(case, alignment)
        return outcomes

    return count


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit_kind",
    [
        "A vowel held 1 s longer",
        'A filler, written "uh"',
        "The recording stops half-way",
        "The recording starts half-way",
    ],
)
def test_hesitant_and_unfinished_readings_keep_their_words(count_outcomes, edit_kind):
    assert count_outcomes(edit_kind)["cases_with_lost_word"] <= 2


@pytest.mark.parametrize("edit_kind", ["A word missing from the text", "A word cut from the sound"])
def test_one_wrong_word_is_reported(count_outcomes, edit_kind):
    outcomes = count_outcomes(edit_kind)
    assert outcomes["reported"] >= 8
    assert outcomes["false_alarms"] <= 1
