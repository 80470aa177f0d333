"""How `speech adapt` measures a model, gives its verdict, and finds TextGrids that do not fit."""

import math
import re
from pathlib import Path

import layouts
import numpy as np
import pytest
import torch
from scipy import stats

import speech as package
from benchmarks import misfits
from benchmarks.adaptation import judge_verdict, write_corrections
from speech.audio import SAMPLE_RATE
from speech.data.corpora.utterance import Utterance
from speech.model.model import Model
from speech.text.label_files import Interval
from speech.text.lexicon import Lexicon
from speech.training.adaptation.adapt import Adaptation
from speech.training.adaptation.corrections import Correction, read_corrections
from speech.training.adaptation.fit import find_misfits
from speech.training.adaptation.verdict import (
    BoundaryError,
    Gain,
    UtteranceErrors,
    estimate_gain,
    measure_errors,
    measure_phone_errors,
)

CORRECTIONS = Path("corrected")
NEAR = 0.02  # In seconds: the largest error that counts as within 20 ms.
FAR = 0.05


@pytest.fixture(scope="module")
def model():
    return Model.load("english2", torch.device("cpu"))


def estimate(errors_before, errors_after):
    """Return the gain of files of one utterance each, from their errors."""
    corrections = [Correction(Utterance("a", "", Path("a.wav")), []) for _ in errors_before]
    before = dict(zip(corrections, errors_before, strict=True))
    after = dict(zip(corrections, errors_after, strict=True))
    return estimate_gain([[correction] for correction in corrections], before, after)


def build_errors(near_counts):
    """Return the errors of files with 50 word boundaries, of which so many are within 20 ms."""
    return [UtteranceErrors([NEAR] * count + [FAR] * (50 - count), []) for count in near_counts]


@pytest.mark.parametrize(
    ("counts_after", "verdict"),
    [
        ([35, 41, 28, 45, 39, 33], "better"),
        ([25, 31, 20, 37, 28, 27], "worse"),
        ([39, 33, 27, 38, 40, 29], "unclear"),
    ],
)
def test_the_interval_is_that_of_a_paired_t_test(counts_after, verdict):
    counts_before = [30, 35, 25, 40, 32, 30]
    gain = estimate(build_errors(counts_before), build_errors(counts_after))
    t_test = stats.ttest_rel(2 * np.array(counts_after), 2 * np.array(counts_before))
    assert (gain.low, gain.high) == pytest.approx(tuple(t_test.confidence_interval()))
    assert gain.verdict == verdict


def test_four_files_and_no_change_give_no_verdict():
    assert estimate(build_errors([10] * 4), build_errors([40] * 4)) == (60, -math.inf, math.inf)
    assert estimate(build_errors([10] * 9), build_errors([10] * 9)).verdict == "unclear"


def test_a_gain_in_the_phones_outweighs_a_small_loss_in_the_words():
    before = UtteranceErrors(words=[NEAR] * 4, phones=[FAR] * 16)
    after = UtteranceErrors(words=[NEAR] * 3 + [FAR], phones=[NEAR] * 5 + [FAR] * 11)
    assert estimate([before] * 5, [after] * 5) == (20, 20, 20)


def test_boundaries_that_the_user_left_alone_do_not_favour_the_base_model():
    before = UtteranceErrors([0.0] * 8 + [0.03] * 2, [])
    after = UtteranceErrors([0.01] * 10, [])  # Its mean error is higher.
    assert estimate([before] * 5, [after] * 5).verdict == "better"


def test_every_phone_boundary_is_measured_whatever_its_label():
    times = np.array([(0.0, 0.1), (0.1, 0.2), (0.2, 0.3), (0.3, 0.9)])
    utterance = Utterance("a", "", Path("a.wav"), phones=("sil", "tcl", "t", "sil"), times=times)
    aligned_times = np.array([(0.0, 0.11), (0.11, 0.33), (0.33, 0.9)])
    errors = measure_phone_errors(Correction(utterance, []), aligned_times)
    assert errors == pytest.approx([0.01, 0.09, 0.09, 0.03])


@pytest.mark.parametrize("label", ["?", "[laughs]", "<unk>", "{NS}"])
def test_an_utterance_without_words_to_say_does_not_stop_the_measuring(model, sample_dev, label):
    unsayable = Correction(sample_dev[0], [Interval(0.2, 0.5, label)])
    spoken = Correction(sample_dev[1], misfits.read_pair(sample_dev[1]).words)
    errors = measure_errors(model, [unsayable, spoken], Lexicon())
    assert len(errors[spoken].words) == 2 * len(spoken.words)
    assert find_misfits([unsayable], model, Lexicon()) == {}


@pytest.mark.parametrize(
    ("gain", "gained", "advice"),
    [
        (Gain(3, 1, 5), True, "(95% interval +1.0 to +5.0)\nThe adapted model is better. Give run"),
        (Gain(-3, -5, -1), False, "is worse. Go on with base."),
        (Gain(1, -1, 3), True, "too few files to tell"),
        (None, True, "cannot be compared. Give run"),
    ],
)
def test_the_command_gives_the_verdict(speech, monkeypatch, gain, gained, advice):
    error = BoundaryError(3, 12, 80)
    adaptation = Adaptation(Path("run"), ["a"], gain and error, error, None, None, gain, {})
    monkeypatch.setattr(package, "adapt", lambda *arguments, **options: adaptation)
    assert advice in speech("adapt", "base", CORRECTIONS, "--out", "run").out
    assert adaptation.gained == gained


