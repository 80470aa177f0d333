import os
import re
import shutil
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import torch
from conftest import PROJECT, assert_same_run, python, read_last, read_metrics, read_results

from speech import SpeechError, evaluate
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree

COUNTS = ("substitutions", "deletions", "insertions", "reference_phones", "utterances")


def test_training_learns_and_leaves_a_whole_run(trained_run):
    results, metrics = read_results(trained_run), read_metrics(trained_run)
    assert results["per"] < 35
    assert (results["corpus"], results["split"], results["protocol"]) == (
        "synthetic",
        "dev",
        "kaldi",
    )
    assert results["per"] == min(line["dev/per"] for line in metrics if "dev/per" in line)
    assert [line["step"] for line in metrics] == list(range(1, 15 * 24 + 1))
    lines = (trained_run / "train.log").read_text().splitlines()
    assert len(lines) == len(set(lines))
    for fact in ("Corpus: synthetic", "Device: cpu", "parameters", "Best, at epoch"):
        assert sum(fact in line for line in lines) == 1


def test_evaluation_needs_only_the_checkpoint(speech, trained_run):
    shutil.copy(trained_run / "checkpoints/best.pt", "a=b.pt")
    output = speech("evaluate", "checkpoint=a=b.pt", "hydra.run.dir=out", "report=false")
    results = read_results("out")
    test = read_corpus(find_timit_tree(trained_run.parent / "corpus")).split("test")
    assert results["reference_phones"] == sum(p != "q" for u in test for p in u.phones)
    assert results["per"] == pytest.approx(
        100 * sum(results[k] for k in COUNTS[:3]) / results["reference_phones"], abs=1e-3
    )
    assert results["per_interval"][0] < results["per"] < results["per_interval"][1]
    assert 50 < results["frame_accuracy"] < results["top3_accuracy"]
    assert results["boundary_accuracy"]["20ms"] > 85
    assert "generated speech" in output.out
    assert len(Path("out/ref.trn").read_text().splitlines()) == len(test) == results["utterances"]


def test_scores_hold_for_any_batch_size_and_for_wrapped_weights(speech, trained_run):
    checkpoint = torch.load(trained_run / "checkpoints/best.pt", weights_only=True)
    checkpoint["net"] = {f"module.{key}": value for key, value in checkpoint["net"].items()}
    torch.save(checkpoint, "parallel.pt")
    for path, size in ((trained_run, 1), ("parallel.pt", 7)):
        speech(
            "evaluate",
            f"checkpoint={path}",
            "split=dev",
            f"batch_size={size}",
            "hydra.run.dir=out",
            "report=false",
        )
        assert read_results("out")["by_utterance"] == read_results(trained_run)["by_utterance"]


def test_training_does_not_depend_on_the_test_split(speech, tiny, corpus_copy):
    shutil.rmtree(next(corpus_copy.glob("TEST/*/FDHC0")))
    speech("train", *tiny, "features.normalize=global", "hydra.run.dir=a")
    speech(
        "train", *tiny, "features.normalize=global", f"data.root={corpus_copy}", "hydra.run.dir=b"
    )
    assert_same_run("a", "b")


