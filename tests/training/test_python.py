"""Training and scoring with no command line."""

import copy
import dataclasses
import logging
import math
import os
import re
import signal
from pathlib import Path

import pytest
import torch
import yaml
from conftest import PROJECT, assert_same_run, read_results
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from speech import Callback, SpeechError, TIMITTrainer, evaluate, get_networks, load_config, train
from speech.config.composing import defaults_of
from speech.plain_data import flatten_keys


def process_state():
    loggers = logging.getLogger(), logging.getLogger("speech")
    return (
        [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers],
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        Path.cwd(),
        dict(os.environ),
        torch.get_rng_state().tolist(),
    )


class Steps(Callback):
    def __init__(self, interrupt_at=None):
        self.seen, self.interrupt_at = [], interrupt_at

    def after_step(self, output_dict):
        self.seen.append(self.global_step)
        if self.global_step == self.interrupt_at:
            os.kill(os.getpid(), signal.SIGINT)


def test_the_functions_do_what_the_commands_do_twice_and_leave_no_trace(speech, tiny):
    speech("train", *tiny, "hydra.run.dir=command")
    speech("evaluate", "command", "hydra.run.dir=scored", "report=false")
    before, config = process_state(), load_config(*tiny)
    for folder in ("first", None):
        steps = Steps()
        run = train(config, folder, callbacks=[steps])
        assert_same_run("command", run.folder)
        assert steps.seen == [1, 2, 3, 4, 5, 6] and run.dev.per == read_results("command")["per"]
        assert (
            evaluate(run.folder, split="test").by_utterance
            == read_results("scored")["by_utterance"]
        )
    assert process_state() == before


def test_an_interrupted_run_resumes_from_python(tiny):
    config = load_config(*tiny)
    with pytest.raises(KeyboardInterrupt, match="can be resumed"):
        train(config, "run", [Steps(interrupt_at=2)])
    with pytest.raises(SpeechError, match=r"seed \(1 to 2\)"):
        train(dataclasses.replace(config, resume="run", seed=2))
    assert_same_run(train(load_config("resume=run")).folder, train(config).folder)
    assert not train(dataclasses.replace(config, resume="run")).trained


def test_messages_name_settings_as_they_are_typed(tiny, corpus_copy):
    next(corpus_copy.rglob("SX13.WAV")).unlink()
    with pytest.raises(SpeechError, match=r"without them: data\.skip_damaged=true"):
        train(load_config(*tiny, f"data.root={corpus_copy}"))
    with pytest.raises(SpeechError, match="Did you mean protocol"):
        evaluate("run", protocl="kaldi")


def test_defaults_stand_once():
    defaults = flatten_keys(defaults_of("train"))
    assert load_config().trainer == type(load_config().trainer)()
    for file in (PROJECT / "conf").glob("*/*.yaml"):
        prefix = "" if "_global_" in file.read_text() else f"{file.parent.name}."
        own = flatten_keys(yaml.safe_load(file.read_text()), prefix)
        repeated = {key for key, value in own.items() if defaults.get(key, ...) == value}
        # A group's file names its choice, and may turn off what augment=default turns on.
        allowed = ("kind", "name", "source", "crop_frames", "vtlp")
        if "/data: sample" in file.read_text():  # It may turn off what the sample's preset sets.
            allowed += ("prior_scale",)
        if "sample_wav2vec2\n" in file.read_text():  # It turns off what that recipe turns on.
            allowed += ("variants", "speed", "noise_probability")
        assert all(key.endswith(allowed) for key in repeated), file


def toy_loader(**options):
    features = torch.randn(24, 12, 40)
    return DataLoader(TensorDataset(features, features[..., :3].argmax(-1)), 8, **options)


class Linear(nn.Linear):
    def forward(self, features, lengths):
        return super().forward(features)


def test_the_trainer_alone_takes_the_steps_of_a_plain_loop():
    ours, loader = Linear(40, 3), toy_loader()
    plain = copy.deepcopy(ours)
    optimizer = torch.optim.SGD(ours.parameters(), 0.5)
    TIMITTrainer(
        ours, loader, optimizer=optimizer, max_epochs=2, clip_norm=None, precision="float32"
    ).train()
    optimizer = torch.optim.SGD(plain.parameters(), 0.5)
    for features, labels in [*loader, *loader]:
        optimizer.zero_grad()
        functional.cross_entropy(plain(features, None).mT, labels, label_smoothing=0.1).backward()
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


def test_the_trainer_alone_resumes_a_shuffled_loader():
    whole, loader = get_networks("mgru", is_cuda=False, hidden_size=4), toy_loader(shuffle=True)
    halves = copy.deepcopy(whole)
    TIMITTrainer(whole, loader, max_epochs=2).train()
    first = TIMITTrainer(halves, loader, max_epochs=2, max_steps=4)
    first.train()
    second = TIMITTrainer(halves, loader, max_epochs=2)
    second.load_state_dict(first.state_dict())
    second.train()
    torch.testing.assert_close(halves.state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("objective", ["frame", "ctc"])
def test_the_documented_feed_trains(objective):
    feed = {"ids": ["a", "b"], "features": torch.randn(2, 9, 40), "lengths": torch.tensor([9, 5])}
    feed |= {"labels": torch.randint(61, (2, 9)), "phones": torch.tensor([[1, 2], [3, 0]])}
    feed["phone_lengths"] = torch.tensor([2, 1])
    network = get_networks(
        "mgru", output_dim=61 + (objective == "ctc"), hidden_size=16, num_layers=1
    )
    trainer = TIMITTrainer(network, [feed], objective=objective, max_epochs=1)
    trainer.train()
    longer = TIMITTrainer(network, [feed], objective=objective, max_epochs=40, accumulate=2)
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


def test_a_network_of_the_wrong_width_and_a_bad_folder_are_named(tiny):
    with pytest.raises(SpeechError, match="needs 61 outputs, and the network has 3"):
        TIMITTrainer(Linear(40, 3), toy_loader(), objective="frame").train()
    Path("file").touch()
    with pytest.raises(SpeechError, match=r"file.*Check the path"):
        train(load_config(*tiny), "file/run")
    with pytest.raises(SpeechError, match="typo: no such folder"):
        load_config(config_dir="typo")
