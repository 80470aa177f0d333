"""Phone posteriors from each head's log probabilities, in NumPy and in torch."""

import numpy as np
import pytest
import torch

from speech.heads.ctc import CTCHead
from speech.heads.frame import FrameHead
from speech.heads.hybrid import HybridHead
from speech.heads.joint import JointHead
from speech.text.timit import timit_inventory

INVENTORY = timit_inventory()
HEADS = {
    "frame": FrameHead(INVENTORY, states=3, label_smoothing=0),
    "ctc": CTCHead(INVENTORY),
    "joint": JointHead(INVENTORY, states=2, label_smoothing=0, ctc_weight=0.5),
    "hybrid": HybridHead(INVENTORY, size=4, ctc_weight=0.5),
}


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.parametrize("frame_count", [1, 5, 40])
def test_tensor_posteriors_agree_with_numpy_posteriors(name, frame_count):
    head = HEADS[name]
    batch = head.log_probs(5 * torch.randn(2, frame_count, head.width))
    expected = np.stack([head.posteriors(log_probs) for log_probs in batch.numpy()])
    assert expected.shape == (2, frame_count, len(INVENTORY))
    assert expected.sum(-1) == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(head.tensor_posteriors(batch), expected, atol=1e-6)


@pytest.mark.parametrize("name", HEADS)
def test_the_silent_row_is_read_as_silence(name):
    head = HEADS[name]
    assert head.silence().shape == (head.width,)
    (posteriors,) = head.posteriors(head.silence()[None])
    assert posteriors[INVENTORY.silence] == pytest.approx(1)


def test_a_ctc_blank_continues_the_phone_before_it():
    head = HEADS["ctc"]
    spikes = torch.tensor([3, head.blank, head.blank, 7, head.blank])
    log_probs = head.log_probs(20.0 * torch.nn.functional.one_hot(spikes, head.width))
    assert head.posteriors(log_probs.numpy()).argmax(1).tolist() == [3, 3, 3, 7, 7]
