"""`speech export`: the file agrees with its checkpoint, and a file that would not is refused."""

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
from speech.heads.frame import FrameHead

TINY_CBHG = ["model=cbhg", "model.prenet_sizes=[16,8]", "model.bank_size=4", "model.hidden_size=8"]
# Together, these have every layer, head and step of the features that a file can hold.
OVERRIDES_BY_MODEL = {
    "cbhg": [*TINY_CBHG, "features=mfcc", "features.stack=2", "features.preemphasis=0.97"],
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
# From 0.3 to 15 s. The last three end just before, just after and exactly at the end of a frame.
SAMPLE_COUNTS = (4800, 48_000, 240_000, 4959, 4961, 5120)

# A plugin whose network has a stride, and loses frames because its convolution has no padding.
CUSTOM_NETWORK = """
import torch

import speech


class CustomNetwork(torch.nn.Module):
    stride = 2

    def __init__(self, input_dim, output_dim):
        super().__init__()
        self.convolution = torch.nn.Conv1d(input_dim, output_dim, kernel_size=5, stride=2)

    def forward(self, features, lengths):
        outputs = self.convolution(features.mT).mT
        return outputs * ({factor}), (lengths - 3) // 2


@speech.model_constructor
def {name}(input_dim, output_dim):
    return CustomNetwork(input_dim, output_dim)
"""


@pytest.fixture(scope="module")
def waveform(corpus_root):
    """An utterance without the pauses at its ends, so that `posteriorgram` never cuts it."""
    utterance = read_corpus(find_timit_tree(corpus_root)).split("test")[0]
    return utterance.read()[2400:-2400]


@pytest.fixture(scope="module")
def exported_file(trained_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "model.onnx"
    export(trained_run, path)
    return path


def list_approximate_ends(segments):
    return [(segment.phone, pytest.approx(segment.end, abs=2e-4)) for segment in segments]


def assert_gives_the_posteriorgram(session, recognizer, waveform):
    json_by_key = session.get_modelmeta().custom_metadata_map
    metadata = {key: json.loads(text) for key, text in json_by_key.items()}
    for sample_count in SAMPLE_COUNTS:
        samples = np.resize(waveform, sample_count)
        expected = recognizer.posteriorgram(samples, 16000)
        (probabilities,) = session.run(["probabilities"], {"samples": samples[None]})
        np.testing.assert_allclose(probabilities, expected.probabilities[None], atol=1e-4)
        assert metadata["phones"] == expected.phones
        frames = np.arange(probabilities.shape[1])
        times = metadata["first_frame_seconds"] + metadata["hop_seconds"] * frames
        assert times == pytest.approx(expected.times)


def run_python_without(modules, code, *arguments):
    """Run `code` in a new process, in which importing one of `modules` fails."""
    block_imports = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))"
    process = python("-c", f"{block_imports}; {code}", *arguments)
    assert process.returncode == 0, process.stderr
    return process


def train_custom_network(speech, base_arguments, name, factor="1"):
    """Train `CUSTOM_NETWORK` into the folder run, and return the command that exports it."""
    Path(f"{name}.py").write_text(CUSTOM_NETWORK.format(name=name, factor=factor))
    Path("conf/model").mkdir(parents=True)
    Path(f"conf/model/{name}.yaml").write_text(f"name: {name}")
    speech("train", *base_arguments, f"model={name}", f"plugins=[{name}.py]", "hydra.run.dir=run")
    return ["export", "run", "--plugin", f"{name}.py", "--out", "a.onnx"]


@pytest.mark.slow
@pytest.mark.parametrize("name", OVERRIDES_BY_MODEL)
def test_the_file_agrees_with_its_checkpoint_at_any_length(speech, base_arguments, waveform, name):
    one_epoch = ["optimizer.lr=0.03", "trainer.max_epochs=1", "trainer.ema_decay=0"]
    speech("train", *base_arguments, *OVERRIDES_BY_MODEL[name], *one_epoch, "hydra.run.dir=run")
    assert "ONNX Runtime" in speech("export", "run", "--out", "new/a.onnx").out
    onnx.checker.check_model("new/a.onnx", full_check=True)

    session = onnxruntime.InferenceSession("new/a.onnx")
    from_checkpoint = Recognizer.load("run", "cpu")
    assert_gives_the_posteriorgram(session, from_checkpoint, waveform)

    phones = Recognizer.load("new/a.onnx", "cpu").transcribe(waveform, 16000)
    expected_phones = from_checkpoint.transcribe(waveform, 16000)
    assert list_approximate_ends(phones) == list_approximate_ends(expected_phones)

    for samples in (waveform[:1], waveform[:170], np.zeros_like(waveform)):
        (probabilities,) = session.run(None, {"samples": samples[None]})
        assert probabilities.sum(-1) == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_a_custom_network_is_traced(speech, base_arguments, waveform):
    speech(*train_custom_network(speech, base_arguments, "exportable"))
    session = onnxruntime.InferenceSession("a.onnx")
    assert_gives_the_posteriorgram(session, Recognizer.load("run", "cpu"), waveform)


@pytest.mark.slow
def test_the_file_has_no_source_paths_and_no_slow_operators(exported_file):
    assert b"filterbank.py" not in exported_file.read_bytes()
    operators = {node.op_type for node in onnx.load(exported_file).graph.node}
    assert not operators & {"DFT", "ScatterElements"}


