"""What `load_config` makes of overrides as users type them, and how it explains mistakes."""

import re
from pathlib import Path

import pytest

from speech import SpeechError, load_config


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimiser.lr=0.1", "optimiser.lr is not a setting. Did you mean optimizer.lr?"),
        ("bank_size=8", "bank_size is not a setting. Did you mean model.bank_size?"),
        ("callbacks.Counter.key=a", "write a plus before it: +callbacks.Counter.key="),
        ("data.others.more.root=a", "write a plus before it: +data.others.more.root="),
        ("optimizer=lion", "optimizer=lion does not exist. Choose from: adam, adamw,"),
        ("seed=1,2", "Ambiguous value for argument 'seed=1,2'"),
        ("loss.ctc_weight=0.5", "loss.ctc_weight is not a setting of the chosen loss."),
        ("finetune.encoder_lr=0.1", "It needs features.finetune=true."),
        ("hydra.run.dir=out", "Give the run's folder to train"),
    ],
)
def test_a_mistake_is_explained(override, message):
    with pytest.raises(SpeechError, match=re.escape(message)):
        load_config(override)


def test_a_missing_file_is_named_without_hydras_search_path():
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text("defaults: [sampel]")
    with pytest.raises(SpeechError, match="no config file experiment/sampel") as refusal:
        load_config("experiment=mine")
    assert "search path" not in str(refusal.value)


def test_paths_need_no_quotes():
    config = load_config("data.root=~/josé's (1),a=b", "plugins=[my net.py, 'b.py']")
    assert config.data.root == str(Path.home() / "josé's (1),a=b")
    assert config.plugins == ("my net.py", "b.py")
