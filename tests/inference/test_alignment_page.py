import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from speech.audio.recording import Recording
from speech.inference import tasks
from speech.inference.alignment.doubts import UNSPOKEN
from speech.inference.results import Alignment, Assessment, Doubt, ScoredPhone, Segment, Word
from speech.inference.writers.page import as_page

# Keeps what the page sends to the loudspeaker, and counts the sounds that have not ended.
OVERHEAR = """{
  const start = AudioBufferSourceNode.prototype.start;
  Object.assign(window, {heard: [], sounding: 0});
  AudioBufferSourceNode.prototype.start = function (when, offset, length) {
    const {sampleRate: rate} = this.buffer;
    const part = this.buffer.getChannelData(0).slice(offset * rate, (offset + length) * rate);
    const crossings = part.filter((x, i) => i && x > 0 && part[i - 1] <= 0).length;
    heard.push({offset, length, hertz: crossings / length, state: this.context.state});
    sounding++;
    this.addEventListener("ended", () => sounding--);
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
WORDS = [
    Word("a", 1, 2, 1, 1, MARKUP),
    Word("b", 2, 2, 0, 0, "gone", "(gone)"),
    Word("c", 10.5, 11, 1, 1, "Café", "“Café!”"),
]
DOUBTS = [Doubt(1.95, 2.35, f"{UNSPOKEN}: gone"), Doubt(3, 4.5, MARKUP)]
ONE_SPEAKER = Alignment(
    words=WORDS, phones=[Segment("ʃ", 10.5, 10.7, 1)], duration=12, doubtful=DOUBTS, audio="<b>.wav"
)


def show(page, found):
    """Its sound is 1,000 Hz, but 3,000 Hz from 10.5 to 11 s, and none from 6 to 9 s."""
    times = np.arange(int(found.duration * 16000)) / 16000
    samples = 0.01 * np.sin(2 * np.pi * np.where((times > 10.5) & (times < 11), 3000, 1000) * times)
    samples[6 * 16000 : 9 * 16000] = 0
    Path("page.html").write_text(as_page(found, Recording(samples, 16000)), encoding="utf-8")
    page.add_init_script(OVERHEAR)
    page.goto(Path("page.html").resolve().as_uri())


def conversation(names, seconds):
    """They take turns, with a word of two phones every half second."""
    speakers = {}
    for turn, name in enumerate(names):
        starts = np.arange(turn / 2, seconds, len(names) / 2).tolist()
        words = [Word("w", start, start + 0.4, 1, 1, f"w{start}") for start in starts]
        phones = [Segment("p", s + at, s + at + 0.2, 1) for s in starts for at in (0, 0.2)]
        speakers[name] = Alignment(words=words, phones=phones, duration=seconds)
    words = sorted((w for own in speakers.values() for w in own.words), key=lambda w: w.start)
    return Alignment(words=words, phones=[], duration=seconds, speakers=speakers)


def heard(page):
    """The start and the end of the next sound."""
    page.wait_for_function("heard.length")
    sound = page.evaluate("heard.shift()")
    assert sound["state"] == "running"
    return pytest.approx((sound["offset"], sound["offset"] + sound["length"]), abs=0.02)


def wait_for_silence(page):
    page.wait_for_function("!sounding", timeout=5000)  # Less than is left to play.
    expect(page.locator("#play")).to_have_text("Play")


def test_a_word_lies_over_its_sound_and_a_click_plays_just_that(page):
    show(page, ONE_SPEAKER)
    assert page.locator(".word").all_text_contents() == [MARKUP, "Café"]
    assert page.title() == page.inner_text("h1") == "<b>.wav"
    assert page.inner_text("p.text") == f"{MARKUP} (gone) “Café!”"
    assert page.inner_text("s") == "(gone)"
    page.locator(".word").last.click()
    page.wait_for_function("heard.length")
    expected = {"offset": 10.5, "length": 0.5, "hertz": pytest.approx(3000, abs=10)}
    assert page.evaluate("heard.shift()") == {**expected, "state": "running"}
    wait_for_silence(page)
    page.click(".phone")
    assert heard(page) == (10.5, 10.7)
    for seconds, hertz in [(5, 1000), (10.49, 1000), (10.51, 3000)]:
        assert page.evaluate(DARKEST_HERTZ, seconds) == pytest.approx(hertz, abs=100)

    page.fill("#zoom", "100")
    left = page.locator("#spectrogram").bounding_box()["x"]
    spans = {".word": (10.5, 11), ".edge": (10.5, 11), ".doubt": (1.95, 2.35), "img": (10, 12)}
    for selector, (start, end) in spans.items():
        box = page.locator(selector).last.bounding_box()
        assert [box["x"] - left, box["width"]] == pytest.approx(
            [100 * start, 100 * (end - start)], abs=1
        )


def test_a_doubt_plays_its_stretch_and_a_missing_word_what_is_around_it(page):
    edges = [Doubt(0, 0.1, f"{UNSPOKEN}: so"), Doubt(11.9, 12, f"{UNSPOKEN}: bye")]
    doubts = sorted([*DOUBTS, *edges, Doubt(2.9, 3.2, "partly within the next")])
    show(page, replace(ONE_SPEAKER, doubtful=doubts))
    page.click("s")
    stretches = [(0, 1.1), (0.95, 3.35), (2.9, 3.2), (3, 4.5), (10.9, 12)]
    for doubt, stretch in zip(doubts, stretches, strict=True):
        page.get_by_title(f"{doubt.reason}: {doubt.start:.3f}").click()
        assert heard(page) == stretch
    page.locator(".reason").nth(1).click()
    assert heard(page) == stretches[1]


def test_play_resumes_and_restarts_and_escape_stops(page):
    show(page, ONE_SPEAKER)
    page.click("#play")
    assert heard(page) == (0, 12)
    for pause in (lambda: page.click("#play"), lambda: page.keyboard.press("Escape")):
        page.wait_for_function("from => +seek.value > +from + 0.1", arg=page.input_value("#seek"))
        pause()
        wait_for_silence(page)
        reached = float(page.input_value("#seek"))
        page.click("#play")
        assert reached > 0.1 and heard(page) == (reached, 12)
    page.click("#restart")
    assert heard(page) == (0, 12)
    page.fill("#seek", "11.9")
    assert heard(page) == (11.9, 12)
    wait_for_silence(page)
    page.click("#play")
    assert heard(page) == (0, 12)

    # As when the sound is still being decoded.
    page.evaluate(
        "restart.click(), document.dispatchEvent(new KeyboardEvent('keydown', {key: 'Escape'}))"
    )
    wait_for_silence(page)
    page.click("#spectrogram", position={"x": 210, "y": 50})
    page.click("#play")
    assert heard(page) == (0.5, 12)


@pytest.mark.parametrize("count", [4, 12])
def test_speakers_are_named_throughout_and_leave_room_to_read(page, count):
    found = conversation([*(f"Speaker {n}" for n in range(1, count)), "<i>Bo"], 12)
    found.speakers["<i>Bo"].doubtful.append(doubt := Doubt(5, 6, "poor fit: w"))
    show(page, replace(found, doubtful=[doubt]))
    assert page.inner_text(".reason") == "5.00 s, <i>Bo, poor fit: w"
    assert page.locator("#player").bounding_box()["height"] < 0.55 * 720
    page.fill("#seek", "11")
    for name in page.locator(".speaker .name").all()[:4]:
        expect(name).to_be_in_viewport(ratio=1)
        assert name.bounding_box()["y"] + 37 <= page.locator("#sound").bounding_box()["y"]
    expect(page.locator("#spectrogram img").last).to_be_in_viewport()
    page.locator(".word").last.click()
    assert heard(page) == (11.5, 11.9)


@pytest.mark.slow
def test_a_long_recording_has_few_tab_stops_an_overview_and_little_to_lay_out(page):
    show(page, replace(conversation([""], 100), doubtful=[Doubt(75, 80, "poor fit")]))
    stops = "all('button, input').filter(e => e.tabIndex >= 0).map(e => e.id || e.classList[0])"
    expected = ["play", "restart", "zoom", "seek", "word", "phone", "reason", "said"]
    assert page.evaluate(stops) == expected
    page.focus(".word")
    for keys, stretch in [
        ("ArrowRight ArrowRight Enter", (1, 1.4)),
        ("Tab End ArrowLeft Enter", (99.5, 99.7)),
        ("Shift+Tab Enter", (1, 1.4)),
        ("Tab Tab Tab ArrowDown Space", (0.5, 0.9)),
    ]:
        for key in keys.split():
            page.keyboard.press(key)
        assert heard(page) == stretch
    assert page.evaluate(stops) == expected

    whole, mark = (page.locator(s).bounding_box() for s in ("#overview", ".mark"))
    assert mark["x"] - whole["x"] == pytest.approx(0.75 * whole["width"], abs=1)
    is_loud = "s => document.querySelector('path').isPointInFill(new DOMPoint(6 * s + 0.5, 50))"
    assert [page.evaluate(is_loud, seconds) for seconds in (5, 7, 10)] == [True, False, True]
    page.mouse.click(mark["x"], mark["y"] + 10)
    expect(page.get_by_title("w75.0").first).to_be_in_viewport()
    page.fill("#zoom", "1000")
    expect(page.get_by_title("w75.0").first).to_be_in_viewport()
    shown = page.locator("#shown").bounding_box()
    assert shown["x"] < mark["x"] < shown["x"] + shown["width"] < shown["x"] + 20
    page.wait_for_function(
        "all('#view .part > *').filter(e => e.checkVisibility({contentVisibilityAuto: true}))"
        ".length <= 200"  # of 900
    )
    page.click("#play")
    assert heard(page).expected == pytest.approx((75, 100), abs=0.2)


def test_a_label_is_whole_or_absent(page):
    spans = {"roomy": (0, 0.5), "squeezed": (0.5, 0.65), "hopeless": (0.65, 0.68), "long": (1, 12)}
    words = [Word(text, *span, 1, 1, text) for text, span in spans.items()]
    show(page, replace(ONE_SPEAKER, words=words))
    labels = """all(".word bdi").map(label => {
      const [own, box] = [label, label.parentNode].map(e => e.getBoundingClientRect());
      const isWhole = own.left >= box.left && own.right <= Math.min(box.right, innerWidth);
      return isWhole && parseFloat(getComputedStyle(label).fontSize);
    })"""
    assert page.evaluate(labels) == [15, pytest.approx(11.5, abs=2.5), 0, 15]
    page.fill("#zoom", "1000")
    assert page.evaluate(labels)[1] == 15


def test_align_writes_the_page_beside_its_result(speech, trained_run, test_split, monkeypatch):
    audio = test_split[0].audio
    speech("align", trained_run, audio, "--out", "a", "--format", "json", "--report")
    text = Path(f"a/{audio.stem}.html").read_text(encoding="utf-8")
    words = json.loads(Path(f"a/{audio.stem}.json").read_bytes())["words"]
    assert words and all(
        f"{w['text']}: {w['start']:.3f} to {w['end']:.3f} s" in text for w in words
    )

    monkeypatch.setattr(tasks, "MAX_PAGE_SECONDS", 0)
    assert "has no page" in speech("align", trained_run, audio, "--out", "b", "--report").err
    assert any(Path("b").glob("*.TextGrid")) and not any(Path("b").glob("*.html"))


def test_a_page_of_the_users_own_is_not_overwritten(speech, trained_run, test_split):
    soundfile.write("a.wav", test_split[0].read(), 16000)
    shutil.copy(test_split[0].audio.with_suffix(".TXT"), "a.txt")
    Path("a.html").write_text("mine")
    error = speech("align", trained_run, "a.wav", "--out", ".", "--report", fails=True).err
    assert "would overwrite a.html" in error and Path("a.html").read_text() == "mine"


def test_scores_colour_the_phones_and_say_what_was_heard(page):
    phones = [
        ScoredPhone("sil", 0, 1, 1, heard="sil"),
        ScoredPhone("TH", 1, 1.5, 1, 0, expected="TH", heard="S", score=0.1),
        ScoredPhone("IY", 1.5, 2, 1, 0, expected="IY", heard="IY", score=0.9),
    ]
    show(page, Assessment(words=WORDS[:1], phones=phones, duration=12, added=[]))
    buttons = page.locator("button.phone")
    colours = buttons.evaluate_all("all => all.map(own => getComputedStyle(own).backgroundColor)")
    assert colours == ["rgba(0, 0, 0, 0)", "rgb(254, 178, 178)", "rgb(198, 246, 213)"]
    assert buttons.nth(1).get_attribute("title").startswith("TH, heard as S, score 0.10")
    expect(page.locator("body")).to_contain_text("Score 0.50")