@pytest.mark.slow
def test_the_example_needs_neither_torch_nor_this_package(exported_file, recognizer, waveform):
    soundfile.write("a.wav", waveform, 16000, "FLOAT")
    example = PROJECT / "examples/run_onnx.py"
    assert len(example.read_text().splitlines()) < 20

    run_example = f"import runpy; runpy.run_path({str(example)!r})"
    process = run_python_without(["torch", "speech", "onnx"], run_example, exported_file, "a.wav")
    lines = process.stdout.splitlines()
    assert len(lines) > 5
    expected = recognizer.posteriorgram("a.wav")
    for line in lines:
        start_seconds, phone = line.split()
        frame = round(100 * float(start_seconds))
        assert phone == expected.phones[expected.probabilities[frame].argmax()]


@pytest.mark.slow
def test_the_file_aligns_as_its_checkpoint_does_without_torch(
    exported_file, recognizer, test_split
):
    utterance = test_split[0]
    dictionary = layouts.write_dictionary("words.dict", test_split)
    command = ["align", exported_file, utterance.audio, "--dictionary", dictionary]
    options = ["--format", "json", "--report", "--out", "out"]
    run_command = "from speech.cli import main; sys.exit(main(sys.argv[1:]))"
    run_python_without(["torch"], run_command, *command, *options)

    result = json.loads(Path("out", f"{utterance.audio.stem}.json").read_bytes())
    expected = recognizer.align(utterance.audio, layouts.text_of(utterance), dictionary=dictionary)
    phone_ends = [(phone["phone"], phone["end"]) for phone in result["phones"]]
    assert phone_ends == list_approximate_ends(expected.phones)
    assert [word["word"] for word in result["words"]] == [word.word for word in expected.words]


@pytest.mark.slow
def test_a_file_without_a_decoder_gives_only_posteriorgrams(
    speech, exported_file, recognizer, test_split
):
    model = onnx.load(exported_file)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    del metadata["decoding"]  # The first release of `speech export` did not write it.
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "no_decoder.onnx")

    audio = test_split[0].audio
    posteriorgram = Recognizer.load("no_decoder.onnx").posteriorgram(audio)
    expected = recognizer.posteriorgram(audio)
    np.testing.assert_allclose(posteriorgram.probabilities, expected.probabilities, atol=1e-4)
    assert posteriorgram.phones == expected.phones
    assert posteriorgram.times == pytest.approx(expected.times)
    assert "Export it again" in speech("transcribe", "no_decoder.onnx", audio, fails=True).err


@pytest.mark.slow
def test_a_truncated_or_missing_file_is_explained(speech, exported_file, test_split):
    audio = test_split[0].audio
    Path("truncated.onnx").write_bytes(exported_file.read_bytes()[:5000])
    assert "not a whole file" in speech("transcribe", "truncated.onnx", audio, fails=True).err
    assert "Check the path" in speech("transcribe", "missing.onnx", audio, fails=True).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "factor", "message"),
    [
        ("branching", "1 if features.sum() > 0 else 2", "torch cannot export its network"),
        ("different_in_export", "1 + torch.onnx.is_in_onnx_export()", "differ from the model's"),
    ],
)
def test_a_file_that_would_be_wrong_is_not_written(speech, base_arguments, name, factor, message):
    export_command = train_custom_network(speech, base_arguments, name, factor)
    Path("a.onnx").write_text("previous content")
    error = speech(*export_command, fails=True).err
    assert message in error
    assert "run: " in error
    assert Path("a.onnx").read_text() == "previous content"


@pytest.mark.slow
def test_a_head_with_other_posteriors_is_refused(trained_run, monkeypatch):
    def make_uniform_posteriors(head, log_probs):
        return 0 * log_probs[..., : len(head.inventory)] + 1 / len(head.inventory)

    monkeypatch.setattr(FrameHead, "posteriors", make_uniform_posteriors)
    monkeypatch.setattr(FrameHead, "tensor_posteriors", make_uniform_posteriors)
    with pytest.raises(SpeechError, match="keep the usual posteriors"):
        export(trained_run, "a.onnx")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("loss=attention decoder=greedy", "attention head cannot"),
        ("features=wav2vec2 features.encoder={encoder}", "pretrained encoder"),
    ],
)
def test_a_model_that_a_file_cannot_hold_is_refused(speech, tiny, tiny_encoder, overrides, message):
    options = [override.format(encoder=tiny_encoder) for override in overrides.split()]
    speech("train", *tiny, *options, "trainer.max_steps=1", "hydra.run.dir=run")
    assert message in speech("export", "run", "--out", "a.onnx", fails=True).err
    assert not Path("a.onnx").exists()


def test_an_unsuitable_output_path_is_refused(trained_run, corpus_copy):
    shutil.copy(trained_run / "checkpoints/best.pt", "checkpoint.onnx")
    inside_corpus = next(corpus_copy.rglob("SA1.WAV")).with_suffix(".onnx")
    for out, message in [
        ("a.pt", "ends in .onnx"),
        ("checkpoint.onnx", "is the checkpoint"),
        (inside_corpus, "inside the corpus"),
    ]:
        with pytest.raises(SpeechError, match=message):
            export("checkpoint.onnx", out)


@pytest.mark.parametrize("module", ["onnx", "onnxscript", "onnxruntime"])
def test_a_missing_library_names_the_extra_to_install(speech, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert '".[onnx]"' in speech("export", "english", "--out", "a.onnx", fails=True).err
    assert not Path("a.onnx").exists()
