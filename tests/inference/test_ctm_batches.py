"""A folder of recordings with awkward names, written as CTM by one or several processes."""

import csv
import os
import shutil
import subprocess
from pathlib import Path

import pytest

CTM_VALIDATOR = Path("/usr/lib/sctk/bin/ctmValidator.pl")


def write_recording(stem, audio, phones):
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(audio, f"{stem}.wav")
    Path(f"{stem}.phn").write_text(" ".join(phones))


def read_ctm_files(folder):
    return {path.relative_to(folder): path.read_text() for path in Path(folder).rglob("*.ctm")}


def read_outcomes(folder):
    rows = csv.DictReader(Path(folder, "summary.csv").read_text().splitlines())
    return [(row["audio"], row["outcome"]) for row in rows]


@pytest.mark.slow
def test_two_processes_give_the_results_of_one_and_a_summary(speech, trained_run, test_split):
    # CTM allows no space in a name, so the first two would get the same name.
    for stem, utterance in zip(["in/a b/x", "in/a_b/x", "in/=y"], test_split, strict=False):
        write_recording(stem, utterance.audio, utterance.phones)
    write_recording("in/wrong", test_split[3].audio, test_split[9].phones)
    Path("in/bad.wav").write_text("nonsense")
    Path("in/talk.xyz").write_text("unknown")
    command = ["align", trained_run, "in", "--from", "phones", "--format", "ctm"]

    messages = speech(*command, "--out", "two", "--jobs", 2, fails=True).err
    assert "Passed over 1 file " in messages
    assert "in/talk.xyz" in messages
    outcomes = read_outcomes("two")
    assert outcomes[:2] == [("in/bad.wav", "failed"), ("in/wrong.wav", "fits badly")]

    speech(*command, "--out", "one", fails=True)
    results = read_ctm_files("one")
    recording_names = {text.split()[0] for text in results.values()}
    assert len(recording_names) == 4
    assert read_ctm_files("two") == results

    # A second run keeps an edited result, makes a deleted one again, and gives the same summary.
    Path("two/wrong.ctm").write_text("edited")
    Path("two/=y.ctm").unlink()
    assert "Skipped 3" in speech(*command, "--out", "two", "--skip-existing", fails=True).err
    assert Path("two/wrong.ctm").read_text() == "edited"
    assert Path("two/=y.ctm").exists()
    assert read_outcomes("two") == outcomes


@pytest.mark.slow
@pytest.mark.skipif(not CTM_VALIDATOR.exists() and not os.environ.get("CI"), reason="needs sctk")
@pytest.mark.parametrize("phones", ["61", "ipa"])
def test_nists_validator_accepts_the_ctm(speech, trained_run, test_split, phones):
    for name in ("é (1).wav", "v1.2.wav"):
        shutil.copy(test_split[0].audio, name)
    ctm = speech("transcribe", trained_run, ".", "--format", "ctm", "--phones", phones).out
    Path("all.ctm").write_text(ctm, encoding="utf-8")
    assert b"ERROR" not in subprocess.check_output(["perl", CTM_VALIDATOR, "-i", "all.ctm"])
