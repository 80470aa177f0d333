"""The files in conf/: every experiment trains, and the choices of different groups combine."""

import time
from pathlib import Path

import layouts
import pytest
import torch
from conftest import PROJECT, TINY_MGRU, read_metrics, read_results
from warm import Python, warm_python

from speech import evaluate, load_config

RECIPES = sorted(path.stem for path in (PROJECT / "conf/experiment").glob("*.yaml"))


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_has_valid_settings(recipe):
    assert load_config(f"experiment={recipe}").model["name"] in ("cbhg", "mgru")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_takes_a_step(speech, base_arguments, recipe, request):
    options = [
        "data.source=auto",
        "trainer.max_steps=1",
        "trainer.batch_size=1",
        "trainer.batch_seconds=null",
        "augment.variants=1",
    ]
    if "wav2vec2" in recipe or "finetune" in recipe or recipe == "english_large":
        options += [f"features.encoder={request.getfixturevalue('tiny_encoder')}"]
    if recipe in ("english2", "english_large"):  # One folder stands in for their three downloads.
        layouts.as_folder(Path("more"), request.getfixturevalue("test_split"))
        options += ["~data.others.accents", "augment.sound_folder=more", "realign.rounds=2"]
        options += ["data.others.learners.root=more", "data.others.learners.source=folder"]
    speech("train", f"experiment={recipe}", *base_arguments, *options, "hydra.run.dir=run")
    assert read_metrics("run")[0]["grad_norm"] > 0
    assert read_results("run")["utterances"] == 6
    if recipe.startswith("timit"):
        assert "needs the full corpus" in speech("train", f"experiment={recipe}", fails=True).err


@pytest.mark.slow
@pytest.mark.parametrize(
    "choices",
    [
        "features=mfcc optimizer=sgd decoder=greedy augment=none loss.phones=39",
        "loss=ctc features.stack=2 optimizer=adam decoder=beam loss.phones=48",
        "loss=joint optimizer=rmsprop decoder=viterbi trainer.accumulate=2",
        "trainer.precision=bfloat16 trainer.deterministic=true",
        "trainer.precision=float16 trainer.ema_decay=0",
    ],
)
def test_config_groups_combine(speech, tiny, choices):
    speech("train", *tiny, *choices.split(), "hydra.run.dir=run")
    assert not any(line["skipped"] for line in read_metrics("run"))
    assert not torch.are_deterministic_algorithms_enabled()

    decoder_change = ["decoder=beam"] if "loss=joint" in choices else []
    speech("evaluate", "checkpoint=run", *decoder_change, "hydra.run.dir=out", "report=false")
    results = read_results("out")
    assert (results["frame_accuracy"] is None) == ("loss=ctc" in choices)
    assert (results["decoder"]["kind"] == "beam") == ("loss=" in choices)


@pytest.mark.slow
def test_the_benchmark_of_the_timit_recipes_goes_on_after_a_kill(corpus_root, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROJECT))
    tiny_sizes = [option for option in TINY_MGRU if option.startswith("model.")]
    command = ["-m", "benchmarks.timit", corpus_root, *tiny_sizes, "report=false"]
    command += ["trainer.max_epochs=10", "--only", "timit_mgru"]
    first_run = Python(*command)
    while first_run.process.is_alive() and "\nepoch 2" not in first_run.read_output("stderr"):
        time.sleep(0.002)
    first_run.wait(kill=True)

    second_run = warm_python(*command)
    assert "Resuming after step" in second_run.stderr
    assert "generated speech" in second_run.stdout
    table = Path("outputs/timit/results.md").read_text()
    for protocol in ("kaldi", "merged_silence", "optional_silence"):
        per = evaluate("outputs/timit/timit_mgru", protocol=protocol).per
        assert f"| {per:.1f} (non-standard)" in table
