"""A run whose reference phones came from an earlier text front end can be resumed and evaluated.

Commit bbd1d58 wrote the run in tests/fixtures/old_front_end, and read "VIII" as "roman eight". Its
corpus is the audio of tests/fixtures/version1, with the text of its own transcripts.json. Only the
test split is *plain*: all releases give its words the same phones. The run has saved flat-start
alignments. Never generate it again.
"""

import json
import shutil
from pathlib import Path

import pytest
import soundfile
import torch
from conftest import PROJECT, read_last, read_metrics, read_results

FIXTURES = PROJECT / "tests/fixtures"
RESUME = ["train", "resume=run", "data.root=corpus"]
RULES_WARNING = "This release reads some transcripts differently"


@pytest.fixture(autouse=True)
def old_run():
    """Put the run and its corpus in the current folder, and let the run's checkpoints name it."""
    shutil.copytree(FIXTURES / "old_front_end/run", "run")
    transcripts = json.loads((FIXTURES / "old_front_end/transcripts.json").read_text())
    for name, transcript in transcripts.items():
        folder = Path("corpus", name)
        folder.mkdir(parents=True)
        (audio,) = FIXTURES.glob(f"version1/corpus/*/*/{folder.name}/*.flac")
        shutil.copy(audio, folder / "a.flac")
        (folder / "a.lab").write_text(transcript)

    root = str(Path("corpus").resolve())
    for path in Path("run/checkpoints").iterdir():
        checkpoint = torch.load(path, weights_only=True)
        checkpoint["run"]["corpus"]["root"] = root
        checkpoint["run"]["config"]["data"]["root"] = root
        torch.save(checkpoint, path)


def read_aligned_phones():
    checkpoint = read_last("run")
    indices = checkpoint["resume"]["callbacks"]["Realigning"]["alignments"]["phones"]
    return " ".join(checkpoint["phones"][index] for index in indices)


def edit_audio(edit):
    path = "corpus/train/MABX9/a.flac"
    samples, sample_rate = soundfile.read(path)
    soundfile.write(path, edit(samples), sample_rate)


def test_an_old_run_resumes_with_its_alignments_and_then_realigns_by_the_new_rules(speech):
    assert "R OW M AH N EY T" in read_aligned_phones()
    assert RULES_WARNING in speech(*RESUME, "trainer.max_steps=5").err
    assert [record["step"] for record in read_metrics("run")] == [1, 2, 3, 4, 5]
    assert "R OW M AH N" not in read_aligned_phones()
    assert "EY T" in read_aligned_phones()


def test_a_resumed_old_run_notices_a_changed_transcript(speech):
    speech(*RESUME, "trainer.max_steps=4")
    Path("corpus/train/MAAX9/a.lab").write_text("HENRY VII [laughter]")
    error = speech(*RESUME, "trainer.max_steps=5", fails=True).err
    assert "train split is not the one" in error


def test_another_training_speaker_is_refused(speech):
    Path("corpus/train/MABX9").rename("corpus/train/other")
    assert "train split is not the one" in speech(*RESUME, "trainer.max_steps=4", fails=True).err


def test_other_training_audio_is_refused(speech):
    edit_audio(lambda samples: samples.clip(-0.01, 0.01))
    assert "train split is not the one" in speech(*RESUME, "trainer.max_steps=4", fails=True).err


def test_saved_alignments_of_other_audio_are_refused(speech):
    edit_audio(lambda samples: samples[:-1])  # This changes no frame, and so not the CMVN.
    assert "alignments do not fit" in speech(*RESUME, "trainer.max_steps=4", fails=True).err


def test_a_split_with_a_numeral_is_scored_against_the_new_phones(speech):
    output = speech("evaluate", "run", "split=dev", "report=false", "hydra.run.dir=out")
    assert RULES_WARNING in output.err
    assert read_results("out")["reference_phones"] == len("P AA R T F AO R".split())


def test_a_plain_split_keeps_the_fingerprint_by_which_results_are_compared(speech):
    output = speech("evaluate", "run", "report=false", "hydra.run.dir=out")
    assert RULES_WARNING not in output.err
    old_fingerprint = read_last("run")["run"]["corpus"]["fingerprints"]["test"]
    assert read_results("out")["split_fingerprint"] == old_fingerprint


def test_a_changed_plain_split_is_refused(speech):
    Path("corpus/test/FDHC0/a.lab").write_text("I DID")
    assert "test split differs" in speech("evaluate", "run", "report=false", fails=True).err
