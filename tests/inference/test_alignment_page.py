"""The web page of `--report`: what it shows and plays in Chromium, and when it is written."""

import json
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import layouts
import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from speech.audio.recording import Recording
from speech.inference.batch import process
from speech.inference.records import NOT_SPOKEN
from speech.inference.results import (
    Alignment,
    Assessment,
    Doubt,
    Ignored,
    ScoredPhone,
    Segment,
    Word,
)
from speech.inference.writers.page import render_alignment_page

# ---- Scripts that run in the page ----

# Lists each sound that the page starts in `playedSounds`, and counts those that have not ended.
RECORD_SOUNDS = """{
  window.playedSounds = [];
  window.activeSoundCount = 0;
  const originalStart = AudioBufferSourceNode.prototype.start;
  AudioBufferSourceNode.prototype.start = function (when, offset, length) {
    const rate = this.buffer.sampleRate;
    const samples = this.buffer.getChannelData(0).slice(offset * rate, (offset + length) * rate);
    const cycleCount = samples.filter((sample, i) => sample > 0 && samples[i - 1] <= 0).length;
    playedSounds.push({offset, length, hertz: cycleCount / length, state: this.context.state});
    activeSoundCount++;
    this.addEventListener("ended", () => activeSoundCount--);
    originalStart.call(this, when, offset, length);
  };
}"""
# Each image of the spectrogram has 10 s, with 400 columns for each second.
FIND_DARKEST_HERTZ = """seconds => {
  const image = findAll("#spectrogram img")[Math.floor(seconds / 10)];
  const canvas = new OffscreenCanvas(1, image.naturalHeight).getContext("2d");
  canvas.drawImage(image, -Math.round(seconds % 10 * 400), 0);
  const rgba = canvas.getImageData(0, 0, 1, image.naturalHeight).data;
  const greys = rgba.filter((_, i) => i % 4 == 0);
  const darkest = Math.min(...greys);
  const row = (greys.indexOf(darkest) + greys.lastIndexOf(darkest)) / 2;
  return 8000 * (1 - row / (greys.length - 1));
}"""
LIST_TAB_STOPS = """findAll("button, input, [role=button]")
  .filter(element => element.tabIndex >= 0)
  .map(element => element.id || element.classList[0])"""
# The overview of a recording of 100 s has 6 bars for each second.
IS_LOUD_IN_OVERVIEW = """seconds =>
  document.querySelector("path").isPointInFill(new DOMPoint(6 * seconds + 0.5, 50))"""
COUNT_LAID_OUT_ITEMS = """findAll("#timeline .group > *")
  .filter(item => item.checkVisibility({contentVisibilityAuto: true})).length"""
# The font size of each word's label, or false if the label is cut off.
LIST_LABEL_SIZES = """findAll(".word bdi").map(label => {
  const box = label.getBoundingClientRect();
  const buttonBox = label.parentNode.getBoundingClientRect();
  const isWhole = box.left >= buttonBox.left && box.right <= Math.min(buttonBox.right, innerWidth);
  return isWhole && parseFloat(getComputedStyle(label).fontSize);
})"""
# Whether all of an element is in the window, with nothing in front of its corners.
IS_UNCOVERED = """element => {
  const {left, right, top, bottom} = element.getBoundingClientRect();
  return [left + 1, right - 2].every(x => [top + 1, bottom - 2].every(
    y => element.contains(document.elementFromPoint(x, y))));
}"""
COUNT_HIDDEN_TIMELINE_PIXELS = "timeline.scrollWidth - timeline.clientWidth"

DESKTOP = {"width": 1280, "height": 720}
PHONE = {"width": 375, "height": 667}
GREEN = "rgb(198, 246, 213)"
RED = "rgb(254, 178, 178)"
GREY = "rgb(118, 118, 118)"
PURPLE = "rgb(107, 33, 168)"
in_both_windows = pytest.mark.parametrize("window", [DESKTOP, PHONE], ids=["desktop", "phone"])

# ---- The alignments to show ----

