"""report.html: its text, and its layout in a browser."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from conftest import PROJECT, read_metrics, read_results

from speech.audio import SAMPLE_RATE, FrameGrid
from speech.data.corpora.utterance import Utterance
from speech.evaluation.report import write_report
from speech.evaluation.scoring import GAP, Score
from speech.text.inventory import Inventory

FIXTURE_RUN = PROJECT / "tests/fixtures/version2/run"

# The fourth phone looks like HTML and like a broken matplotlib formula.
INVENTORY = Inventory(("sil", "often", "rare", "<i>$x^$", "ɬ"), ("sil",))

# The alignment that the page reports on, as counts of (reference phone, hypothesis phone).
PAIR_COUNTS = {
    ("often", "often"): 16,
    ("often", "rare"): 3,
    ("often", GAP): 1,
    ("rare", "rare"): 1,
    ("rare", GAP): 1,
    ("sil", "sil"): 1,
    (GAP, "ɬ"): 2,
}

# The utterance's phones last 80 ms each, except for a crowd of 10 ms phones at each end.
UTTERANCE_SECONDS = 12
PHONE_SECONDS = 0.08
PHONE_STARTS = np.concatenate(
    [np.arange(0, 0.1, 0.01), np.arange(0.16, 11.85, PHONE_SECONDS), np.arange(11.9, 11.995, 0.01)]
)
TONE_HERTZ = 2000

# JavaScript: the left and right edges of the text of each label, from the start of its tier.
MEASURE_LABEL_EDGES = """tier => [...tier.querySelectorAll("span")].map(label => {
  const text = new Range();
  text.selectNodeContents(label);
  const {left, right} = text.getBoundingClientRect();
  const tierLeft = tier.getBoundingClientRect().left;
  return [left - tierLeft, right - tierLeft];
})"""

# JavaScript: an image's red value, from 0 to 255, at fractions of its width and height.
MEASURE_BRIGHTNESS = """(image, [x, y]) => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d");
  const column = Math.floor(x * image.naturalWidth);
  const row = Math.floor(y * image.naturalHeight);
  canvas.drawImage(image, -column, -row);
  return canvas.getImageData(0, 0, 1, 1).data[0];
}"""


def write_tone_utterance(folder):
    """Return an utterance whose audio is a pure tone, and whose phones start at PHONE_STARTS."""
    sample_times = np.arange(UTTERANCE_SECONDS * SAMPLE_RATE) / SAMPLE_RATE
    tone = 0.5 * np.sin(2 * np.pi * TONE_HERTZ * sample_times)
    soundfile.write(folder / "a.wav", tone, SAMPLE_RATE)
    phones = tuple(np.resize(INVENTORY.phones, len(PHONE_STARTS)).tolist())
    phone_ends = np.append(PHONE_STARTS[1:], UTTERANCE_SECONDS)
    times = np.column_stack([PHONE_STARTS, phone_ends])
    return Utterance("a", "ann", folder / "a.wav", phones=phones, times=times)


def make_fake_model():
    """Return a model that decodes no phones. It is sure of `sil`, and from half-way of `often`."""
    posteriors = np.zeros((1200, len(INVENTORY)))
    posteriors[:600, INVENTORY.index("sil")] = 1
    posteriors[600:, INVENTORY.index("often")] = 1
    return SimpleNamespace(
        inventory=INVENTORY,
        grid=FrameGrid(160, 200),
        log_probs=lambda features: [None],
        decoder=SimpleNamespace(decode=lambda log_probs: ([], np.zeros(0))),
        head=SimpleNamespace(posteriors=lambda log_probs: posteriors),
    )


def make_score():
    pairs = [pair for pair, count in PAIR_COUNTS.items() for _ in range(count)]
    reference = [phone for phone, _ in pairs if phone != GAP]
    hypothesis = [phone for _, phone in pairs if phone != GAP]
    return Score(reference, hypothesis, pairs)


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    scored = SimpleNamespace(utterance=write_tone_utterance(folder), score=make_score())
    results = {**read_results(FIXTURE_RUN), "corpus_utterances": 1}
    empty_cache = {}
    path = folder / "page.html"
    write_report(path, results, [scored], make_fake_model(), empty_cache, read_metrics(FIXTURE_RUN))
    return path


@pytest.fixture
def report(page, report_path):
    """The report, open in a browser."""
    page.goto(report_path.as_uri())
    return page


def test_phones_are_ranked_by_their_error_rate(report):
    rows = report.locator(".phone-errors tr:has(td)").all_inner_texts()
    assert [row.split() for row in rows] == [
        ["rare", "2", "50.0%", "0"],
        ["often", "20", "20.0%", "0"],
        ["sil", "1", "0.0%", "0"],
        ["ɬ", "0", "–", "2"],
    ]
    assert report.get_by_title("15.0% substituted, 5.0% deleted").count() == 1
    assert "39 phones" not in report.inner_text("body")


def test_speakers_are_listed_worst_first(page, tmp_path):
    utterance = write_tone_utterance(tmp_path)
    # Bo has the most errors and Cy has the highest rate. Ann and Di are level.
    counts_by_speaker = {"di": (1, 9), "bo": (4, 16), "cy": (2, 2), "ann": (1, 9), "ed": (0, 5)}
    scored_utterances = []
    for speaker, (wrong_count, right_count) in counts_by_speaker.items():
        pairs = [("often", "rare")] * wrong_count + [("often", "often")] * right_count
        reference, hypothesis = map(list, zip(*pairs, strict=True))
        scored = SimpleNamespace(
            utterance=replace(utterance, speaker=speaker), score=Score(reference, hypothesis, pairs)
        )
        scored_utterances.append(scored)
    results = {**read_results(FIXTURE_RUN), "corpus_utterances": 5}
    write_report(tmp_path / "page.html", results, scored_utterances, make_fake_model(), {}, [])

    page.goto((tmp_path / "page.html").as_uri())
    rows = page.locator("table:has(th:text-is('Speaker')) tr:has(td)").all_inner_texts()
    assert [row.split() for row in rows] == [
        ["cy", "4", "50.0"],
        ["bo", "20", "20.0"],
        ["ann", "10", "10.0"],
        ["di", "10", "10.0"],
        ["ed", "5", "0.0"],
    ]


def test_a_long_utterances_labels_do_not_overlap_and_stay_at_their_times(report):
    tier = report.locator(".tier").first
    assert tier.locator("span").all_text_contents()[:5] == list(INVENTORY.phones)

    left_edges, right_edges = np.transpose(tier.evaluate(MEASURE_LABEL_EDGES))
    tier_width = tier.bounding_box()["width"]
    tolerance_pixels = 1.5
    assert len(left_edges) == len(PHONE_STARTS)
    assert (left_edges[1:] > right_edges[:-1] - tolerance_pixels).all()
    assert left_edges[0] > -tolerance_pixels
    assert right_edges[-1] < tier_width + tolerance_pixels

    label_times = UTTERANCE_SECONDS * (left_edges + right_edges) / 2 / tier_width
    phone_centres = PHONE_STARTS + PHONE_SECONDS / 2
    uncrowded = slice(30, -30)
    assert label_times[uncrowded] == pytest.approx(phone_centres[uncrowded], abs=0.01)


def test_the_spectrogram_and_the_posteriorgram_line_up_with_the_labels(report):
    tier_width = report.locator(".tier").first.bounding_box()["width"]
    spectrogram, posteriorgram = report.locator(".timeline").first.locator("img").all()
    assert spectrogram.bounding_box()["width"] == tier_width
    assert posteriorgram.bounding_box()["width"] == tier_width

    # The spectrogram has 8 kHz at the top, so it is dark at 2 kHz and light at 6 kHz.
    assert spectrogram.evaluate(MEASURE_BRIGHTNESS, (0.5, 0.75)) < 50
    assert spectrogram.evaluate(MEASURE_BRIGHTNESS, (0.5, 0.25)) > 200
    # The row of `often`, the second of five, is dark only in the second half.
    assert posteriorgram.evaluate(MEASURE_BRIGHTNESS, (0.75, 0.3)) < 50
    assert posteriorgram.evaluate(MEASURE_BRIGHTNESS, (0.25, 0.3)) > 200


def test_a_narrow_screen_stacks_the_curves_at_their_full_size(report):
    report.set_viewport_size({"width": 375, "height": 667})
    boxes = [curve.bounding_box() for curve in report.locator(".curves img").all()]
    full_width = 3.5 * 96  # Inches, times CSS pixels per inch.
    assert [box["width"] for box in boxes] == [full_width] * 3
    assert boxes[0]["y"] < boxes[1]["y"] < boxes[2]["y"]
    assert report.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.slow
def test_reports_are_self_contained_and_escape_text(speech, trained_run, tmp_path):
    corpus_root = shutil.copytree(trained_run.parent / "corpus", tmp_path / "corpus")
    speaker_folder = next(corpus_root.glob("TEST/*/FDHC0"))
    speaker_folder.rename(speaker_folder.with_name("F<i>$x"))
    arguments = [f"checkpoint={trained_run}", f"data.root={corpus_root}", "split=test_full"]
    speech("evaluate", *arguments, "hydra.run.dir=.")
    assert "f&lt;i&gt;$x" in Path("report.html").read_text(encoding="utf-8")

    # Training wrote the first report, and the evaluation above wrote the second.
    for folder in (trained_run, Path()):
        html = (folder / "report.html").read_text(encoding="utf-8")
        assert f"{read_results(folder)['per']:.2f}%" in html
        assert "generated speech" in html
        assert "Dialect" in html
        assert "<i>" not in html
        # Three learning curves, the confusion matrix, and two images for each of three utterances.
        assert re.findall(r'(?:src|href)="(.{10})', html) == ["data:image"] * 10
