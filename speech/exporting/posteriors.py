"""From a network's outputs to log probabilities and a posteriorgram's columns, in ONNX."""

import numpy as np

from speech.decoding.posteriors import SPIKE_DECAY, SPIKE_REACH, CTCScores
from speech.errors import CheckpointError
from speech.exporting.graph import END, Value
from speech.heads.head import Head
from speech.heads.joint import JointHead
from speech.text.inventory import Symbols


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
    merged = weights @ Symbols(head.inventory).merges
    return merged / graph.ReduceSum(merged, [1])
