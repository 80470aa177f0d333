"""The steps between the extractor and the network: CMVN and frame stacking."""

import numpy as np
import pytest
import torch

from speech.features.cmvn import CMVN
from speech.features.extractor import stack_frames, stack_tensor_frames


def test_cmvn_gives_the_training_frames_mean_0_and_variance_1():
    utterances = [
        np.random.default_rng(frame_count).normal(3, 2, (frame_count, 2)).astype(np.float32)
        for frame_count in (5, 50)
    ]
    standardised = CMVN.measure(utterances).apply(np.concatenate(utterances))
    np.testing.assert_allclose(standardised.mean(0), [0, 0], atol=1e-5)
    np.testing.assert_allclose(standardised.std(0), [1, 1], atol=1e-5)


def test_frame_stacking_repeats_the_last_frame_to_fill_its_group():
    assert stack_frames(np.arange(3)[:, None], 2).tolist() == [[0, 1], [2, 2]]


@pytest.mark.parametrize("stack", [1, 2, 3, 8])
def test_a_tensor_is_stacked_like_an_array(stack):
    frames = torch.randn(6, 2)
    expected = stack_frames(frames.numpy(), stack)
    np.testing.assert_array_equal(stack_tensor_frames(frames, stack), expected)