def test_the_final_state_is_evaluated_and_saved(speech, tiny):
    options = [
        "trainer.max_steps=5",
        "trainer.eval_every_epochs=9",
        "trainer.monitor_every_steps=2",
    ]
    output = speech("train", *tiny, *options, "hydra.run.dir=run")
    assert read_results("run")["step"] == read_last("run")["run"]["step"] == 5
    assert [line["step"] for line in read_metrics("run") if "param/rms/output.weight" in line] == [
        2,
        4,
    ]
    assert output.out.endswith("evaluate checkpoint=run/checkpoints/best.pt\n")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("+trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("trainer.max_epochs=0", "trainer.max_epochs must be above 0"),
        ("trainer.max_epochs=ten", "trainer.max_epochs must be a whole number"),
        ("trainer.device=gpu", "auto, cpu, cuda"),
        ("model=lstm", "Choose from: cbhg, mgru, sligru"),
        ("model.hidden_size=-1", "hidden_size must be above 0"),
        ("model.bank_size=2", "not a setting of the chosen model"),
        ("+model.width=2", "model=mgru: width is not an option"),
        ("lr=0.1", "lr is not a setting. Did you mean optimizer.lr?"),
        ("zzz=1", "zzz is not a setting"),
        ("features.encoder=a", "not a setting of the chosen features"),
        ("model.hidden_size=1000000", "hidden_size=1000000, num_layers=4 would make"),
        ("model.num_layers=1000000000", "num_layers must be at most 1,000"),
        ("model.conv_channels=[1000000]", "conv_channels=[1000000] would make"),
        ("augment.time_masks=1000000000", "augment.time_masks must be at most 1,000"),
        ("optimizer.lr=nan", "optimizer.lr must be a number"),
        ("loss.phones=40", "61, 48, 39"),
        ("decoder=beam", "needs loss=ctc"),
        ("features.hop_ms=0", "features.hop_ms"),
        ("plugins=[gone.py]", "gone.py: no such Python file"),
        ("+callbacks.gone={}", "No callback is registered"),
        ("data.root=", "has no value"),
        ("data.root=~nobody-here/timit", "no such folder"),
        ("init_from=gone.pt", "gone.pt: no such file"),
    ],
)
def test_bad_settings_are_refused_before_any_work(speech, override, message):
    model = [] if override.startswith("model=") else ["model=mgru"]
    error = speech("train", *model, override, "hydra.run.dir=run", fails=True).err
    assert message in error and error.startswith("Error: ") and len(error) < 400
    assert list(Path().iterdir()) == []


def test_evaluation_does_not_switch_corpus_silently(speech, tiny, corpus_copy):
    (corpus_copy / "GENERATED.json").unlink()
    speech("train", *tiny, f"data.root={corpus_copy}", "hydra.run.dir=run")
    moved = corpus_copy.rename(corpus_copy.with_name("moved"))
    assert "data.root=PATH" in speech("evaluate", "checkpoint=run", fails=True).err
    assert (
        "on custom"
        in speech("evaluate", "checkpoint=run", f"data.root={moved}", "report=false").out
    )
    refusal = speech("evaluate", "checkpoint=run", "hydra.run.dir=run", fails=True)
    assert "would be overwritten" in refusal.err


def test_a_sweep_leaves_a_folder_for_each_job(speech, base_arguments):
    sweep = ["-m", "model=cbhg,mgru", "seed=1,2", "trainer.max_steps=2", "model.hidden_size=8"]
    speech("train", *sweep, *base_arguments)
    runs = sorted(Path("multirun").glob("*/*/[0-9]"))
    jobs = [
        (read_results(run)["config"]["model"]["name"], read_results(run)["seed"]) for run in runs
    ]
    assert jobs == [("cbhg", 1), ("cbhg", 2), ("mgru", 1), ("mgru", 2)]
    assert all(len(list(run.glob("checkpoints/*.pt"))) == 2 for run in runs)
    speech("train", *base_arguments, "model=mgru", "seed=2", *sweep[3:], "hydra.run.dir=alone")
    assert_same_run(runs[3], "alone")


def test_the_wheel_aligns_trains_and_evaluates_in_an_empty_folder(tiny, tmp_path, corpus_root):
    built = python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=PROJECT)
    assert built.returncode == 0, built.stderr
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    for compiled in PROJECT.glob("speech/**/*.nb[ic]"):  # Compiling again would take half a minute.
        copy = tmp_path / "site" / compiled.relative_to(PROJECT)
        source = f"{compiled.name.partition('.')[0]}.py"
        if (copy.parents[1] / source).exists():
            copy.parent.mkdir(exist_ok=True)
            shutil.copy(compiled, copy)
            shutil.copystat(compiled.parents[1] / source, copy.parents[1] / source)
    audio = str(next(corpus_root.rglob("SA1.WAV")))
    code = f"""
import socket, sys
import speech.cli
sys.modules["transformers"] = socket.socket.connect = None
assert speech.cli.__file__.startswith({str(tmp_path)!r})
assert not speech.cli.main(["align", "english", {audio!r}, "--out", "grids", "--report"])
assert not speech.cli.main(["train", *{tiny!r}, "model.backend=portable", "hydra.run.dir=run"])
assert not speech.cli.main(["evaluate", "checkpoint=run", "hydra.run.dir=out"])
"""
    done = python("-c", code, env={**os.environ, "PYTHONPATH": str(tmp_path / "site")})
    assert done.returncode == 0, done.stderr
    assert read_results("out")["utterances"] == 6
    assert 'name = "words"' in Path("grids/SA1.TextGrid").read_text()


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"]])
def test_help_does_not_wait_for_torch(arguments):
    done = python("-X", "importtime", "-m", "speech", *arguments)
    assert done.returncode == 0 and "train" in done.stdout.lower()
    assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE)


