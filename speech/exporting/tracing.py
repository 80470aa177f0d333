"""The way from samples to a network's input, in ONNX. It mirrors speech/features/filterbank.py.

From a network's outputs to log probabilities and a posteriorgram's columns, in ONNX.
"""

import math

import numpy as np
import onnx

from speech.audio.levels import EVENT_SAMPLES, OFFSET_SAMPLES, RESPONSE_SAMPLES, impulse_response
from speech.decoding.posteriors import SPIKE_DECAY, SPIKE_REACH, CTCScores
from speech.errors import CheckpointError
from speech.exporting.graph import END, Value
from speech.features.cmvn import CMVN
from speech.features.extractor import SPEECH_RANGE_DB
from speech.features.filterbank import Filterbank, build_dct_matrix
from speech.heads.head import Head
from speech.heads.joint import JointHead
from speech.text.inventory import OutputSymbols

_BLOCK = 32  # samples
_BLOCKS = RESPONSE_SAMPLES // _BLOCK


def network_input(samples: Value, extractor: Filterbank, statistics: CMVN) -> Value:
    """(samples,) -> (frames, inputs)"""
    graph, settings = samples.graph, extractor.settings
    if settings.highpass_hz:
        samples = _high_pass(samples, settings.highpass_hz)
    if settings.preemphasis:
        samples = samples - graph.Pad(samples, [1, 0])[:-1] * settings.preemphasis
    power = _mel_power(samples, extractor)
    level, weights = _speech_level(graph.ReduceMean(power, [1], keepdims=0), settings.hop)
    planes = [graph.Log(graph.Max(power / level, 10 ** (-settings.dynamic_range_db / 10)))]
    if settings.kind == "mfcc":
        planes[0] @= build_dct_matrix(settings.num_mels, extractor.bins)
    for _ in range(settings.deltas):
        planes.append(_delta(planes[-1]))
    if settings.normalize == "utterance":
        planes[0] -= weights.reshape(1, -1) @ planes[0]
    frames = (graph.Concat(*planes, axis=1) - statistics.mean) / statistics.deviation
    return stacked(frames, settings.stack, extractor.dim, "edge")


def stacked(frames: Value, size: int, dim: int, filling: str) -> Value:
    """Every `size` rows joined into one. `filling` is ONNX's mode of padding the last."""
    graph = frames.graph
    missing = graph.Mod(graph.Neg(frames.length()), size)
    padded = graph.Pad(frames, graph.Concat([0, 0], missing, [0], axis=0), mode=filling)
    return padded.reshape(-1, size * dim)


def _high_pass(samples: Value, cutoff: float) -> Value:
    """Block by block, as one long convolution would be slow."""
    graph, response = samples.graph, np.pad(impulse_response(cutoff), _BLOCK)
    output, source, block = np.ogrid[:_BLOCK, :_BLOCK, _BLOCKS:-1:-1]
    kernel = response[output - source + _BLOCK * (block + 1)]
    centred = samples - graph.ReduceMean(samples[:OFFSET_SAMPLES])
    blocks = stacked(centred.reshape(-1, 1), _BLOCK, 1, "constant").reshape(1, -1, _BLOCK)
    filtered = graph.Conv(blocks.permute(0, 2, 1), kernel, pads=[_BLOCKS, 0])
    return filtered.permute(0, 2, 1).reshape(-1)[: samples.length()]


def _mel_power(samples: Value, extractor: Filterbank) -> Value:
    """The Fourier transform is a convolution, which every runtime has."""
    size, hop = extractor.settings.fft_size, extractor.settings.hop
    waves = np.fft.rfft(np.diag(extractor.window.double().numpy()))
    kernel = waves.view(np.float64).T[:, None]
    spectrum = samples.graph.Conv(
        samples.reshape(1, 1, -1), kernel, strides=[hop], pads=[size // 2] * 2
    ).reshape(len(kernel), -1)
    return (spectrum * spectrum).permute(1, 0) @ extractor.get_mel_matrix(1.0)


def _speech_level(power: Value, hop: int) -> tuple[Value, Value]:
    graph, count = power.graph, power.length()
    decibels = graph.Log(graph.Max(power, 1e-20)) * (10 / math.log(10))
    ranked = graph.node("TopK", 2, decibels, count)[0]
    background = graph.Max(graph.Gather(ranked, count * 9 / 10), ranked[:1] - 80.0)
    active = graph.Cast(graph.Greater(ranked, background + 15.0), to=onnx.TensorProto.INT64)
    capped = graph.Min(graph.ReduceSum(active) / 3, EVENT_SAMPLES // hop)
    decibels = graph.Min(decibels, graph.Gather(ranked, capped))
    level = graph.ReduceSum(decibels * graph.Softmax(decibels * (math.log(10) / 20)))
    near = graph.Clip((decibels - level + SPEECH_RANGE_DB) / 6.0 + 0.5, 0.0, 1.0)
    return graph.Pow(10.0, level / 10.0), near / graph.ReduceSum(near)


def _delta(frames: Value) -> Value:
    padded = frames.graph.Pad(frames, [2, 0, 2, 0], mode="edge")
    return (padded[3:-1] - padded[1:-3]) * 0.1 + (padded[4:] - padded[:-4]) * 0.2


def log_probs(outputs: Value, head: Head) -> Value:
    """(frames, head.width) -> the same"""
    graph, split = outputs.graph, len(head.inventory) * head.states
    if type(head).log_probs is Head.log_probs:
        return graph.LogSoftmax(outputs)
    if type(head).log_probs is JointHead.log_probs:
        parts = (graph.Slice(outputs, [a], [b], [1]) for a, b in ((0, split), (split, END)))
        return graph.Concat(*map(graph.LogSoftmax, parts), axis=1)
    raise CheckpointError(
        f"its {head.record['name']} head cannot be exported. Use loss=frame, ctc or joint."
    )


def posteriors(log_probs: Value, head: Head) -> Value:
    """(frames, head.width) -> (frames, phones)"""
    graph, phones = log_probs.graph, len(head.inventory)
    weights = graph.Exp(graph.Slice(log_probs, [0], [phones * head.states], [1])) + 1e-30
    if isinstance(head, CTCScores):
        kernel = SPIKE_DECAY ** np.arange(SPIKE_REACH, -1, -1).reshape(1, 1, -1)
        rows = weights.permute(1, 0).reshape(phones, 1, -1)
        weights = graph.Conv(rows, kernel, pads=[SPIKE_REACH, 0]).reshape(phones, -1).permute(1, 0)
    else:
        weights = graph.ReduceSum(weights.reshape(0, phones, -1), [2], keepdims=0)
    merged = weights @ OutputSymbols(head.inventory).merges
    return merged / graph.ReduceSum(merged, [1])
