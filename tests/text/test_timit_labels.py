"""TIMIT's phone sets, and the parser of its .phn files."""

import csv

import numpy as np
from conftest import fold, to_ipa
from hypothesis import given
from hypothesis import strategies as st

from speech.text.timit import PHONES, parse_labels, timit_inventory


def test_the_phone_folding_matches_kaldis(real_data):
    lines = (real_data / "protocol/phone_map.tsv").read_text().splitlines()
    _header, *kaldi_rows = csv.reader(lines, delimiter="\t")
    deleted = "-"
    rows = [[phone, fold(phone, 48) or deleted, fold(phone, 39) or deleted] for phone in PHONES]
    assert rows == kaldi_rows


def test_the_phone_sets_have_their_sizes_and_fold_into_each_other():
    assert [len(timit_inventory(size)) for size in (61, 48, 39)] == [61, 48, 39]
    folded_phones = {fold(phone, 39) for phone in timit_inventory(48).phones}
    assert folded_phones == set(timit_inventory(39).phones)


def test_each_phone_has_its_own_ipa_symbol_except_for_silence():
    assert len({to_ipa(phone) for phone in PHONES}) == 61 - 2  # h#, pau and epi share a symbol.


def test_small_mistakes_in_labels_are_counted():
    labels = parse_labels("0 100 h#\n150 400 ey\n390 390 ey\n390 1001 h#", "x", samples=1000)
    assert not labels.problems
    assert labels.tolerated == {"gaps": 1, "overlaps": 1, "overruns": 1}


LONG_LAST_PAUSE = "0 100 h#\n100 9000 ey\n9000 30000 h#"


def test_a_last_pause_that_overruns_the_audio_is_shortened():
    labels = parse_labels(LONG_LAST_PAUSE, "x", samples=10000)
    assert labels.problems == []
    assert labels.ends == [100, 9000, 10000]


def test_speech_that_overruns_the_audio_is_a_problem():
    assert parse_labels(LONG_LAST_PAUSE, "x", samples=7000).problems


def test_an_overrun_of_the_last_pause_can_be_refused():
    assert parse_labels(LONG_LAST_PAUSE, "x", samples=10000, pause_may_overrun=False).problems


PHONE_AND_DURATION = st.tuples(st.sampled_from(PHONES), st.integers(0, 5000))


@given(
    segments=st.lists(PHONE_AND_DURATION, min_size=1, max_size=20),
    space=st.sampled_from([" ", "\t", "   ", "\xa0"]),
    newline=st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
    change_case=st.sampled_from([str.upper, str.lower, str.title]),
)
def test_valid_labels_parse_in_any_spacing_and_case(segments, space, newline, change_case):
    phones = [phone for phone, _ in segments]
    ends = np.cumsum([duration for _, duration in segments]).tolist()
    starts = [0, *ends[:-1]]
    lines = [
        space.join([str(start), str(end), change_case(phone)])
        for start, end, phone in zip(starts, ends, phones, strict=True)
    ]
    labels = parse_labels(newline.join(lines), "x", samples=ends[-1])
    assert labels.phones == phones
    assert labels.starts == starts
    assert labels.ends == ends
    assert not labels.problems
    assert not labels.tolerated


PLAUSIBLE_FIELD = st.sampled_from(["0", "5", "900", "-1", "1e400", "nan", "1.5", "aa", "h#"])
ANY_LINE = st.lists(PLAUSIBLE_FIELD | st.text(max_size=3), max_size=4).map(" ".join)


@given(st.lists(ANY_LINE, max_size=5).map("\n".join))
def test_any_text_gives_ordered_labels_or_named_problems(text):
    labels = parse_labels(text, "x.phn", samples=1000)
    assert all(problem.startswith("x.phn:") for problem in labels.problems)
    if not labels.problems:
        assert labels.phones
        assert labels.starts == sorted(labels.starts)
