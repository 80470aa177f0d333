import re
import time
from pathlib import Path

import layouts
import numpy as np
import pytest
import torch
from conftest import (
    PROJECT,
    SMALL_MGRU,
    TINY_MGRU,
    assert_same_run,
    python,
    read_last,
    read_metrics,
    read_results,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from warm import Python, warm_python

from speech import Recognizer, evaluate

RECIPES = sorted(path.stem for path in (PROJECT / "conf/experiment").glob("*.yaml"))


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_takes_a_step(speech, base_arguments, recipe, request):
    options = [
        "data.source=auto",
        "trainer.max_steps=1",
        "trainer.batch_size=1",
        "trainer.batch_seconds=null",
        "augment.variants=1",
    ]
    if "wav2vec2" in recipe or "finetune" in recipe:
        options += [f"features.encoder={request.getfixturevalue('tiny_encoder')}"]
    if recipe == "english2":
        layouts.as_folder(Path("more"), request.getfixturevalue("unheard"))
        options += ["~data.others.accents", "augment.sound_folder=more", "realign.rounds=2"]
        options += ["data.others.learners.root=more", "data.others.learners.source=folder"]
    speech("train", f"experiment={recipe}", *base_arguments, *options, "hydra.run.dir=run")
    assert read_metrics("run")[0]["grad_norm"] > 0 and read_results("run")["utterances"] == 6
    if recipe.startswith("timit"):
        assert "needs the full corpus" in speech("train", f"experiment={recipe}", fails=True).err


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
    other = ["decoder=beam"] if "joint" in choices else []
    speech("evaluate", "checkpoint=run", *other, "hydra.run.dir=out", "report=false")
    assert (read_results("out")["frame_accuracy"] is None) == ("loss=ctc" in choices)
    assert (read_results("out")["decoder"]["kind"] == "beam") == ("loss=" in choices)


def test_ctc_never_reads_boundary_times(speech, tiny, corpus_copy):
    for labels in corpus_copy.glob("TRAIN/*/*/*.PHN"):
        rows = [line.split() for line in labels.read_text().splitlines()]
        step = int(rows[-1][1]) // len(rows)
        labels.write_text(
            "".join(f"{i * step} {(i + 1) * step} {r[2]}\n" for i, r in enumerate(rows))
        )
    speech("train", *tiny, "loss=ctc", "hydra.run.dir=a")
    speech("train", *tiny, "loss=ctc", f"data.root={corpus_copy}", "hydra.run.dir=b")
    assert_same_run("a", "b")


@pytest.mark.parametrize(
    "options",
    [
        [
            "model=cbhg",
            "model.prenet_sizes=[48]",
            "model.bank_size=3",
            "model.bank_channels=32",
            "model.projection_channels=48",
            "model.highway_layers=1",
            "model.hidden_size=32",
        ],
        [*SMALL_MGRU, "loss=joint"],
        [*SMALL_MGRU, "loss=ctc", "features.stack=2"],
    ],
    ids=["cbhg", "joint", "ctc"],
)
def test_each_kind_learns_and_transcribes(speech, learnable, options, unheard):
    speech("train", *learnable, *options, "report=false", "hydra.run.dir=run")
    for decoder in ["auto", "beam"] if "loss=joint" in options else ["auto"]:
        results = evaluate("run", folder="out", decoder=decoder, report=False)
        assert results.per < 45
    recognizer, utterance = Recognizer.load("run"), unheard[0]
    if "loss=joint" not in options:
        heard = [segment.phone for segment in recognizer.transcribe(utterance.audio, phones=39)]
        assert heard == Path("out/hyp.trn").read_text().splitlines()[0].split()[:-1]
    probabilities, phones, _ = recognizer.posteriorgram(utterance.audio)
    assert len(phones) == 61 and probabilities.sum(1) == pytest.approx(1, abs=1e-4)
    aligned = recognizer.align_phones(utterance.audio, utterance.phones).phones
    tolerance = 0.1 if "loss=ctc" in options else 0.01  # CTC's spikes drift.
    assert np.median(np.abs([s.start for s in aligned] - utterance.times[:, 0])) < tolerance


def test_crops_need_the_frame_loss(speech, tiny):
    error = speech("train", *tiny, "loss=ctc", "augment.crop_frames=50", fails=True).err
    assert "augment.crop_frames needs loss=frame" in error


def test_the_saved_network_is_the_moving_average(speech, tiny):
    speech("train", *tiny, "trainer.ema_decay=0.15", "trainer.max_steps=1", "hydra.run.dir=run")
    average = read_last("run")["net"]["output.weight"]
    speech("train", "resume=run", "trainer.max_steps=2")
    last = read_last("run")
    expected = 0.15 * average + 0.85 * last["resume"]["weights"]["output.weight"]
    torch.testing.assert_close(last["net"]["output.weight"], expected)


def test_a_failed_job_logs_its_cause_and_the_others_go_on(speech, tiny):
    error = speech(
        "train", "-m", *tiny, "optimizer.lr=-1,0.01", "hydra.sweep.dir=sweep", fails=True
    ).err
    assert "The sweep had failures" in error and "Error executing" not in error
    assert "optimizer.lr must be above 0" in Path("sweep/0/train.log").read_text()
    assert read_results("sweep/1")["step"] > 0


def test_joblib_jobs_share_a_cache_and_return_their_score(speech, tiny):
    Path("returns.py").write_text(
        "from hydra.experimental.callback import Callback\n"
        "class Print(Callback):\n"
        "    def on_job_end(self, config, job_return, **_):\n"
        "        open(f'{config.seed}.txt', 'w').write(repr(job_return.return_value))\n"
    )
    sweep = ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "seed=1,2", *tiny]
    sweep += ["+hydra.callbacks.print._target_=returns.Print", "data.cache_dir=cache"]
    # A fork would wait at its exit for joblib's idle workers.
    done = python("-m", "speech", "train", *sweep, "hydra.sweep.dir=sweep")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Computing features of 12 utterances") == 1
    assert float(Path("2.txt").read_text()) == read_results("sweep/1")["per"]
    speech("train", *tiny, "seed=2", "hydra.run.dir=alone")
    assert_same_run("sweep/1", "alone")


