import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from speech.audio.recording import Recording
from speech.batch import tasks
from speech.inference.results import Alignment, Doubt, Segment, Word
from speech.inference.writers.page import as_page

# Keeps what the page sends to the loudspeaker.
OVERHEAR = """{
  const start = AudioBufferSourceNode.prototype.start;
  AudioBufferSourceNode.prototype.start = function (when, offset, length) {
    const {sampleRate: rate} = this.buffer;
    const part = this.buffer.getChannelData(0).slice(offset * rate, (offset + length) * rate);
    const crossings = part.filter((x, i) => i && x > 0 && part[i - 1] <= 0).length;
    window.heard = {offset, length, hertz: crossings / length, state: this.context.state};
    start.call(this, when, offset, length);
  };
}"""
DARKEST_HERTZ = """seconds => {
  const image = document.querySelectorAll("#spectrogram img")[Math.floor(seconds / 10)];
  const pen = new OffscreenCanvas(1, image.naturalHeight).getContext("2d");
  pen.drawImage(image, -Math.round(seconds % 10 * 400), 0);
  const greys = pen.getImageData(0, 0, 1, image.naturalHeight).data.filter((_, i) => i % 4 == 0);
  const darkest = Math.min(...greys);
  const row = (greys.indexOf(darkest) + greys.lastIndexOf(darkest)) / 2;
  return 8000 * (1 - row / (greys.length - 1));
}"""
MARKUP = '"><img src=x onerror=alert(1)></script>'


@pytest.fixture
def page():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=program).new_page(), []
        page.add_init_script(OVERHEAR)
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request",
            lambda r: (
                r.url.endswith("page.html") or r.url.startswith("data:") or faults.append(r.url)
            ),
        )
        yield page
        assert not faults


def test_a_word_lies_over_its_sound_and_a_click_plays_just_that(page):
    times = np.arange(12 * 16000) / 16000
    samples = 0.01 * np.sin(2 * np.pi * np.where((times > 10.5) & (times < 11), 3000, 1000) * times)
    words = [
        Word("a", 1, 2, 1, 1, MARKUP),
        Word("b", 2, 2, 0, 0, "gone"),
        Word("c", 10.5, 11, 1, 1, "Café"),
    ]
    phones, doubts = [Segment("ʃ", 10.5, 10.7, 1)], [Doubt(3, 4.5, MARKUP)]
    found = Alignment(words=words, phones=phones, duration=12, doubtful=doubts, audio="<b>.wav")
    Path("page.html").write_text(as_page(found, Recording(samples, 16000)), encoding="utf-8")
    page.goto(Path("page.html").resolve().as_uri())

    assert page.locator(".word").all_inner_texts() == [MARKUP, "Café"]
    assert page.title() == page.inner_text("h1") == "<b>.wav" and page.inner_text("s") == "gone"
    page.locator(".word").last.click()
    page.wait_for_function("window.heard")
    expected = {"offset": 10.5, "length": 0.5, "hertz": pytest.approx(3000, abs=10)}
    assert page.evaluate("heard") == {**expected, "state": "running"}
    expect(page.locator("#play")).to_have_text("Play")  # It has ended by itself.
    for seconds, hertz in [(5, 1000), (10.49, 1000), (10.51, 3000)]:
        assert page.evaluate(DARKEST_HERTZ, seconds) == pytest.approx(hertz, abs=100)

    page.fill("#zoom", "100")
    left = page.locator("#spectrogram").bounding_box()["x"]
    for selector, start, end in [(".word", 10.5, 11), (".doubt", 3, 4.5), ("img", 10, 12)]:
        box = page.locator(selector).last.bounding_box()
        assert [box["x"] - left, box["width"]] == pytest.approx(
            [100 * start, 100 * (end - start)], abs=1
        )


def test_align_writes_the_page_beside_its_result(speech, trained_run, unheard, monkeypatch):
    audio = unheard[0].audio
    speech("align", trained_run, audio, "--out", "a", "--format", "json", "--report")
    text = Path(f"a/{audio.stem}.html").read_text(encoding="utf-8")
    words = json.loads(Path(f"a/{audio.stem}.json").read_bytes())["words"]
    assert words and all(
        f"{w['text']}: {w['start']:.3f} to {w['end']:.3f} s" in text for w in words
    )

    monkeypatch.setattr(tasks, "MAX_PAGE_SECONDS", 0)
    assert "has no page" in speech("align", trained_run, audio, "--out", "b", "--report").err
    assert any(Path("b").glob("*.TextGrid")) and not any(Path("b").glob("*.html"))


def test_a_page_of_the_users_own_is_not_overwritten(speech, trained_run, unheard):
    soundfile.write("a.wav", unheard[0].read(), 16000)
    shutil.copy(unheard[0].audio.with_suffix(".TXT"), "a.txt")
    Path("a.html").write_text("mine")
    error = speech("align", trained_run, "a.wav", "--out", ".", "--report", fails=True).err
    assert "would overwrite a.html" in error and Path("a.html").read_text() == "mine"
