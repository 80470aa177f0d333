"""`speech train` for a single run: what it learns, writes, prints and refuses."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import PROJECT, SMALL_MGRU, assert_same_run, read_last, read_metrics, read_results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from warm import warm_python

from speech import Recognizer, evaluate

SMALL_CBHG = [
    "model=cbhg",
    "model.prenet_sizes=[48]",
    "model.bank_size=3",
    "model.bank_channels=32",
    "model.projection_channels=48",
    "model.highway_layers=1",
    "model.hidden_size=32",
]


def test_training_learns_and_leaves_a_whole_run(trained_run):
    results = read_results(trained_run)
    assert results["per"] < 35
    assert results["corpus"] == "synthetic"
    assert results["split"] == "dev"
    assert results["protocol"] == "kaldi"

    metrics = read_metrics(trained_run)
    assert results["per"] == min(line["dev/per"] for line in metrics if "dev/per" in line)
    step_count = 15 * 24  # epochs * steps in an epoch
    assert [line["step"] for line in metrics] == list(range(1, step_count + 1))

    log_lines = (trained_run / "train.log").read_text().splitlines()
    assert len(log_lines) == len(set(log_lines))
    for fact in ("Corpus: synthetic", "Device: cpu", "parameters", "Best, at epoch"):
        assert sum(fact in line for line in log_lines) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [SMALL_CBHG, [*SMALL_MGRU, "loss=joint"], [*SMALL_MGRU, "loss=ctc", "features.stack=2"]],
    ids=["cbhg", "joint", "ctc"],
)
def test_each_kind_of_model_learns_and_transcribes(speech, learnable, options, test_split):
    speech("train", *learnable, *options, "report=false", "hydra.run.dir=run")
    is_joint = "loss=joint" in options
    decoders = ["auto", "beam"] if is_joint else ["auto"]
    for decoder in decoders:
        assert evaluate("run", folder="out", decoder=decoder, report=False).per < 45

    recognizer = Recognizer.load("run")
    utterance = test_split[0]
    if not is_joint:  # Then out/ holds the hypotheses of the model's default decoder.
        segments = recognizer.transcribe(utterance.audio, phones=39)
        first_line = Path("out/hyp.trn").read_text().splitlines()[0]
        assert [segment.phone for segment in segments] == first_line.split()[:-1]

    probabilities, phones, _ = recognizer.posteriorgram(utterance.audio)
    assert len(phones) == 61
    assert probabilities.sum(1) == pytest.approx(1, abs=1e-4)

    alignment = recognizer.align_phones(utterance.audio, utterance.phones)
    starts = np.array([segment.start for segment in alignment.phones])
    tolerance_seconds = 0.1 if "loss=ctc" in options else 0.01  # CTC's spikes drift.
    assert np.median(np.abs(starts - utterance.times[:, 0])) < tolerance_seconds


def test_training_does_not_depend_on_the_test_split(speech, tiny, corpus_copy):
    shutil.rmtree(next(corpus_copy.glob("TEST/*/FDHC0")))
    options = [*tiny, "features.normalize=global"]
    speech("train", *options, "hydra.run.dir=whole")
    speech("train", *options, f"data.root={corpus_copy}", "hydra.run.dir=reduced")
    assert_same_run("whole", "reduced")


def spread_phones_evenly(label_file):
    """Rewrite a .PHN file so that all its phones have the same duration."""
    rows = [line.split() for line in label_file.read_text().splitlines()]
    duration = int(rows[-1][1]) // len(rows)
    lines = []
    for index, (_, _, phone) in enumerate(rows):
        lines.append(f"{index * duration} {(index + 1) * duration} {phone}\n")
    label_file.write_text("".join(lines))


def test_ctc_never_reads_boundary_times(speech, tiny, corpus_copy):
    for label_file in corpus_copy.glob("TRAIN/*/*/*.PHN"):
        spread_phones_evenly(label_file)
    speech("train", *tiny, "loss=ctc", "hydra.run.dir=true_times")
    speech("train", *tiny, "loss=ctc", f"data.root={corpus_copy}", "hydra.run.dir=even_times")
    assert_same_run("true_times", "even_times")


def test_the_final_state_is_evaluated_and_saved(speech, tiny):
    options = ["trainer.max_steps=5", "trainer.eval_every_epochs=9"]
    output = speech("train", *tiny, *options, "trainer.monitor_every_steps=2", "hydra.run.dir=run")
    assert read_results("run")["step"] == read_last("run")["run"]["step"] == 5
    monitored_lines = [line for line in read_metrics("run") if "param/rms/output.weight" in line]
    assert [line["step"] for line in monitored_lines] == [2, 4]
    assert output.out.endswith("evaluate checkpoint=run/checkpoints/best.pt\n")


def test_the_saved_network_is_the_moving_average(speech, tiny):
    speech("train", *tiny, "trainer.ema_decay=0.15", "trainer.max_steps=1", "hydra.run.dir=run")
    first_average = read_last("run")["net"]["output.weight"]
    speech("train", "resume=run", "trainer.max_steps=2")
    checkpoint = read_last("run")
    expected = 0.15 * first_average + 0.85 * checkpoint["resume"]["weights"]["output.weight"]
    torch.testing.assert_close(checkpoint["net"]["output.weight"], expected)


def test_tensorboard_gets_the_monitors(speech, tiny):
    speech("train", *tiny, "tensorboard=true", "hydra.run.dir=run")
    events = EventAccumulator("run/tensorboard").Reload().Scalars("loss")
    losses = [line["loss"] for line in read_metrics("run")]
    assert [event.value for event in events] == pytest.approx(losses)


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
    assert message in error
    assert error.startswith("Error: ")
    assert len(error) < 400
    assert list(Path().iterdir()) == []


def test_crops_need_the_frame_loss(speech, tiny):
    error = speech("train", *tiny, "loss=ctc", "augment.crop_frames=50", fails=True).err
    assert "augment.crop_frames needs loss=frame" in error


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named_once(speech, tiny, monkeypatch):
    write_bytes = Path.write_bytes

    def write_to_a_full_run_folder(path, data):
        return write_bytes(Path("/dev/full") if "run" in path.parts else path, data)

    Path("run").mkdir()
    Path("run/train.log").symlink_to("/dev/full")
    monkeypatch.setattr(Path, "write_bytes", write_to_a_full_run_folder)
    error = speech("train", *tiny, "hydra.run.dir=run", fails=True).err
    assert error.count("the disk is full") == 1
    assert "Logging error" not in error


@pytest.mark.slow
def test_the_walk_through_in_the_docs(speech, base_arguments):
    """Write each code block that begins with `# FILENAME`, and run the page's two commands."""
    page = (PROJECT / "docs/extending.md").read_text(encoding="utf-8")
    for file_name, content in re.findall(r"```\w+\n# (\S+)\n(.*?)```", page, re.DOTALL):
        Path(file_name).parent.mkdir(parents=True, exist_ok=True)
        Path(file_name).write_text(content)
    train_line, evaluate_line = re.findall(r"^speech ((?:train|evaluate) .*)", page, re.MULTILINE)

    process = warm_python("-m", "speech", *train_line.split(), *base_arguments)
    assert process.returncode == 0, process.stderr
    evaluate_arguments = evaluate_line.split()
    without_plugins = evaluate_arguments[:2]
    assert "plugins=[my_net.py]" in speech(*without_plugins, fails=True).err
    speech(*evaluate_arguments, "report=false")

    metrics = read_metrics("outputs/mine")
    assert metrics[-1]["loss"] > metrics[-1]["loss/frame"]
    assert metrics[-1]["loss/activity"] > 0
    assert metrics[-1]["frames_seen"] == sum(line["frames"] for line in metrics)