MARKUP = '"><img src=x onerror=alert(1)></script>'
WORDS = [
    Word("a", 1, 2, 1, 1, MARKUP),
    Word("b", 2, 2, 0, 0, "gone", "(gone)"),
    Word("c", 10.5, 11, 1, 1, "Café", "“Café!”"),
]
DOUBTS = [Doubt(1.95, 2.35, f"{NOT_SPOKEN}: gone"), Doubt(3, 4.5, MARKUP)]
ONE_SPEAKER = Alignment(
    words=WORDS, phones=[Segment("ʃ", 10.5, 10.7, 1)], duration=12, doubtful=DOUBTS, audio="<b>.wav"
)


def make_conversation(names, seconds):
    """Return speakers who take turns, with a word of two phones every half second."""
    speakers = {}
    all_words = []
    for turn, name in enumerate(names):
        words = []
        phones = []
        for start in np.arange(turn / 2, seconds, len(names) / 2).tolist():
            words.append(Word("w", start, start + 0.4, 1, 1, f"w{start}"))
            phones.append(Segment("p", start, start + 0.2, 1))
            phones.append(Segment("p", start + 0.2, start + 0.4, 1))
        speakers[name] = Alignment(words=words, phones=phones, duration=seconds)
        all_words += words
    all_words.sort(key=lambda word: word.start)
    return Alignment(words=all_words, phones=[], duration=seconds, speakers=speakers)


def open_page(page, alignment, warnings=()):
    """Show an alignment over a tone of 1 kHz. It is 3 kHz at 10.5 to 11 s, and off at 6 to 9 s."""
    times = np.arange(int(alignment.duration * 16000)) / 16000
    hertz = np.where((times > 10.5) & (times < 11), 3000, 1000)
    samples = 0.01 * np.sin(2 * np.pi * hertz * times)
    samples[6 * 16000 : 9 * 16000] = 0
    path = Path("page.html").resolve()
    html = render_alignment_page(alignment, Recording(samples, 16000), warnings)
    path.write_text(html, encoding="utf-8")
    page.add_init_script(RECORD_SOUNDS)
    page.goto(path.as_uri())


def take_next_sound(page):
    page.wait_for_function("playedSounds.length")
    return page.evaluate("playedSounds.shift()")


def assert_plays(page, start, end, tolerance=0.02):
    """Check the span of the next sound that the page starts."""
    sound = take_next_sound(page)
    assert sound["state"] == "running"
    span = (sound["offset"], sound["offset"] + sound["length"])
    assert span == pytest.approx((start, end), abs=tolerance)


def wait_for_silence(page):
    page.wait_for_function("!activeSoundCount", timeout=5000)  # less than is left to play
    expect(page.locator("#play")).to_have_text("Play")


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def get_focused_start(page):
    return float(page.locator(":focus").get_attribute("data-start"))


# ---- What the page shows ----


def test_the_words_are_shown_as_text_and_not_as_markup(page):
    open_page(page, ONE_SPEAKER)
    assert page.locator(".word").all_text_contents() == [MARKUP, "Café"]
    assert page.title() == page.inner_text("h1") == "<b>.wav"
    assert page.inner_text("p.text") == f"{MARKUP} (gone) “Café!”"
    assert page.inner_text("s") == "(gone)"


def test_warnings_guesses_and_ignored_text_are_not_markup(page):
    alignment = replace(ONE_SPEAKER, ignored=[Ignored(MARKUP, "note", 2)], guessed={"c": MARKUP})
    open_page(page, alignment, warnings=[MARKUP])
    assert page.inner_text(".warning") == f"Warning: <b>.wav: {MARKUP}"
    assert page.inner_text("p.text") == f"{MARKUP} (gone) {MARKUP} “Café!”"
    assert MARKUP in page.locator(".word").last.get_attribute("title")
    assert page.locator("img:not([alt=Spectrogram]), b").count() == 0


def test_guessed_words_are_marked_and_explained(page):
    open_page(page, ONE_SPEAKER)
    assert not page.inner_text("#legend")

    open_page(page, replace(ONE_SPEAKER, guessed={"b": "G AO1 N", "c": "K AE0 F EY1"}))
    for selector in (".word", ".transcript-word"):
        known_word, guessed_word = page.locator(selector).all()
        expect(known_word).not_to_have_css("color", PURPLE)
        expect(guessed_word).to_have_css("color", PURPLE)
        expect(guessed_word).to_have_css("border-bottom-style", "dashed")
        assert guessed_word.get_attribute("title").startswith("Café, guessed as K AE0 F EY1:")
    expect(page.locator("s")).to_have_css("color", PURPLE)
    assert "guessed" in page.inner_text("#legend")


