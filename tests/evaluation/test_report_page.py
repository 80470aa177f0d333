from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from conftest import PROJECT, read_metrics, read_results

from speech.audio import FrameGrid
from speech.data.corpora.utterance import Utterance
from speech.evaluation.report import write_report
from speech.evaluation.scoring import GAP, Score
from speech.text.inventory import Inventory

RUN = PROJECT / "tests/fixtures/version2/run"
INVENTORY = Inventory(("sil", "often", "rare", "<i>$x^$", "ɬ"), ("sil",))
PAIRS = [
    *[("often", "often")] * 16, *[("often", "rare")] * 3, ("often", GAP),
    ("rare", "rare"), ("rare", GAP), ("sil", "sil"), (GAP, "ɬ"), (GAP, "ɬ"),
]  # fmt: skip
# 80 ms each, but for a crowd of 10 ms each at either end.
STARTS = np.r_[0:0.1:0.01, 0.16:11.85:0.08, 11.9:11.995:0.01]
LABELS = """tier => [...tier.querySelectorAll("span")].map(label => {
  const text = new Range(), origin = tier.getBoundingClientRect().left;
  text.selectNodeContents(label);
  const {left, right} = text.getBoundingClientRect();
  return [left - origin, right - origin];
})"""
BRIGHTNESS = """(image, [x, y]) => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d");
  pen.drawImage(image, -Math.floor(x * image.naturalWidth), -Math.floor(y * image.naturalHeight));
  return pen.getImageData(0, 0, 1, 1).data[0];
}"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Of 12 s at 2 kHz. The model decodes nothing, and is sure of `often` in the second half."""
    folder = tmp_path_factory.mktemp("report")
    soundfile.write(folder / "a.wav", 0.5 * np.sin(np.arange(12 * 16000) * np.pi / 4), 16000)
    phones = tuple(np.resize(INVENTORY.phones, len(STARTS)).tolist())
    times = np.column_stack([STARTS, np.append(STARTS[1:], 12)])
    utterance = Utterance("a", "ann", folder / "a.wav", phones=phones, times=times)
    said, heard = ([phone for phone in side if phone != GAP] for side in zip(*PAIRS, strict=True))
    model = SimpleNamespace(
        inventory=INVENTORY,
        grid=FrameGrid(160, 200),
        log_probs=lambda features: [None],
        decoder=SimpleNamespace(decode=lambda _: ([], np.zeros(0))),
        head=SimpleNamespace(posteriors=lambda _: np.eye(5)[[0, 1]].repeat(600, axis=0)),
    )
    outcomes = [SimpleNamespace(utterance=utterance, score=Score(said, heard, PAIRS))]
    results = {**read_results(RUN), "corpus_utterances": 1}
    write_report(folder / "page.html", results, outcomes, model, {}, read_metrics(RUN))
    return folder / "page.html"


@pytest.fixture
def report(page, written):
    page.goto(written.as_uri())
    return page


def test_phones_are_ranked_by_their_rate_of_errors(report):
    assert [row.split() for row in report.locator(".phones tr:has(td)").all_inner_texts()] == [
        ["rare", "2", "50.0%", "0"],
        ["often", "20", "20.0%", "0"],
        ["sil", "1", "0.0%", "0"],
        ["ɬ", "0", "–", "2"],
    ]
    assert report.get_by_title("15.0% substituted, 5.0% deleted").count() == 1
    assert "39 phones" not in report.inner_text("body")


def test_a_long_utterances_labels_stay_apart_and_over_their_sound(report):
    tier = report.locator(".tier").first
    assert tier.locator("span").all_text_contents()[:5] == list(INVENTORY.phones)
    (lefts, rights), width = np.transpose(tier.evaluate(LABELS)), tier.bounding_box()["width"]
    assert len(lefts) == len(STARTS) and (lefts[1:] > rights[:-1] - 1.5).all()
    assert lefts[0] > -1.5 and rights[-1] < width + 1.5
    assert 12 * (lefts + rights)[30:-30] / 2 / width == pytest.approx(
        STARTS[30:-30] + 0.04, abs=0.01
    )
    spectrogram, posteriors = report.locator(".timeline").first.locator("img").all()
    assert spectrogram.bounding_box()["width"] == posteriors.bounding_box()["width"] == width
    for image, dark, light in [
        (spectrogram, (0.5, 0.75), (0.5, 0.25)),
        (posteriors, (0.75, 0.3), (0.25, 0.3)),
    ]:
        assert image.evaluate(BRIGHTNESS, dark) < 50 < 200 < image.evaluate(BRIGHTNESS, light)


def test_a_narrow_screen_stacks_the_curves_at_their_full_size(report):
    report.set_viewport_size({"width": 375, "height": 667})
    boxes = [curve.bounding_box() for curve in report.locator(".curves img").all()]
    assert [box["width"] for box in boxes] == [3.5 * 96] * 3
    assert boxes[0]["y"] < boxes[1]["y"] < boxes[2]["y"]
    assert report.evaluate("document.documentElement.scrollWidth") == 375