def test_the_benchmark_judges_a_verdict_by_the_sign_of_the_true_gain():
    cases = [("better", 2), ("better", -2), ("worse", -2), ("worse", 2), ("unclear", 2)]
    outcomes = [judge_verdict(*case) for case in cases]
    assert outcomes == ["right", "wrong", "right", "wrong", "undecided"]


@pytest.mark.slow
def test_wrong_textgrids_are_left_out_and_degraded_audio_is_kept(model, sample_dev):
    pairs = [misfits.read_pair(utterance) for utterance in sample_dev[::2]]
    lexicon = Lexicon()
    for name, row_pairs in misfits.build_rows(pairs, same_sentence_pairs=[]):
        if name.startswith("Another") or name in ("Shifted by 0.2 s", "Shifted by 0.5 s"):
            assert misfits.count_left_out(row_pairs, model, lexicon) == len(row_pairs) > 0, name
        elif name.startswith("Its own"):
            assert misfits.count_left_out(row_pairs, model, lexicon) == 0, name


def test_a_long_recording_is_judged_as_a_whole(model, sample_dev):
    pairs = [misfits.read_pair(utterance) for utterance in sample_dev[:12]]
    starts = np.cumsum([0] + [pair.seconds for pair in pairs])
    assert starts[-1] > 30  # So it is cut into utterances.
    words = [
        Interval(start + word.start, start + word.end, word.label)
        for start, pair in zip(starts, pairs, strict=False)
        for word in pair.words
    ]
    in_order = misfits.LabelledAudio(np.concatenate([pair.samples for pair in pairs]), words)
    backwards = misfits.LabelledAudio(np.concatenate([pair.samples for pair in pairs[::-1]]), words)
    assert misfits.count_left_out([in_order], model, Lexicon()) == 0
    assert misfits.count_left_out([backwards], model, Lexicon()) == 1


def test_a_model_that_knows_nothing_leaves_nothing_out(model, sample_dev):
    untrained = model.clone()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for parameter in untrained.network.parameters():
            torch.nn.init.normal_(parameter, std=0.05)
    pairs = [misfits.read_pair(utterance) for utterance in sample_dev[:6]]
    assert misfits.count_left_out(pairs, untrained, Lexicon()) == 0


@pytest.mark.parametrize("with_phones", [False, True])
def test_a_textgrid_that_is_longer_than_its_audio_is_left_out(sample_dev, with_phones):
    write_corrections(CORRECTIONS, sample_dev[:2], with_phones)
    audio = CORRECTIONS.resolve() / f"{sample_dev[0].id}.wav"
    layouts.write_audio(audio, sample_dev[0].read()[:SAMPLE_RATE])
    corrections, left_out = read_corrections(CORRECTIONS.resolve())
    assert [correction.utterance.audio.stem for correction in corrections] == [sample_dev[1].id]
    assert list(left_out) == [audio]
    assert "it lasts 1.00 s, but its labels go on to" in left_out[audio]


def test_words_that_the_model_cannot_spell_are_kept_with_a_warning(model, sample_dev, caplog):
    Path("clicks.dict").write_text("xa ǀ a", encoding="utf-8")
    correction = Correction(sample_dev[0], [Interval(0.1, 1.5, "xa")])
    assert find_misfits([correction], model, Lexicon(Path("clicks.dict"))) == {}
    assert "cannot check that they fit" in caplog.text


def test_one_word_that_the_model_puts_a_little_later_is_kept(model, sample_dev):
    for samples, words in map(misfits.read_pair, sample_dev[:4]):
        word = max(words[1:], key=lambda word: word.end - word.start)
        clip = samples[round(word.start * SAMPLE_RATE) : round(word.end * SAMPLE_RATE)]
        late_clip = np.pad(clip, (SAMPLE_RATE // 4, 0))
        pair = misfits.LabelledAudio(late_clip, [Interval(0.0, word.end - word.start, word.label)])
        assert misfits.count_left_out([pair], model, Lexicon()) == 0


def test_words_that_are_too_short_to_align_are_kept(model, sample_dev):
    words = [Interval(n / 100, (n + 1) / 100, "unquestionably") for n in range(150)]
    assert find_misfits([Correction(sample_dev[1], words)], model, Lexicon()) == {}


@pytest.mark.slow
def test_the_misfit_benchmark_swaps_two_readings_of_a_sentence(real_data, monkeypatch, capsys):
    monkeypatch.setattr(misfits, "count_left_out", lambda pairs, model, lexicon: 0)
    monkeypatch.setattr("sys.argv", ["misfits", str(real_data / "timit-sample"), "--split", "dev"])
    misfits.main()
    printed = capsys.readouterr().out
    assert "| Its own, as recorded | 0 of 16 |" in printed
    assert re.search(r"by another speaker \| 0 of [12] ", printed)  # The split has two speakers.
