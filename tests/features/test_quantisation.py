"""A frozen encoder in int8 gives nearly the features of the transformers library in float32."""

import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import make_encoder
from torch.nn import functional

from speech.features import quantisation
from speech.features.build import build_extractor
from speech.features.quantisation import Int8Linear, supports_int8
from speech.features.settings import FeatureSettings

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not supports_int8(CPU), reason="needs an x86 processor")


def make_noise(sample_count):
    return np.random.default_rng(0).standard_normal(sample_count, np.float32)


def make_extractor(encoder, precision):
    settings = FeatureSettings(
        "wav2vec2", "global", encoder=str(encoder), layers=(2,), precision=precision
    )
    return build_extractor(settings, CPU)


def measure_errors(actual, expected):
    """Return each row's error, relative to the size of the expected row."""
    return (actual - expected).norm(dim=-1) / expected.norm(dim=-1)


@pytest.mark.parametrize("weight_bits", [7, 8])
def test_quiet_rows_are_multiplied_as_precisely_as_loud_ones(weight_bits):
    torch.manual_seed(0)
    weight = torch.randn(48, 96)
    x = torch.randn(5, 96) * torch.tensor([1e-6, 1e-3, 1, 1e3, 1e6])[:, None]
    product = Int8Linear(weight, None, weight_bits)(x)
    assert measure_errors(product, x.double() @ weight.double().T).max() < 0.03


@pytest.mark.parametrize("weight_bits", [7, 8])
def test_the_largest_operands_do_not_overflow_and_a_constant_row_is_exact(weight_bits):
    weight = torch.tensor([[1.0], [-1.0]]).expand(2, 64)
    x = torch.tensor([[0.0] + 63 * [1.0], 64 * [2.0], 64 * [0.0]])
    product = Int8Linear(weight, torch.tensor([0.5, 0.0]), weight_bits)(x)
    torch.testing.assert_close(product, torch.tensor([[63.5, -63], [128.5, -128], [0.5, 0]]))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Wav2Vec2", {}),
        ("Wav2Vec2", {"conv_bias": True}),
        ("Wav2Vec2", {"feat_extract_norm": "layer", "do_stable_layer_norm": True}),
        ("Hubert", {}),
        ("WavLM", {}),
    ],
)
@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_each_kind_of_encoder_keeps_its_features(kind, options, has_bfloat16, monkeypatch):
    monkeypatch.setattr(quantisation, "cpu_has_bfloat16", lambda: has_bfloat16)
    encoder = make_encoder("encoder", 0, kind, layers=2, **options)
    exact = make_extractor(encoder, "float32")
    quantised = make_extractor(encoder, "int8")
    assert quantised.state_dict() == exact.state_dict()

    # The lengths give one frame, whole blocks of frames, one frame more, and many blocks.
    for sample_count in (100, 10_320, 10_640, 100_000):
        samples = make_noise(sample_count)
        errors = measure_errors(quantised(samples), exact(samples))
        assert len(errors) == exact.frame_count(sample_count)
        assert errors.mean() < 0.1
    assert errors.mean() > 0


def test_attention_in_bfloat16_is_close_to_attention_in_float64():
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 1, 4, 50, 16)
    expected = functional.scaled_dot_product_attention(query.double(), key.double(), value.double())
    result, _ = quantisation.attend_in_bfloat16(None, query, key, value)
    assert measure_errors(result, expected.transpose(1, 2)).max() < 0.03


def test_a_waveform_that_needs_a_gradient_gets_the_float32_result(tiny_encoder, monkeypatch):
    monkeypatch.setattr(quantisation, "cpu_has_bfloat16", lambda: True)
    results = []
    for precision in ("float32", "int8"):
        waveform = torch.from_numpy(make_noise(50_000)).requires_grad_()
        features = make_extractor(tiny_encoder, precision)(waveform)
        features[:, 0].sum().backward()
        results.append((features.detach(), waveform.grad))
    (exact_features, exact_gradient), (features, gradient) = results
    torch.testing.assert_close(features, exact_features, atol=1e-3, rtol=0)
    assert measure_errors(gradient, exact_gradient) < 1e-2


def test_another_processor_computes_in_float32(tiny_encoder, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert not quantisation.supports_int8(CPU)
    samples = make_noise(4000)
    features = make_extractor(tiny_encoder, "int8")(samples)
    assert torch.equal(features, make_extractor(tiny_encoder, "float32")(samples))


def test_threads_that_share_an_encoder_each_get_their_own_features(tiny_encoder):
    extractor = make_extractor(tiny_encoder, "int8")
    utterances = [make_noise(4000 + 1000 * index) for index in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(extractor, utterances))
    for samples, features in zip(utterances, results, strict=True):
        assert torch.equal(features, extractor(samples))