# Each is a transcript, and its ignored text. The fields are the words that are spoken.
@pytest.mark.parametrize(
    ("transcript", "ignored_texts"),
    [
        ("{0} < b and c > {1}, {rest}", ["< b and c >"]),
        ("{0} < {1} > {rest}", ["<", ">"]),
        ("[door slams] {0} (laughs), {1} {rest}", ["[door slams]", "(laughs),"]),
        ("{0} {1} {{noise}} {rest} *sighs*", ["{noise}", "*sighs*"]),
        ("0 46797 HOST: {0} {1}\nGUEST 2: {rest}", ["0 46797", "HOST:", "GUEST 2:"]),
        ("<i> {0} </i> {1} <script> {rest}", ["<i>", "</i>", "<script>"]),
        ("- {0} ... {1} [cough] - - {rest} !", ["-", "...", "[cough]", "-", "-", "!"]),
        ("{0} [cough] {1} [cough] {rest}", ["[cough]", "[cough]"]),
        ("{0}/{1} {rest}", []),
    ],
)
def test_the_transcript_reads_as_it_was_written(
    page, recognizer, test_split, transcript, ignored_texts
):
    lexicon = recognizer.lexicon(layouts.write_dictionary("words.dict", test_split))
    first, second, *others = layouts.text_of(test_split[0]).split()
    transcript = transcript.format(first, second, rest=" ".join(others))
    open_page(page, recognizer.align(test_split[0].audio, transcript, dictionary=lexicon))
    assert page.inner_text("p.text") == transcript.replace("\n", " ")
    assert page.locator("h2 + p .ignored").all_inner_texts() == ignored_texts
    for ignored in page.locator(".ignored").all():
        expect(ignored).to_have_css("color", GREY)


def test_ignored_text_stays_with_its_speaker(page):
    alignment = make_conversation(["Ann", "Bo"], seconds=2)
    alignment.speakers["Bo"].ignored.append(Ignored("[cough]", "note", 1))
    laughter = [Ignored("[laughs]", "note")]
    alignment.speakers["Cy"] = Alignment(words=[], phones=[], duration=2, ignored=laughter)
    open_page(page, alignment)
    transcripts = page.locator("h2 + p").all_inner_texts()
    assert transcripts == ["w0.0 w1.0", "w0.5 [cough] w1.5", "[laughs]"]


def test_a_right_to_left_transcript_begins_at_the_right(page):
    words = [Word("", 1, 2, 1, 1, "שלום"), Word("", 2, 3, 1, 1, "עולם")]
    open_page(page, replace(ONE_SPEAKER, words=words))
    first_word, second_word = page.locator(".transcript-word").all()
    assert first_word.bounding_box()["x"] > second_word.bounding_box()["x"]


@in_both_windows
@pytest.mark.parametrize("names", [[""], ["Ann", "Bo"]])
@pytest.mark.parametrize("seconds", [1.3, 4.9])
def test_a_short_sentence_fills_the_window(page, window, names, seconds):
    page.set_viewport_size(window)
    open_page(page, make_conversation(names, seconds))
    assert page.evaluate(COUNT_HIDDEN_TIMELINE_PIXELS) == 0
    box = page.locator("#spectrogram").bounding_box()
    assert 0.94 * window["width"] < box["x"] + box["width"] < window["width"]
    expect(page.locator("#player")).to_be_in_viewport(ratio=1)


def test_the_zoom_follows_the_window_until_the_user_sets_it(page):
    def resize(window):
        page.set_viewport_size(window)
        page.evaluate("new Promise(requestAnimationFrame)")  # A resize event comes before a frame.
        return page.locator("#spectrogram").bounding_box()["width"]

    open_page(page, make_conversation([""], seconds=7))
    assert page.evaluate(COUNT_HIDDEN_TIMELINE_PIXELS) == 0
    assert resize(PHONE) == 7 * 420  # All of it would be too small to read.
    page.fill("#zoom", "300")
    assert resize(DESKTOP) == 7 * 300