def test_tensorboard_gets_the_monitors(speech, tiny):
    speech("train", *tiny, "tensorboard=true", "hydra.run.dir=run")
    events = EventAccumulator("run/tensorboard").Reload().Scalars("loss")
    assert [e.value for e in events] == pytest.approx([m["loss"] for m in read_metrics("run")])


def test_the_walk_through_in_the_docs(speech, base_arguments):
    text = (PROJECT / "docs/extending.md").read_text(encoding="utf-8")
    for name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", text, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    train, evaluate = (
        line.split()[1:] for line in re.findall(r"^speech (?:train|evaluate) .*", text, re.M)
    )
    done = warm_python("-m", "speech", *train, *base_arguments)
    assert done.returncode == 0, done.stderr
    assert "plugins=[my_net.py]" in speech(*evaluate[:2], fails=True).err
    speech(*evaluate, "report=false")
    last = read_metrics("outputs/mine")[-1]
    assert last["loss"] > last["loss/frame"] and last["loss/activity"] > 0
    assert last["frames_seen"] == sum(line["frames"] for line in read_metrics("outputs/mine"))


def test_the_timit_table_goes_on_after_a_kill(corpus_root, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROJECT))
    command = ["-m", "benchmarks.timit", corpus_root, *TINY_MGRU[1:], "report=false"]
    command += ["trainer.max_epochs=10", "--only", "timit_mgru"]
    first = Python(*command)
    while first.process.is_alive() and "\nepoch 2" not in first.said("err"):
        time.sleep(0.002)
    first.wait(kill=True)
    done = warm_python(*command)
    assert "Resuming after step" in done.stderr and "generated speech" in done.stdout
    for protocol in ("kaldi", "merged_silence", "optional_silence"):
        per = evaluate("outputs/timit/timit_mgru", protocol=protocol).per
        assert f"| {per:.1f} (non-standard)" in Path("outputs/timit/results.md").read_text()
