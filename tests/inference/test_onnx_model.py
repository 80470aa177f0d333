"""Opening an exported file. tests/exporting/test_export.py checks what real files compute."""

import json
from pathlib import Path

import onnx
import onnx.parser
import pytest

from speech import SpeechError
from speech.inference.onnx_model import OnnxModel

SMALLEST_GRAPH = """
<ir_version: 8, opset_import: ["" : 18]>
model (float[1, n] samples) => (float[1, n] probabilities) { probabilities = Identity(samples) }
"""


@pytest.fixture
def onnx_file():
    model = onnx.parser.parse_model(SMALLEST_GRAPH)
    metadata = {"phones": ["sil", "a"], "hop_seconds": 0.01, "first_frame_seconds": 0.0}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    onnx.save(model, "model.onnx")
    return Path("model.onnx")


def count_threads(model):
    """Return the thread count that ONNX Runtime was given. 0 stands for all cores."""
    return model._session.get_session_options().intra_op_num_threads


@pytest.mark.parametrize(
    ("thread_limit", "expected"), [("1", 1), ("3", 3), (" 3,2", 3), ("", 0), ("all", 0), ("-1", 0)]
)
def test_onnx_runtime_obeys_the_thread_limit(onnx_file, monkeypatch, thread_limit, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", thread_limit)
    assert count_threads(OnnxModel(onnx_file, "cpu")) == expected


def test_without_a_thread_limit_onnx_runtime_chooses(onnx_file, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert count_threads(OnnxModel(onnx_file, "cpu")) == 0


def test_a_gpu_is_refused(onnx_file):
    with pytest.raises(SpeechError, match="runs on the CPU"):
        OnnxModel(onnx_file, "cuda")