def test_a_word_lies_over_its_sound(page):
    open_page(page, ONE_SPEAKER)
    for seconds, hertz in [(5, 1000), (10.49, 1000), (10.51, 3000)]:
        assert page.evaluate(FIND_DARKEST_HERTZ, seconds) == pytest.approx(hertz, abs=100)

    pixels_per_second = 100
    page.fill("#zoom", str(pixels_per_second))
    left_edge = page.locator("#spectrogram").bounding_box()["x"]
    span_of_last = {
        ".word": (10.5, 11),
        ".word-boundaries": (10.5, 11),
        ".doubt": (1.95, 2.35),
        "img": (10, 12),
    }
    for selector, (start, end) in span_of_last.items():
        box = page.locator(selector).last.bounding_box()
        assert box["x"] - left_edge == pytest.approx(pixels_per_second * start, abs=1)
        assert box["width"] == pytest.approx(pixels_per_second * (end - start), abs=1)


def test_a_label_is_whole_or_absent(page):
    spans = {"roomy": (0, 0.5), "squeezed": (0.5, 0.65), "hopeless": (0.65, 0.68), "long": (1, 12)}
    words = [Word(text, start, end, 1, 1, text) for text, (start, end) in spans.items()]
    open_page(page, replace(ONE_SPEAKER, words=words))
    assert page.evaluate(LIST_LABEL_SIZES) == [15, pytest.approx(11.5, abs=2.5), 0, 15]
    page.fill("#zoom", "1000")
    assert page.evaluate(LIST_LABEL_SIZES)[1] == 15


@pytest.mark.parametrize("speaker_count", [4, 12])
def test_speakers_are_named_throughout_and_leave_room_to_read(page, speaker_count):
    names = [f"Speaker {number}" for number in range(1, speaker_count)]
    alignment = make_conversation([*names, "<i>Bo"], seconds=12)
    doubt = Doubt(5, 6.25, "poor fit: w")
    alignment.speakers["<i>Bo"].doubtful.append(doubt)
    open_page(page, replace(alignment, doubtful=[doubt]))
    assert page.inner_text(".reason") == "At 5.00 s, for 1.25 s: <i>Bo, poor fit: w"
    assert page.locator("#player").bounding_box()["height"] < 0.55 * page.viewport_size["height"]

    page.fill("#seek", "11")
    row_pixels = 37
    spectrogram_top = page.locator("#spectrogram-row").bounding_box()["y"]
    for name in page.locator(".speaker .name").all()[:4]:
        expect(name).to_be_in_viewport(ratio=1)
        assert name.bounding_box()["y"] + row_pixels <= spectrogram_top
    expect(page.locator("#spectrogram img").last).to_be_in_viewport()
    page.locator(".word").last.click()
    assert_plays(page, 11.5, 11.9)


def test_scores_colour_the_phones_and_say_what_was_heard(page):
    phones = [
        ScoredPhone("sil", 0, 1, 1, heard="sil"),
        ScoredPhone("TH", 1, 1.5, 1, 0, expected="TH", heard="S", score=0.1),
        ScoredPhone("IY", 1.5, 2, 1, 0, expected="IY", heard="IY", score=0.9),
    ]
    open_page(page, Assessment(words=WORDS[:1], phones=phones, duration=12, added=[]))
    silence, poor_phone, good_phone = page.locator("button.phone").all()
    expect(silence).to_have_css("background-color", "rgba(0, 0, 0, 0)")
    expect(poor_phone).to_have_css("background-color", RED)
    expect(good_phone).to_have_css("background-color", GREEN)
    assert poor_phone.get_attribute("title").startswith("TH, heard as S, score 0.10")
    expect(page.locator("body")).to_contain_text("Score 0.50")


