"""The hooks of the training loop, the wrappers that schedule them, and built-in callbacks."""

import pytest

from speech import Callback, EnableCallbackIf, PeriodicCallback, PeriodicTrigger, ProxyCallback
from speech.training.callbacks.evaluation import EarlyStopping, HalveOnPlateau
from speech.training.callbacks.monitoring import EpochLog
from speech.training.trainer import Trainer

HOOKS = "before_train before_epoch before_step after_step trigger_step after_epoch trigger_epoch"
HOOKS = [*HOOKS.split(), "after_train", "trigger"]


class ThreeBatches:
    def __len__(self):
        return 3

    def epoch(self, epoch, start=0):
        return [{"frames": frames} for frames in (10, 10, 80)[start:]]


class Loop(Trainer):
    """The training loop with no network."""

    lr_scale = 1.0

    def _seed_step(self):
        pass

    def run_step(self, feed_dict):
        loss = 1.0 if feed_dict["frames"] == 10 else 2.0
        return {"monitors": {"lr": 2e-6}, "loss": loss, "skipped": False, **feed_dict}


class Recorder(Callback):
    """Lists each hook that is called, with the step at which it is called."""

    def __init__(self):
        self.calls = []
        for hook in HOOKS:
            setattr(self, hook, lambda *_, hook=hook: self.calls.append((hook, self.global_step)))

    def steps(self, hook):
        return [step for name, step in self.calls if name == hook]


def record(wrap, epochs=4, **options):
    """Run the loop with a Recorder that `wrap` has wrapped, and return the Recorder."""
    recorder = Recorder()
    Loop(ThreeBatches(), epochs, callbacks=[wrap(recorder)], **options).train()
    return recorder


def test_hooks_run_in_order_through_a_proxy():
    steps = [(hook, step) for step in (1, 2, 3) for hook in HOOKS[2:5]]
    ending = [("after_epoch", 3), ("trigger_epoch", 3), ("after_train", 3)]
    assert record(ProxyCallback, 1).calls == [
        ("before_train", 0),
        ("before_epoch", 0),
        *steps,
        *ending,
    ]


def test_an_epoch_cut_short_is_closed_but_not_triggered():
    recorder = record(ProxyCallback, max_steps=4)
    assert (recorder.steps("after_epoch"), recorder.steps("trigger_epoch")) == ([3, 4], [3])


@pytest.mark.parametrize(
    ("periods", "fired"),
    [
        ({"every_k_epochs": 2}, [6, 12]),
        ({"every_k_steps": 5}, [5, 10]),
        ({"every_k_epochs": 1, "every_k_steps": 2}, [2, 3, 4, 6, 8, 9, 10, 12]),
    ],
)
def test_periodic_trigger(periods, fired):
    recorder = record(lambda callback: PeriodicTrigger(callback, **periods))
    assert recorder.steps("trigger") == fired
    assert recorder.steps("after_step") == list(range(1, 13))


def test_periodic_callback():
    by_steps = record(lambda callback: PeriodicCallback(callback, every_k_steps=5))
    assert by_steps.steps("before_step") == by_steps.steps("after_step") == [5, 10]
    by_epochs = record(lambda callback: PeriodicCallback(callback, every_k_epochs=3))
    assert (by_epochs.steps("before_epoch"), by_epochs.steps("after_epoch")) == ([6], [9])
    assert by_epochs.steps("after_step") == [7, 8, 9]


@pytest.mark.parametrize("wrapper", [PeriodicTrigger, PeriodicCallback])
@pytest.mark.parametrize("periods", [{}, {"every_k_steps": 0}, {"every_k_epochs": -1}])
def test_a_missing_or_small_period_is_refused(wrapper, periods):
    with pytest.raises(ValueError, match="every_k"):
        wrapper(Callback(), **periods)


def test_hooks_stay_paired_when_the_predicate_changes():
    recorder = record(lambda c: EnableCallbackIf(c, lambda inner: len(inner.calls) < 3))
    expected = ["before_train", "before_epoch", "before_step", "after_step", "after_epoch"]
    assert [hook for hook, _ in recorder.calls] == [*expected, "after_train"]


def test_a_disabled_callback_is_not_triggered():
    def wrap(callback):
        return PeriodicTrigger(
            EnableCallbackIf(callback, lambda c: c.epoch_num == 2), every_k_steps=1
        )

    assert record(wrap).steps("trigger") == [4, 5, 6]


class Scores(Callback):
    """Reports one of these dev PERs after each epoch."""

    def __init__(self, *scores):
        self.scores = scores

    def trigger(self):
        self.trainer.monitors["dev/per"] = self.scores[self.epoch_num - 1]


def test_early_stopping_and_halving_follow_the_dev_score():
    callbacks = [Scores(50, 51, 40, 40, 41, 30), HalveOnPlateau(1), EarlyStopping(2)]
    trainer = Loop(ThreeBatches(), 6, callbacks=callbacks)
    trainer.train()
    assert (trainer.epoch_num, trainer.lr_scale) == (5, 1 / 8)


def test_state_is_keyed_by_name():
    stopping, halving = EarlyStopping(1), HalveOnPlateau(1)
    stopping.best_per = 1
    halving.best_per = 2
    state = Loop(ThreeBatches(), 1, callbacks=[ProxyCallback(stopping), halving]).state_dict()
    swapped = [HalveOnPlateau(1), EarlyStopping(1)]
    Loop(ThreeBatches(), 1, callbacks=swapped).load_state_dict(state)
    assert [callback.best_per for callback in swapped] == [2, 1]
    with pytest.raises(ValueError, match="named EarlyStopping"):
        Loop(ThreeBatches(), 1, callbacks=[stopping, EarlyStopping(1)]).state_dict()


def test_the_log_weights_by_frames_and_shows_small_rates(caplog):
    with caplog.at_level("INFO"):
        Loop(ThreeBatches(), 1, callbacks=[EpochLog()]).train()
    assert caplog.messages == ["epoch 1  step 3  loss 1.800  lr 2.00e-06"]
