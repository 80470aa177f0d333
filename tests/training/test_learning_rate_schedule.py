"""The learning rate at each step."""

import pytest

from speech.training.optimizer import compute_learning_rate
from speech.training.settings import OptimizerSettings


def test_the_rate_warms_up_linearly_and_then_follows_a_cosine():
    settings = OptimizerSettings(lr=1.0, warmup_epochs=2, final_lr_ratio=0.1)
    steps_per_epoch = 5
    total_steps = 110
    rates = [
        compute_learning_rate(settings, step, steps_per_epoch, total_steps)
        for step in (1, 5, 10, 60, 110)
    ]
    assert rates == pytest.approx([0.1, 0.5, 1, 0.55, 0.1])