@in_both_windows
def test_a_wrong_phone_and_a_wrong_word_are_shown_and_played(page, window, english2, real_data):
    audio = real_data / "timit-sample/dr4-falr0/sa1.wav"  # It has "wash" and "year".
    assessment = english2.score(audio, "She had your dark suit in greasy watt water all month")
    path = Path("page.html").resolve()
    path.write_text(render_alignment_page(assessment, Recording(audio)), encoding="utf-8")
    page.set_viewport_size(window)
    page.add_init_script(RECORD_SOUNDS)
    page.goto(path.as_uri())

    # The mean score of "watt" is fair, but the word has the colour of its worst phone.
    assert assessment.words[7].score > 0.5
    for text, colour in (("suit", GREEN), ("watt", RED), ("month", RED)):
        for word in page.locator(".word, .transcript-word", has_text=text).all():
            expect(word).to_have_css("background-color", colour)

    watt = page.locator(".compared-word", has_text="watt")
    watt.scroll_into_view_if_needed()
    expect(watt.locator(".expected td").last).to_have_text("T")
    expect(watt.locator(".heard td").last).to_have_text("SH")
    assert watt.locator(".heard td").last.evaluate(IS_UNCOVERED)
    expect(page.locator(".lane.heard [title^='T, heard as SH']")).to_have_text("SH")
    expect(page.locator(".reason", has_text="watt: SH in place of T")).to_be_visible()

    true_start, true_end, _ = audio.with_suffix(".wrd").read_text().splitlines()[-1].split()
    for control in (".transcript-word", ".reason"):
        page.locator(control, has_text=re.compile("^month$|: month: ")).first.press("Enter")
        assert_plays(page, int(true_start) / 16000, int(true_end) / 16000, tolerance=0.1)


def test_added_and_missing_phones_have_a_dash_in_the_other_row(page):
    phones = [
        ScoredPhone("S", 1, 1.3, 1, 0, heard="S", score=0, error="insertion"),
        ScoredPhone("IY", 1.3, 1.9, 1, 0, expected="IY", heard="IY", score=0.6),
        ScoredPhone("T", 1.9, 2, 1, 0, expected="T", heard="sil", score=0.7, error="deletion"),
        ScoredPhone("G", 2, 2, 0, 1, expected="G", score=0, error="deletion"),
    ]
    open_page(page, Assessment(words=WORDS[:2], phones=phones, duration=12, added=[]))
    expect(page.locator(".expected td")).to_have_text(["–", "IY", "T", "G"])
    expect(page.locator(".heard td")).to_have_text(["S", "IY", "–", "–"])
    grades = [cell.get_attribute("data-grade") for cell in page.locator(".heard td").all()]
    assert grades == ["poor", "fair", "poor", "poor"]
    expect(page.locator(".reason bdi")).to_have_text([f"{MARKUP}: S added, T left out"])


# ---- What it plays ----


def test_a_click_plays_just_that_word_or_phone(page):
    open_page(page, ONE_SPEAKER)
    page.locator(".word").last.click()
    hertz = pytest.approx(3000, abs=10)
    expected = {"offset": 10.5, "length": 0.5, "hertz": hertz, "state": "running"}
    assert take_next_sound(page) == expected
    wait_for_silence(page)
    page.click(".phone")
    assert_plays(page, 10.5, 10.7)


def test_a_doubt_plays_its_span_and_a_missing_word_what_is_around_it(page):
    played_spans = {
        Doubt(0, 0.1, f"{NOT_SPOKEN}: so"): (0, 1.1),
        DOUBTS[0]: (0.95, 3.35),
        Doubt(2.9, 3.2, "partly within the next"): (2.9, 3.2),
        DOUBTS[1]: (3, 4.5),
        Doubt(11.9, 12, f"{NOT_SPOKEN}: bye"): (10.9, 12),
    }
    open_page(page, replace(ONE_SPEAKER, doubtful=list(played_spans)))
    page.click("s")  # The word that is struck through plays nothing.
    for doubt, span in played_spans.items():
        page.get_by_title(f"{doubt.reason}: {doubt.start:.3f}").click()
        assert_plays(page, *span)
    page.locator(".reason").nth(1).click()
    assert_plays(page, *played_spans[DOUBTS[0]])