def test_the_version(speech):
    assert speech("--version").out == f"speech {metadata.version('timit-speech')}\n"


def test_swapped_and_missing_checkpoints_are_named(speech, trained_run, unheard):
    audio = unheard[0].audio
    assert (
        "a recording, not a checkpoint" in speech("transcribe", audio, trained_run, fails=True).err
    )
    assert "before any audio" in speech("transcribe", audio.parent, trained_run, fails=True).err
    best = shutil.copytree(trained_run, Path("run")) / "checkpoints/best.pt"
    best.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    assert "git lfs pull" in speech("evaluate", "run", fails=True).err
    best.unlink()
    assert "has been deleted" in speech("evaluate", best, fails=True).err
    assert "best.pt has been deleted" in speech("evaluate", "run", "report=false").err
    assert "best.pt has been deleted" in speech("train", "resume=run", "report=false").err
    assert speech("evaluate", best, "report=false").out.startswith("PER")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named_once(speech, tiny, monkeypatch):
    Path("run").mkdir()
    Path("run/train.log").symlink_to("/dev/full")
    write = Path.write_bytes
    monkeypatch.setattr(
        Path,
        "write_bytes",
        lambda p, data: write(Path("/dev/full") if "run" in p.parts else p, data),
    )
    error = speech("train", *tiny, "hydra.run.dir=run", fails=True).err
    assert error.count("the disk is full") == 1 and "Logging error" not in error


def test_split_all_scores_every_utterance_even_of_one_speaker(speech, trained_run, corpus_copy):
    (corpus_copy / "GENERATED.json").unlink()
    command = ["evaluate", trained_run, "report=false", "hydra.run.dir=out"]
    part = speech(*command, f"data.root={corpus_copy}")
    assert "15 of 27 utterances" in part.out and "split=all" in part.err
    assert "27 of 27 utterances" in speech(*command, f"data.root={corpus_copy}", "split=all").out
    assert "scored speakers were in the training set" in read_results("out")["notes"][-1]
    speaker = shutil.copytree(next(corpus_copy.glob("TEST/*/FDHC0")), "../mine/anna")
    for source, count in (("auto", 3), ("folder", 5)):  # TIMIT's format has no SA sentences.
        options = [f"data.root={speaker}", f"data.source={source}", "split=all"]
        assert f"{count} of {count} utterances" in speech(*command, *options).out


def test_split_all_tunes_on_the_models_own_dev_split(speech, tiny, corpus_copy, corpus_root):
    (corpus_copy / "GENERATED.json").unlink()
    options = [option for option in tiny if not option.startswith("decoder.")]
    options += [f"data.root={corpus_copy}", "loss=joint", "decoder.beam_size=2"]
    speech("train", *options, "hydra.run.dir=run")
    other = {"split": "all", "data": {"root": next(corpus_root.glob("TRAIN/*/*"))}}
    tuned = evaluate("run", decoder="beam").decoder
    assert evaluate("run", decoder="beam", **other).decoder == tuned
    shutil.rmtree(corpus_copy)
    with pytest.raises(SpeechError, match=r"give decoder\.lm_weight and"):
        evaluate("run", decoder="beam", **other)
    weights = {key: tuned[key] for key in ("kind", "lm_weight", "insertion_penalty")}
    assert evaluate("run", decoder=weights, **other).utterances == 3
