"""TIMITTrainer by itself, its subclasses, what callbacks add to a step, and its precision."""

import copy
import math
import re

import pytest
import torch
from conftest import PROJECT, assert_same_run, read_last, read_metrics
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from speech import (
    Callback,
    SpeechError,
    TIMITTrainer,
    get_forward_context,
    get_networks,
    get_trainer,
    load_config,
    register_trainer,
)
from speech.training import optimization
from speech.training import trainer as trainer_module


def toy_loader(**options):
    features = torch.randn(24, 12, 40)
    return DataLoader(TensorDataset(features, features[..., :3].argmax(-1)), 8, **options)


class Linear(nn.Linear):
    def forward(self, features, lengths):
        return super().forward(features)


def test_the_trainer_alone_takes_the_steps_of_a_plain_loop():
    network = Linear(40, 3)
    loader = toy_loader()
    reference = copy.deepcopy(network)
    optimizer = torch.optim.SGD(network.parameters(), 0.5)
    TIMITTrainer(
        network, loader, optimizer=optimizer, max_epochs=2, clip_norm=None, precision="float32"
    ).train()
    optimizer = torch.optim.SGD(reference.parameters(), 0.5)
    for features, labels in [*loader, *loader]:
        optimizer.zero_grad()
        functional.cross_entropy(
            reference(features, None).mT, labels, label_smoothing=0.1
        ).backward()
        optimizer.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


