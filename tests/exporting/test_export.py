import json
import shutil
import sys
from pathlib import Path

import layouts
import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
from conftest import PROJECT, TINY_MGRU, python

from speech import Recognizer, SpeechError, export
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree

TINY_CBHG = ["model=cbhg", "model.prenet_sizes=[16,8]", "model.bank_size=4", "model.hidden_size=8"]
MODELS = {
    "cbhg": [*TINY_CBHG, "features=mfcc", "features.stack=2"],
    "cbhg-ctc": [*TINY_CBHG, "loss=ctc", "loss.phones=48", "features.highpass_hz=0"],
    "cbhg-deep": [
        *TINY_CBHG,
        "model.conv_channels=[3]",
        "model.pooling=false",
        "model.gru_layers=2",
    ],
    "mgru": [*TINY_MGRU, "model.conv_channels=[3,4]", "model.group_frames=3", "features.deltas=1"],
    "mgru-joint": [*TINY_MGRU, "loss=joint", "model.activation=tanh", "model.bidirectional=false"],
    "sligru": ["model=sligru", "model.hidden_size=16", "model.share_directions=false"],
}
OWN_NETWORK = """
import speech, torch
class Own(torch.nn.Module):
    stride = 2
    def __init__(self, input_dim, output_dim):
        super().__init__()
        self.unpadded = torch.nn.Conv1d(input_dim, output_dim, 5, 2)
    def forward(self, features, lengths):
        return self.unpadded(features.mT).mT {}, (lengths - 3) // 2
@speech.model_constructor
def {}(input_dim, output_dim):
    return Own(input_dim, output_dim)
"""


@pytest.fixture(scope="module")
def talk(corpus_root):
    """With no pause, at which `posteriorgram` would cut it."""
    return read_corpus(find_timit_tree(corpus_root)).split("test")[0].read()[2400:-2400]


def timed(segments):
    return [(segment.phone, pytest.approx(segment.end, abs=2e-4)) for segment in segments]


def assert_agrees(file, recognizer, talk, lengths=(4800, 48_000, 240_000, 4959, 4961, 5120)):
    session = onnxruntime.InferenceSession(file)
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    for length in lengths:
        samples = np.resize(talk, length)
        expected = recognizer.posteriorgram(samples, 16000)
        (found,) = session.run(["probabilities"], {"samples": samples[None]})
        np.testing.assert_allclose(found, expected.probabilities[None], atol=1e-4)
        times = about["first_frame_seconds"] + about["hop_seconds"] * np.arange(found.shape[1])
        assert about["phones"] == expected.phones and times == pytest.approx(expected.times)
    return session


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_file_gives_the_posteriorgram_at_any_length(speech, base_arguments, talk, name):
    options = "optimizer.lr=0.03", "trainer.max_epochs=1", "trainer.ema_decay=0"
    speech("train", *base_arguments, *MODELS[name], *options, "hydra.run.dir=run")
    assert "ONNX Runtime" in speech("export", "run", "--out", "new/a.onnx").out
    onnx.checker.check_model("new/a.onnx", full_check=True)
    session = assert_agrees("new/a.onnx", Recognizer.load("run", "cpu"), talk)
    exported, own = (Recognizer.load(path, "cpu") for path in ("new/a.onnx", "run"))
    assert timed(exported.transcribe(talk, 16000)) == timed(own.transcribe(talk, 16000))
    for samples in (talk[:1], talk[:170], 0 * talk):
        (found,) = session.run(None, {"samples": samples[None]})
        assert found.sum(-1) == pytest.approx(1, abs=1e-5)


def test_the_example_needs_neither_torch_nor_this_package(trained_run, recognizer, talk):
    export(trained_run, "a.onnx")
    soundfile.write("a.wav", talk, 16000, "FLOAT")
    example = PROJECT / "examples/run_onnx.py"
    barred = "import sys, runpy; sys.modules.update(torch=None, speech=None, onnx=None); "
    done = python("-c", f"{barred}runpy.run_path({str(example)!r})", "a.onnx", "a.wav")
    expected = recognizer.posteriorgram("a.wav")
    lines = [line.split() for line in done.stdout.splitlines()]
    assert len(lines) > 5 and len(example.read_text().splitlines()) < 20, done.stderr
    for time, phone in lines:
        assert expected.phones[expected.probabilities[round(100 * float(time))].argmax()] == phone


