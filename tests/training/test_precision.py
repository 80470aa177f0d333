"""The choice of precision."""

import pytest
import torch
from conftest import assert_same_run, read_last
from torch import nn

from speech import TIMITTrainer
from speech.training import gradients


@pytest.mark.parametrize("native", [True, False])
def test_a_resumed_run_keeps_its_precision(speech, tiny, monkeypatch, native):
    monkeypatch.setattr(gradients, "cpu_has_bfloat16", lambda: native)
    speech("train", *tiny, "hydra.run.dir=whole")
    speech("train", *tiny, "trainer.max_steps=3", "hydra.run.dir=run")
    monkeypatch.setattr(gradients, "cpu_has_bfloat16", lambda: not native)
    speech("train", "resume=run", "trainer.max_steps=null")
    assert read_last("run")["resume"]["precision"] == ("bfloat16" if native else "float32")
    assert_same_run("whole", "run")


class Float32Only(nn.Linear):
    def forward(self, features, lengths):
        outputs = super().forward(features)
        outputs.detach().numpy()  # NumPy has no bfloat16.
        return outputs


def test_a_network_that_fails_in_bfloat16_stays_in_float32(monkeypatch):
    monkeypatch.setattr(gradients, "cpu_has_bfloat16", lambda: True)
    trainer = TIMITTrainer(Float32Only(4, 3), [(torch.randn(2, 5, 4), torch.zeros(2, 5).long())])
    trainer.train()
    assert (trainer.precision, trainer.global_step) == ("float32", 20)
