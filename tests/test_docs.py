"""The manual's links, and its examples that change a network or a trainer."""

import re

import pytest
import torch
from conftest import PROJECT, read_metrics

from speech.training import trainer

EXTENDING_PAGE = (PROJECT / "docs/extending.md").read_text(encoding="utf-8")
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def list_anchors(page):
    """Return the anchor that GitHub gives each heading of a Markdown file."""
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_into_the_project_has_a_target(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            assert anchor in list_anchors(target), link


def test_the_layer_that_the_manual_adds_to_cbhg_is_trained():
    source = (PROJECT / "speech/networks/cbhg.py").read_text(encoding="utf-8")
    for diff in re.findall(r"```diff\n(.*?)```", EXTENDING_PAGE, re.DOTALL):
        lines = [line[1:] for line in diff.splitlines(keepends=True)]
        assert source.count(lines[0]) == 1
        source = source.replace(lines[0], "".join(lines))
    changed_module = {}
    exec(source.replace('register_class("cbhg", CBHGNet)', ""), changed_module)

    network = changed_module["CBHGNet"](bank_size=2, lstm_layers=1)
    network(torch.randn(2, 9, 40), torch.tensor([9, 5])).square().sum().backward()
    assert network.lstm.weight_hh_l0.grad.any()


def test_the_manuals_trainer_adds_its_loss(speech, base_arguments, monkeypatch, tmp_path):
    monkeypatch.setattr(trainer, "_TRAINERS_BY_NETWORK", {})
    (code,) = re.findall(r"```python\n(# my_trainer.py.*?)```", EXTENDING_PAGE, re.DOTALL)
    plugin = tmp_path / "my_trainer.py"
    plugin.write_text(code)
    options = ["model=cbhg", "model.bank_size=2", "trainer.max_steps=1", f"plugins=[{plugin}]"]
    log = speech("train", *base_arguments, *options, "hydra.run.dir=run").err

    assert "Trainer: ConfidencePenaltyTrainer" in log
    (step,) = read_metrics("run")
    assert step["loss/confidence"] < 0
    assert step["loss"] == pytest.approx(step["loss/frame"] + 0.1 * step["loss/confidence"])