@pytest.mark.slow
def test_an_exported_file_aligns_as_its_checkpoint_does_without_torch(
    speech, trained_run, recognizer, test_split
):
    export(trained_run, "a.onnx")
    audio, words = test_split[0].audio, layouts.write_dictionary("words.dict", test_split)
    command = ["align", "a.onnx", str(audio), "--dictionary", str(words), "--format", "json"]
    barred = "import sys; sys.modules['torch'] = None; from speech.cli import main; "
    done = python("-c", f"{barred}sys.exit(main({[*command, '--report', '--out', 'out']}))")
    assert not done.returncode, done.stderr
    found = json.loads(Path("out", audio.stem + ".json").read_bytes())
    expected = recognizer.align(audio, layouts.text_of(test_split[0]), dictionary=words)
    assert [(own["phone"], own["end"]) for own in found["phones"]] == timed(expected.phones)
    assert [own["word"] for own in found["words"]] == [word.word for word in expected.words]

    without_decoder = onnx.load("a.onnx")  # as the first version of `speech export` wrote them
    about = {own.key: own.value for own in without_decoder.metadata_props if own.key != "decoding"}
    onnx.helper.set_model_props(without_decoder, about)
    onnx.save(without_decoder, "old.onnx")
    old, own = Recognizer.load("old.onnx").posteriorgram(audio), recognizer.posteriorgram(audio)
    np.testing.assert_allclose(old.probabilities, own.probabilities, atol=1e-4)
    assert old.phones == own.phones and old.times == pytest.approx(own.times)
    assert "Export it again" in speech("transcribe", "old.onnx", audio, fails=True).err
    Path("cut.onnx").write_bytes(Path("a.onnx").read_bytes()[:5000])
    for name, message in (("cut.onnx", "not a whole file"), ("gone.onnx", "Check the path")):
        assert message in speech("transcribe", name, audio, fails=True).err


def train_own(speech, base_arguments, name, change=""):
    Path(f"{name}.py").write_text(OWN_NETWORK.format(change, name))
    Path("conf/model").mkdir(parents=True)
    Path(f"conf/model/{name}.yaml").write_text(f"name: {name}")
    speech("train", *base_arguments, f"model={name}", f"plugins=[{name}.py]", "hydra.run.dir=run")
    return "export", "run", "--plugin", f"{name}.py", "--out", "a.onnx"


@pytest.mark.slow
def test_a_users_network_is_exported_by_torch(speech, base_arguments, talk):
    speech(*train_own(speech, base_arguments, "exportable"))
    assert_agrees("a.onnx", Recognizer.load("run", "cpu"), talk)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("branching", "* (1 if features.sum() > 0 else 2)", "torch cannot export its network"),
        ("two_faced", "* (1 + torch.onnx.is_in_onnx_export())", "differ from the model's"),
    ],
)
def test_a_file_that_would_be_wrong_is_not_written(speech, base_arguments, name, change, message):
    Path("a.onnx").write_text("earlier")
    error = speech(*train_own(speech, base_arguments, name, change), fails=True).err
    assert message in error and "run: " in error and Path("a.onnx").read_text() == "earlier"


@pytest.mark.slow
def test_what_cannot_be_exported_is_refused(
    speech, tiny, tiny_encoder, trained_run, corpus_copy, monkeypatch
):
    for folder, options, message in [
        ("a", ["loss=attention", "decoder=greedy"], "attention head cannot"),
        ("b", ["features=wav2vec2", f"features.encoder={tiny_encoder}"], "pretrained encoder"),
    ]:
        speech("train", *tiny, *options, "trainer.max_steps=1", f"hydra.run.dir={folder}")
        assert message in speech("export", folder, "--out", "a.onnx", fails=True).err
    shutil.copy(trained_run / "checkpoints/best.pt", "own.onnx")
    inside = next(corpus_copy.rglob("SA1.WAV")).with_suffix(".onnx")
    for out, message in [
        ("a.pt", "ends in .onnx"),
        ("own.onnx", "is the checkpoint"),
        (inside, "inside the corpus"),
    ]:
        with pytest.raises(SpeechError, match=message):
            export("own.onnx", out)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert '".[onnx]"' in speech("export", trained_run, "--out", "a.onnx", fails=True).err
    assert not Path("a.onnx").exists()