def test_the_trainer_alone_resumes_a_shuffled_loader():
    whole = get_networks("mgru", is_cuda=False, hidden_size=4)
    loader = toy_loader(shuffle=True)
    halves = copy.deepcopy(whole)
    TIMITTrainer(whole, loader, max_epochs=2).train()
    first = TIMITTrainer(halves, loader, max_epochs=2, max_steps=4)
    first.train()
    second = TIMITTrainer(halves, loader, max_epochs=2)
    second.load_state_dict(first.state_dict())
    second.train()
    torch.testing.assert_close(halves.state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("objective", ["frame", "ctc"])
def test_the_documented_batch_trains(objective):
    batch = {"ids": ["a", "b"], "features": torch.randn(2, 9, 40), "lengths": torch.tensor([9, 5])}
    batch |= {"labels": torch.randint(61, (2, 9)), "phones": torch.tensor([[1, 2], [3, 0]])}
    batch["phone_lengths"] = torch.tensor([2, 1])
    network = get_networks(
        "mgru", output_dim=61 + (objective == "ctc"), hidden_size=16, num_layers=1
    )
    trainer = TIMITTrainer(network, [batch], objective=objective, max_epochs=1)
    trainer.train()
    longer = TIMITTrainer(network, [batch], objective=objective, max_epochs=40, accumulate=2)
    longer.train()
    assert longer.monitors["loss"] < trainer.monitors["loss"] and trainer.monitors["frames"] == 14


def test_the_trainer_refuses_settings_that_it_would_ignore():
    for options in ({"ema_decay": 0.5}, {"settings": load_config().trainer}):
        with pytest.raises(SpeechError, match=r"does not act on .*ema_decay"):
            TIMITTrainer(Linear(40, 3), toy_loader(), **options)


def test_the_trainer_example_in_the_docs_runs(capsys):
    text = (PROJECT / "docs/python.md").read_text(encoding="utf-8")
    as_a_loss, trainer = re.findall(r"```python\n(import torch.*?)```", text, re.DOTALL)
    exec(f"import speech\n{as_a_loss}assert samples.grad.any()\n{trainer}", {})
    assert float(capsys.readouterr().out) == pytest.approx(math.log(61), abs=0.3)


def test_a_network_of_the_wrong_width_is_named():
    with pytest.raises(SpeechError, match="needs 61 outputs, and the network has 3"):
        TIMITTrainer(Linear(40, 3), toy_loader(), objective="frame").train()


def train_with_sgd(network, loader, trainer_class=TIMITTrainer, **options):
    """Take one epoch of plain SGD steps with the trainer."""
    optimizer = torch.optim.SGD(network.parameters(), 0.5)
    plain_options = {"max_epochs": 1, "clip_norm": None, "precision": "float32"}
    trainer = trainer_class(network, loader, optimizer=optimizer, **plain_options, **options)
    trainer.train()
    return trainer


def train_by_hand(network, loader, extra_loss):
    """Take the same steps with torch alone, adding `extra_loss(logits)` to the cross-entropy."""
    optimizer = torch.optim.SGD(network.parameters(), 0.5)
    for features, labels in loader:
        optimizer.zero_grad()
        logits = network(features, None)
        loss = functional.cross_entropy(logits.mT, labels, label_smoothing=0.1)
        (loss + extra_loss(logits)).backward()
        optimizer.step()


class LogitPenaltyTrainer(TIMITTrainer):
    def compute_loss(self, batch):
        loss = super().compute_loss(batch)
        context = get_forward_context()
        context.add_loss(context.outputs["logits"].square().mean(), "penalty", accumulate=0.1)
        return loss


class KeepLastOutput(Callback):
    def after_step(self, output_dict):
        self.output = output_dict


@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_subclass_adds_an_auxiliary_loss_on_the_logits(accumulate):
    network = Linear(40, 3)
    reference = copy.deepcopy(network)
    loader = toy_loader()
    last = KeepLastOutput()
    train_with_sgd(network, loader, LogitPenaltyTrainer, accumulate=accumulate, callbacks=[last])
    train_by_hand(reference, loader, lambda logits: 0.1 * logits.square().mean())
    torch.testing.assert_close(network.state_dict(), reference.state_dict())
    assert last.output["monitors"]["loss/penalty"] > 0
    assert list(last.output["outputs"]) == ["logits"]
    assert not last.output["outputs"]["logits"].requires_grad


class WeightPenalty(Callback):
    def before_step(self, feed_dict):
        self.penalty = self.trainer.network.weight.square().sum()
        get_forward_context().add_loss(self.penalty, "penalty", accumulate=0.1)


@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_loss_from_before_step_counts_once_in_that_step(accumulate):
    network = Linear(40, 3)
    reference = copy.deepcopy(network)
    loader = toy_loader()
    callback = WeightPenalty()
    trainer = train_with_sgd(network, loader, accumulate=accumulate, callbacks=[callback])
    train_by_hand(reference, loader, lambda _: 0.1 * reference.weight.square().sum())
    torch.testing.assert_close(network.state_dict(), reference.state_dict())
    assert trainer.monitors["loss/penalty"] == pytest.approx(callback.penalty.item())


def test_a_hyperparameter_from_before_step_reaches_that_step_alone():
    temperatures = []

    class SetAtSecondStep(Callback):
        def before_step(self, feed_dict):
            if self.global_step == 2:
                get_forward_context().set_hyperparameter("temperature", 5)

    network = Linear(40, 3)
    network.register_forward_pre_hook(
        lambda *_: temperatures.append(get_forward_context().get_hyperparameter("temperature"))
    )
    train_with_sgd(network, toy_loader(), accumulate=2, callbacks=[SetAtSecondStep()])
    assert temperatures == [None, None, 5, 5, None, None]


def test_train_uses_the_registered_trainer_and_a_resume_without_it_warns(speech, tiny, monkeypatch):
    registry = {}
    monkeypatch.setattr(trainer_module, "_TRAINERS_BY_NETWORK", registry)
    assert register_trainer("mgru")(LogitPenaltyTrainer) is LogitPenaltyTrainer
    assert get_trainer("mgru") is LogitPenaltyTrainer
    assert get_trainer("cbhg") is TIMITTrainer
    speech("train", *tiny, "trainer.max_steps=1", "hydra.run.dir=run")
    assert "was trained by" not in speech("train", "resume=run", "trainer.max_steps=2").err
    registry.clear()
    log = speech("train", "resume=run", "trainer.max_steps=3").err
    assert "was trained by LogitPenaltyTrainer, and continues with TIMITTrainer" in log
    assert ["loss/penalty" in line for line in read_metrics("run")] == [True, True, False]


def test_register_trainer_needs_a_name_and_a_subclass():
    with pytest.raises(SpeechError, match="takes the name of a network"):
        register_trainer(LogitPenaltyTrainer)
    with pytest.raises(SpeechError, match="must be a subclass"):
        register_trainer("mgru")(Callback)


@pytest.mark.parametrize("native", [True, False])
def test_a_resumed_run_keeps_its_precision(speech, tiny, monkeypatch, native):
    monkeypatch.setattr(optimization, "cpu_has_bfloat16", lambda: native)
    speech("train", *tiny, "hydra.run.dir=whole")
    speech("train", *tiny, "trainer.max_steps=3", "hydra.run.dir=run")
    monkeypatch.setattr(optimization, "cpu_has_bfloat16", lambda: not native)
    speech("train", "resume=run", "trainer.max_steps=null")
    assert read_last("run")["resume"]["precision"] == ("bfloat16" if native else "float32")
    assert_same_run("whole", "run")


class Float32Only(nn.Linear):
    def forward(self, features, lengths):
        outputs = super().forward(features)
        outputs.detach().numpy()  # NumPy has no bfloat16.
        return outputs


def test_a_network_that_fails_in_bfloat16_stays_in_float32(monkeypatch):
    monkeypatch.setattr(optimization, "cpu_has_bfloat16", lambda: True)
    trainer = TIMITTrainer(Float32Only(4, 3), [(torch.randn(2, 5, 4), torch.zeros(2, 5).long())])
    trainer.train()
    assert (trainer.precision, trainer.global_step) == ("float32", 20)
