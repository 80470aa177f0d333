"""Training and scoring with no command line."""

import dataclasses
import logging
import os
import signal
from pathlib import Path

import pytest
import torch
import yaml
from conftest import PROJECT, assert_same_run, read_results

from speech import Callback, SpeechError, evaluate, load_config, train
from speech.config.composing import get_default_settings
from speech.plain_data import flatten_keys


def process_state():
    """Return what a library call must leave as it found it."""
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
        self.seen = []
        self.interrupt_at = interrupt_at

    def after_step(self, output_dict):
        self.seen.append(self.global_step)
        if self.global_step == self.interrupt_at:
            os.kill(os.getpid(), signal.SIGINT)


@pytest.mark.slow
def test_the_functions_do_what_the_commands_do_twice_and_leave_no_trace(speech, tiny):
    speech("train", *tiny, "hydra.run.dir=command")
    speech("evaluate", "command", "hydra.run.dir=scored", "report=false")
    before = process_state()
    config = load_config(*tiny)
    for folder in ("first", None):
        steps = Steps()
        run = train(config, folder, callbacks=[steps])
        assert_same_run("command", run.folder)
        assert steps.seen == [1, 2, 3, 4, 5, 6]
        assert run.dev.per == read_results("command")["per"]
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
    defaults = flatten_keys(get_default_settings("train"))
    assert load_config().trainer == type(load_config().trainer)()
    for file in (PROJECT / "conf").glob("*/*.yaml"):
        prefix = "" if "_global_" in file.read_text() else f"{file.parent.name}."
        values = flatten_keys(yaml.safe_load(file.read_text()), prefix)
        repeated = {key for key, value in values.items() if defaults.get(key, ...) == value}
        # A group's file names its choice, and may turn off what augment=default turns on.
        allowed = ("kind", "name", "source", "crop_frames", "vtlp")
        if "/data: sample" in file.read_text():  # It may turn off what the sample's preset sets.
            allowed += ("prior_scale",)
        if "sample_wav2vec2\n" in file.read_text():  # It turns off what that recipe turns on.
            allowed += ("variants", "speed", "noise_probability")
        assert all(key.endswith(allowed) for key in repeated), file


def test_a_bad_folder_is_named(tiny):
    Path("file").touch()
    with pytest.raises(SpeechError, match=r"file.*Check the path"):
        train(load_config(*tiny), "file/run")
    with pytest.raises(SpeechError, match="typo: no such folder"):
        load_config(config_dir="typo")
