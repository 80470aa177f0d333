"""From a network's outputs to the columns of a posteriorgram, in ONNX."""

import numpy as np

from speech.errors import CheckpointError
from speech.exporting.graph import Value
from speech.heads.ctc import SPIKE_DECAY, SPIKE_REACH, CTCHead
from speech.heads.head import Head
from speech.heads.joint import JointHead
from speech.text.inventory import Symbols


def posteriors(outputs: Value, head: Head) -> Value:
    """(frames, head.width) -> (frames, phones)"""
    graph, phones = outputs.graph, len(head.inventory)
    if isinstance(head, CTCHead):
        spikes = graph.Slice(graph.Softmax(outputs), [0], [phones], [1]) + 1e-30
        kernel = SPIKE_DECAY ** np.arange(SPIKE_REACH, -1, -1).reshape(1, 1, -1)
        rows = spikes.permute(1, 0).reshape(phones, 1, -1)
        weights = graph.Conv(rows, kernel, pads=[SPIKE_REACH, 0]).reshape(phones, -1).permute(1, 0)
    elif type(head).log_probs in (Head.log_probs, JointHead.log_probs):
        states = graph.Softmax(graph.Slice(outputs, [0], [phones * head.states], [1]))
        weights = graph.ReduceSum(states.reshape(0, phones, -1), [2], keepdims=0)
    else:
        raise CheckpointError(
            f"its {head.record['name']} head cannot be exported. Use loss=frame, ctc or joint."
        )
    merged = weights @ Symbols(head.inventory).merges
    return merged / graph.ReduceSum(merged, [1])