def test_play_resumes_and_restarts_and_escape_stops(page):
    open_page(page, ONE_SPEAKER)
    page.click("#play")
    assert_plays(page, 0, 12)
    for pause in (lambda: page.click("#play"), lambda: page.keyboard.press("Escape")):
        start = float(page.input_value("#seek"))
        page.wait_for_function("start => Number(seekSlider.value) > start + 0.1", arg=start)
        pause()
        wait_for_silence(page)
        paused_time = float(page.input_value("#seek"))
        assert paused_time > 0.1
        page.click("#play")
        assert_plays(page, paused_time, 12)

    page.click("#restart")
    assert_plays(page, 0, 12)
    page.fill("#seek", "11.9")
    assert_plays(page, 11.9, 12)
    wait_for_silence(page)
    page.click("#play")
    assert_plays(page, 0, 12)

    # Escape comes before the sound has started, as it may while the audio is being decoded.
    page.evaluate("""() => {
      restartButton.click();
      document.dispatchEvent(new KeyboardEvent("keydown", {key: "Escape"}));
    }""")
    wait_for_silence(page)
    page.click("#spectrogram", position={"x": 210, "y": 50})  # at 420 pixels for each second
    page.click("#play")
    assert_plays(page, 0.5, 12)


# ---- A long recording ----


@pytest.fixture
def long_page(page):
    alignment = make_conversation([""], seconds=100)
    open_page(page, replace(alignment, doubtful=[Doubt(75, 80, "poor fit")]))
    return page


def test_each_lane_is_one_tab_stop_with_arrow_keys(long_page):
    tab_stops = ["play", "restart", "zoom", "seek", "word", "phone", "reason", "transcript-word"]
    assert long_page.evaluate(LIST_TAB_STOPS) == tab_stops
    long_page.focus(".word")
    for keys, span in [
        ("ArrowRight ArrowRight Enter", (1, 1.4)),
        ("Tab End ArrowLeft Enter", (99.5, 99.7)),
        ("Shift+Tab Enter", (99.5, 99.9)),
        ("Tab Tab Tab Home ArrowDown Space", (0.5, 0.9)),
        ("ArrowRight Enter", (1, 1.4)),
    ]:
        press(long_page, keys)
        assert_plays(long_page, *span)
    assert long_page.evaluate(LIST_TAB_STOPS) == tab_stops


def test_the_focus_starts_at_the_cursor_and_arrow_keys_move_both(long_page):
    long_page.fill("#seek", "60.3")
    for start in (60, 60.2, 75, 60):  # the word, the phone, the doubt and the transcript's word
        press(long_page, "Tab")
        assert get_focused_start(long_page) == start
    press(long_page, "ArrowRight ArrowRight")
    assert long_page.input_value("#seek") == "61"
    press(long_page, "Shift+Tab Shift+Tab")
    assert get_focused_start(long_page) == 61


@in_both_windows
@pytest.mark.parametrize("speaker_count", [1, 12])
def test_the_focused_item_is_wholly_in_view(page, window, speaker_count):
    page.set_viewport_size(window)
    names = [f"Speaker {number}" for number in range(speaker_count)]
    doubts = [Doubt(second, second + 0.5, "poor fit") for second in range(30)]
    open_page(page, replace(make_conversation(names, seconds=60), doubtful=doubts))
    page.add_style_tag(content=".cursor { display: none; }")
    page.focus("#seek")
    toolbar_count = 3 * speaker_count + 1
    keys = ["Tab", *["ArrowRight"] * 6] * 2 + ["End", "ArrowLeft", "Home"]
    keys += ["Tab"] * (toolbar_count - 2) + ["End", "Shift+Tab", *["ArrowUp"] * 12]
    keys += ["Shift+Tab"] * (toolbar_count - 2)
    for index, key in enumerate(keys):
        press(page, key)
        assert page.locator(":focus").evaluate(IS_UNCOVERED), (index, key)


def test_an_arrow_key_at_the_end_of_a_lane_scrolls_nothing(long_page):
    long_page.focus(".word")
    long_page.evaluate("addEventListener('keydown', event => window.lastKeyEvent = event)")
    press(long_page, "ArrowUp")
    assert get_focused_start(long_page) == 0
    assert long_page.evaluate("lastKeyEvent.defaultPrevented")


