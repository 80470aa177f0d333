"""Counting phone errors under each protocol, with the same counts as NIST's sclite program."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import TIMIT, read_results

from speech.evaluation.scoring import ERROR_KINDS, format_trn_line, score


@pytest.mark.parametrize(
    ("protocol", "reference_length", "error_counts"),
    [
        ("kaldi", 6, {"deletions": 2, "substitutions": 1}),
        ("merged_silence", 5, {"deletions": 1, "substitutions": 1}),
        ("optional_silence", 6, {"substitutions": 1}),
        ("no_silence", 3, {"substitutions": 1}),
    ],
)
def test_each_protocol_treats_silence_in_its_own_way(protocol, reference_length, error_counts):
    # Folded to 39 phones, these are "sil sil b ih sil s" and "sil b ih z".
    reference = "h# bcl b q ix pau s".split()
    hypothesis = "h# b ih z".split()
    result = score(reference, hypothesis, protocol, TIMIT)
    assert len(result.reference) == reference_length
    assert result.counts == error_counts


def run_sclite(report_name):
    """Score ref.trn and hyp.trn in the current folder, and return one of sclite's reports."""
    if not shutil.which("sctk") and not os.environ.get("CI"):
        pytest.skip("sctk is not installed")
    command = f"sctk sclite -r ref.trn trn -h hyp.trn trn -i rm -D -o {report_name} stdout"
    return subprocess.check_output(command.split(), text=True)


@pytest.mark.parametrize(
    ("protocol", "optional_phone"), [("kaldi", None), ("optional_silence", "sil")]
)
def test_every_count_equals_sclites_when_many_alignments_tie(protocol, optional_phone):
    generator = np.random.default_rng(0)
    phones = ["sil", "aa", "b", "s", "iy"]  # With so few phones, ties are common.
    reference_lines = []
    hypothesis_lines = []
    error_counts = []
    for index in range(500):
        reference = generator.choice(phones, generator.integers(1, 15)).tolist()
        hypothesis = generator.choice(phones, generator.integers(0, 15)).tolist()
        reference_lines.append(format_trn_line(reference, f"s_{index:03}", optional_phone))
        hypothesis_lines.append(format_trn_line(hypothesis, f"s_{index:03}"))
        counts = score(reference, hypothesis, protocol, TIMIT).counts
        error_counts.append(tuple(str(counts[kind]) for kind in ERROR_KINDS))
    Path("ref.trn").write_text("".join(reference_lines))
    Path("hyp.trn").write_text("".join(hypothesis_lines))

    # Each utterance has a line such as "Scores: (#C #S #D #I) 5 1 0 2".
    sclite_error_counts = re.findall(r"Scores: .*\) \d+ (\d+) (\d+) (\d+)", run_sclite("pra"))
    assert error_counts == sclite_error_counts


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["kaldi", "optional_silence"])
@pytest.mark.parametrize("corpus", ["generated", "real"])
def test_sclite_finds_the_same_per_in_the_trn_files(speech, trained_run, protocol, corpus, request):
    arguments = [f"checkpoint={trained_run}", f"protocol={protocol}", "report=false"]
    expected_notes = []
    if corpus == "real":
        # A model of generated speech makes every kind of error on real speech, which tests the
        # alignment well.
        arguments.append(f"data.root={request.getfixturevalue('real_data')}/timit-sample")
        expected_notes = ["the model was trained on the synthetic corpus"]
    speech("evaluate", *arguments, "hydra.run.dir=.")

    # The columns are: utterances, words, correct, sub, del, ins, errors, utterances with errors.
    totals_line = re.search(r"\| Sum .*", run_sclite("rsum"))[0]
    totals = [int(number) for number in re.findall(r"\d+", totals_line)]
    results = read_results(".")
    assert results["utterances"] == totals[0]
    assert results["reference_phones"] == totals[1]
    assert results["per"] == pytest.approx(100 * totals[6] / totals[1], abs=0.001)
    assert results["notes"] == expected_notes
