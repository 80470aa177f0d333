"""The manual's links, and its examples that add a layer, a trainer or an output format."""

import re
import shutil
from pathlib import Path
from types import ModuleType

import pytest
import torch
from conftest import PROJECT, read_metrics

from speech.inference import writers
from speech.training import trainer

EXTENDING_PAGE = (PROJECT / "docs/extending.md").read_text(encoding="utf-8")
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def list_anchors(page):
    """Return the anchor that GitHub gives each heading of a Markdown file."""
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_code_blocks(heading, language):
    """Return the code blocks in one language that extending.md has under this heading."""
    _, _, rest = EXTENDING_PAGE.partition(f"\n## {heading}\n")
    section, _, _ = rest.partition("\n## ")
    blocks = re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
    assert blocks, f"The section {heading!r} has no {language} block."
    return blocks


def apply_diffs(path, diffs):
    """Return the text of one of the project's files, changed as the diffs say."""
    source = (PROJECT / path).read_text(encoding="utf-8")
    for diff in diffs:
        lines = diff.splitlines(keepends=True)
        before = "".join(line[1:] for line in lines if not line.startswith("+"))
        after = "".join(line[1:] for line in lines if not line.startswith("-"))
        assert source.count(before) == 1
        source = source.replace(before, after)
    return source


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_into_the_project_has_a_target(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            assert anchor in list_anchors(target), link


def test_the_readme_links_to_every_page():
    readme, *manual_pages = PAGES
    for page in manual_pages:
        assert f"](docs/{page.name})" in readme.read_text(encoding="utf-8")


def test_the_layer_that_the_manual_adds_to_cbhg_is_trained():
    diffs = list_code_blocks("Add a layer to CBHG", "diff")
    source = apply_diffs("speech/networks/cbhg.py", diffs)
    changed_module = {}
    exec(source.replace('register_class("cbhg", CBHGNet)', ""), changed_module)

    network = changed_module["CBHGNet"](bank_size=2, lstm_layers=1)
    network(torch.randn(2, 9, 40), torch.tensor([9, 5])).square().sum().backward()
    assert network.lstm.weight_hh_l0.grad.any()


def test_the_manuals_trainer_adds_its_loss(speech, base_arguments, monkeypatch, tmp_path):
    monkeypatch.setattr(trainer, "_TRAINERS_BY_NETWORK", {})
    (code,) = list_code_blocks("Add an auxiliary loss in a trainer", "python")
    plugin = tmp_path / "my_trainer.py"
    plugin.write_text(code)
    options = ["model=cbhg", "model.bank_size=2", "trainer.max_steps=1", f"plugins=[{plugin}]"]
    log = speech("train", *base_arguments, *options, "hydra.run.dir=run").err

    assert "Trainer: ConfidencePenaltyTrainer" in log
    (step,) = read_metrics("run")
    assert step["loss/confidence"] < 0
    assert step["loss"] == pytest.approx(step["loss/frame"] + 0.1 * step["loss/confidence"])


@pytest.fixture
def htk_format(monkeypatch):
    """Add the manual's output format, from its new file and its changes to the list of formats."""
    (code,) = list_code_blocks("Add an output format", "python")
    new_module = ModuleType("htk")
    exec(code, vars(new_module))
    monkeypatch.setattr(writers, "htk", new_module, raising=False)

    diffs = list_code_blocks("Add an output format", "diff")
    changed_module = {}
    exec(apply_diffs("speech/inference/writers/__init__.py", diffs), changed_module)
    monkeypatch.setitem(writers.FORMATS, "htk", changed_module["FORMATS"]["htk"])


def test_the_commands_write_the_manuals_output_format(speech, english2, corpus_root, htk_format):
    shutil.copy(min(corpus_root.rglob("*.WAV")), "a.wav")
    Path("a.txt").write_text("she had")
    (commands,) = list_code_blocks("Add an output format", "sh")
    transcribe_arguments, align_arguments = re.findall(r"^speech ([^#\n]+)", commands, re.MULTILINE)

    printed_lines = speech(*transcribe_arguments.split()).out.splitlines()
    segments = english2.transcribe("a.wav")
    for line, segment in zip(printed_lines, segments, strict=True):
        start, end, phone = line.split()
        assert int(start) / 1e7 == pytest.approx(segment.start)
        assert int(end) / 1e7 == pytest.approx(segment.end)
        assert phone == segment.phone

    speech(*align_arguments.split())
    english2.align("a.wav", "she had").save("saved.rec")
    assert Path("labels/a.rec").read_text() == Path("saved.rec").read_text() != ""