def test_the_mouse_and_the_controls_do_not_scroll_the_page(page):
    page.set_viewport_size(PHONE)
    open_page(page, make_conversation([""], seconds=100))
    cut_off_word = page.locator(".word").nth(1)
    page.fill("#zoom", "600")
    box = cut_off_word.bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    page.mouse.down()
    assert cut_off_word.bounding_box() == box
    page.mouse.up()
    assert_plays(page, 0.5, 0.9)
    press(page, "Escape")

    page.evaluate("scrollTo(0, 400)")
    press(page, "Shift+Tab Shift+Tab Tab Tab ArrowRight Tab")
    assert page.evaluate("scrollY") == 400


@in_both_windows
def test_a_search_finds_a_phrase_and_shows_it_below_the_player(page, window):
    page.set_viewport_size(window)
    open_page(page, make_conversation([""], seconds=200))
    assert page.evaluate("find('w10.0 w10.5')")
    assert not page.evaluate("find('w10.0 w11.0')")

    # A link to a text uses the same search as Ctrl+F, and scrolls to it in the same way.
    url = page.url
    page.goto("about:blank")
    page.goto(f"{url}#:~:text={quote('w100.0 w100.5')}")
    page.wait_for_function("scrollY > 0")
    assert page.locator(".transcript-word").nth(200).evaluate(IS_UNCOVERED)


def test_the_overview_leads_to_a_doubt_and_little_is_laid_out(long_page):
    overview = long_page.locator("#overview").bounding_box()
    doubt = long_page.locator(".overview-doubt").bounding_box()
    assert doubt["x"] - overview["x"] == pytest.approx(0.75 * overview["width"], abs=1)
    is_loud = [long_page.evaluate(IS_LOUD_IN_OVERVIEW, seconds) for seconds in (5, 7, 10)]
    assert is_loud == [True, False, True]

    long_page.mouse.click(doubt["x"], doubt["y"] + 10)
    expect(long_page.get_by_title("w75.0").first).to_be_in_viewport()
    long_page.fill("#zoom", "1000")
    expect(long_page.get_by_title("w75.0").first).to_be_in_viewport()
    visible_span = long_page.locator("#visible-span").bounding_box()
    assert visible_span["x"] < doubt["x"] < visible_span["x"] + visible_span["width"]
    assert visible_span["width"] < 20
    long_page.wait_for_function(f"{COUNT_LAID_OUT_ITEMS} <= 200")  # of 900
    long_page.click("#play")
    assert_plays(long_page, 75, 100, tolerance=0.2)


# ---- When it is written ----


def test_align_writes_the_page_beside_its_result(speech, trained_run, test_split):
    audio = test_split[0].audio
    speech("align", trained_run, audio, "--out", "out", "--format", "json", "--report")
    html = Path(f"out/{audio.stem}.html").read_text(encoding="utf-8")
    words = json.loads(Path(f"out/{audio.stem}.json").read_bytes())["words"]
    assert words
    for word in words:
        times = f"{word['start']:.3f} to {word['end']:.3f} s"
        assert re.search(f'title="{word["text"]}(, guessed as [^"]*)?: {times}"', html)


def test_the_page_has_the_warnings_of_the_terminal(page, speech, trained_run, test_split):
    first, second = (utterance.read() for utterance in (test_split[0], test_split[-1]))
    length = min(len(first), len(second))
    soundfile.write("page.wav", np.column_stack([first[:length], second[:length]]), 16000)
    Path("page.txt").write_text("these words belong to another recording", encoding="utf-8")
    output = speech("align", trained_run, "page.wav", "--out", "out", "--report")
    warnings = [line for line in output.err.splitlines() if line.startswith("Warning: page.wav")]
    assert len(warnings) >= 2
    assert "--channel 1" in warnings[0]
    page.goto(Path("out/page.html").resolve().as_uri())
    assert page.locator(".warning").all_inner_texts() == warnings


def test_too_long_a_recording_gets_a_result_and_no_page(
    speech, trained_run, test_split, monkeypatch
):
    monkeypatch.setattr(process, "MAX_PAGE_SECONDS", 0)
    output = speech("align", trained_run, test_split[0].audio, "--out", "out", "--report")
    assert "has no page" in output.err
    assert any(Path("out").glob("*.TextGrid"))
    assert not any(Path("out").glob("*.html"))
