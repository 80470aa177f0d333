"""`speech evaluate` for one checkpoint: what it needs, scores and refuses."""

import shutil
from pathlib import Path

import pytest
import torch
from conftest import read_results

from speech import SpeechError, evaluate


@pytest.fixture
def custom_corpus(corpus_copy):
    """A copy of the tiny corpus that is not marked as generated, so it counts as the user's."""
    (corpus_copy / "GENERATED.json").unlink()
    return corpus_copy


def test_evaluation_needs_only_the_checkpoint(speech, trained_run, test_split):
    shutil.copy(trained_run / "checkpoints/best.pt", "a=b.pt")
    output = speech("evaluate", "checkpoint=a=b.pt", "hydra.run.dir=out", "report=false")
    assert "generated speech" in output.out

    results = read_results("out")
    test_phones = [phone for utterance in test_split for phone in utterance.phones]
    assert results["reference_phones"] == len(test_phones) - test_phones.count("q")
    error_count = results["substitutions"] + results["deletions"] + results["insertions"]
    expected_per = 100 * error_count / results["reference_phones"]
    assert results["per"] == pytest.approx(expected_per, abs=1e-3)
    assert results["per_interval"][0] < results["per"] < results["per_interval"][1]
    assert 50 < results["frame_accuracy"] < results["top3_accuracy"]
    assert results["boundary_accuracy"]["20ms"] > 85
    reference_lines = Path("out/ref.trn").read_text().splitlines()
    assert len(reference_lines) == len(test_split) == results["utterances"]


def test_scores_hold_for_any_batch_size_and_for_data_parallel_weights(speech, trained_run):
    checkpoint = torch.load(trained_run / "checkpoints/best.pt", weights_only=True)
    checkpoint["net"] = {f"module.{key}": value for key, value in checkpoint["net"].items()}
    torch.save(checkpoint, "parallel.pt")
    options = ["split=dev", "hydra.run.dir=out", "report=false"]
    for path, batch_size in ((trained_run, 1), ("parallel.pt", 7)):
        speech("evaluate", f"checkpoint={path}", f"batch_size={batch_size}", *options)
        assert read_results("out")["by_utterance"] == read_results(trained_run)["by_utterance"]


def test_evaluation_does_not_switch_corpus_silently(speech, tiny, custom_corpus):
    speech("train", *tiny, f"data.root={custom_corpus}", "hydra.run.dir=run")
    moved_corpus = custom_corpus.rename(custom_corpus.with_name("moved"))
    assert "data.root=PATH" in speech("evaluate", "checkpoint=run", fails=True).err
    output = speech("evaluate", "checkpoint=run", f"data.root={moved_corpus}", "report=false")
    assert "on custom" in output.out
    refusal = speech("evaluate", "checkpoint=run", "hydra.run.dir=run", fails=True)
    assert "would be overwritten" in refusal.err


def test_swapped_and_missing_checkpoints_are_named(speech, trained_run, test_split):
    audio = test_split[0].audio
    error = speech("transcribe", audio, trained_run, fails=True).err
    assert "a recording, not a checkpoint" in error
    assert "before any audio" in speech("transcribe", audio.parent, trained_run, fails=True).err

    best_file = shutil.copytree(trained_run, Path("run")) / "checkpoints/best.pt"
    best_file.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    assert "git lfs pull" in speech("evaluate", "run", fails=True).err

    best_file.unlink()
    assert "has been deleted" in speech("evaluate", best_file, fails=True).err
    assert "best.pt has been deleted" in speech("evaluate", "run", "report=false").err
    assert "best.pt has been deleted" in speech("train", "resume=run", "report=false").err
    assert speech("evaluate", best_file, "report=false").out.startswith("PER")


def test_split_all_scores_every_utterance_even_of_one_speaker(speech, trained_run, custom_corpus):
    command = ["evaluate", trained_run, "report=false", "hydra.run.dir=out"]
    test_split_output = speech(*command, f"data.root={custom_corpus}")
    assert "15 of 27 utterances" in test_split_output.out
    assert "split=all" in test_split_output.err
    assert "27 of 27 utterances" in speech(*command, f"data.root={custom_corpus}", "split=all").out
    assert "scored speakers were in the training set" in read_results("out")["notes"][-1]

    speaker_folder = shutil.copytree(next(custom_corpus.glob("TEST/*/FDHC0")), "../mine/anna")
    for source, count in (("auto", 3), ("folder", 5)):  # TIMIT's format has no SA sentences.
        options = [f"data.root={speaker_folder}", f"data.source={source}", "split=all"]
        assert f"{count} of {count} utterances" in speech(*command, *options).out


def test_split_all_tunes_on_the_dev_split_of_the_models_corpus(
    speech, tiny, custom_corpus, corpus_root
):
    options = [option for option in tiny if not option.startswith("decoder.")]
    options += [f"data.root={custom_corpus}", "loss=joint", "decoder.beam_size=2"]
    speech("train", *options, "hydra.run.dir=run")
    on_one_speaker = {"split": "all", "data": {"root": next(corpus_root.glob("TRAIN/*/*"))}}
    tuned_decoder = evaluate("run", decoder="beam").decoder
    assert evaluate("run", decoder="beam", **on_one_speaker).decoder == tuned_decoder

    shutil.rmtree(custom_corpus)
    with pytest.raises(SpeechError, match=r"give decoder\.lm_weight and"):
        evaluate("run", decoder="beam", **on_one_speaker)
    fixed_decoder = {key: tuned_decoder[key] for key in ("kind", "lm_weight", "insertion_penalty")}
    assert evaluate("run", decoder=fixed_decoder, **on_one_speaker).utterances == 3
