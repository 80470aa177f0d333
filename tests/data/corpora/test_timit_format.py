"""TIMIT's format in the many forms in which people keep it, and as it gets damaged."""

import shutil

import numpy as np
import pytest
import soundfile
from conftest import assert_same_run, fold, read_results
from corpus_helpers import read_timit_format

from speech.data.corpora.formats.timit_tree import GENERATED_MARKER

# The utterance that the tests damage, without its suffix.
UTTERANCE = "TRAIN/DR1/MAAX9/SX13"

# In this file, a change is a function that takes a corpus's root and alters the files under it.


def rename_all(change_name):
    def change(root):
        for path in sorted(root.rglob("*"), reverse=True):
            if path.name != GENERATED_MARKER:
                path.rename(path.with_name(change_name(path.name)))

    return change


def convert_audio(suffix, container, subtype="PCM_16", keep_original=False):
    def change(root):
        for path in list(root.rglob("*.WAV")):
            samples, rate = soundfile.read(path, dtype="float32" if subtype == "FLOAT" else "int16")
            if not keep_original:
                path.unlink()
            soundfile.write(path.with_suffix(suffix), samples, rate, subtype, format=container)

    return change


def edit_files(pattern, edit_bytes):
    def change(root):
        for path in root.rglob(pattern):
            path.write_bytes(edit_bytes(path.read_bytes()))

    return change


def declare_shorten_compression(data):
    return data.replace(b"sample_coding -s3 pcm", b"sample_coding -s26 pcm,embedded-shorten-v2.00")


def add_conversions_beside_compressed_audio(root):
    convert_audio(".WAV.wav", "WAV", keep_original=True)(root)
    edit_files("*.WAV", declare_shorten_compression)(root)


def use_the_samples_layout(root):
    for speaker_folder in list(root.glob("*/*/*")):
        speaker_folder.rename(root / f"{speaker_folder.parent.name}-{speaker_folder.name}".lower())


def add_stray_files(root):
    shutil.copytree(root / "TRAIN", root / "__MACOSX/TRAIN")
    for path in list(root.glob("T*/*/*/*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    for name in ("train_data.csv", "README.DOC", "TRAIN/DR1/MAAX9/notes.wav", "backup.zip"):
        (root / name).write_text("stray")
    (root / "TRAIN/loop").symlink_to(root)


def move_into_nested_folders(root):
    parent = root.parent / "lisa/data/timit/raw"
    parent.mkdir(parents=True)
    root.rename(parent / "TIMIT")


HARMLESS_CHANGES = {
    "lower case": rename_all(str.lower),
    "mixed case": rename_all(str.title),
    "nested": move_into_nested_folders,
    "flat": use_the_samples_layout,
    "riff": convert_audio(".WAV", "WAV"),
    "float": convert_audio(".WAV", "WAV", "FLOAT"),
    "flac": convert_audio(".flac", "FLAC"),
    "wav copies": convert_audio(".WAV.wav", "WAV", keep_original=True),
    "sph copies": convert_audio(".sph", "NIST", keep_original=True),
    "shorten beside converted": add_conversions_beside_compressed_audio,
    "bytes after sphere data": edit_files("*.WAV", lambda data: data + b"\x1a" * 100),
    "stray files": add_stray_files,
    "crlf": edit_files("*.PHN", lambda data: data.replace(b"\n", b"\r\n")),
    "cr": edit_files("*.PHN", lambda data: data.replace(b"\n", b"\r")),
    "bom": edit_files("*.PHN", lambda data: data.decode().encode("utf-8-sig")),
    "utf-16": edit_files("*.PHN", lambda data: data.decode().encode("utf-16")),
    "upper-case labels": edit_files("*.PHN", bytes.upper),
    "tabs and blank lines": edit_files(
        "*.PHN", lambda data: data.replace(b" ", b"\t") + b"\n \n\x1a"
    ),
}


def describe_corpus(root):
    corpus = read_timit_format(root)
    return {
        "kind": corpus.kind,
        "problems": corpus.problems,
        "fingerprints": {name: corpus.fingerprint(name) for name in corpus.splits},
        "dialects": [utterance.dialect for utterance in corpus.split("train")],
    }


@pytest.mark.parametrize("form", HARMLESS_CHANGES)
def test_every_form_reads_like_the_clean_corpus(corpus_root, corpus_copy, form):
    HARMLESS_CHANGES[form](corpus_copy)
    assert describe_corpus(corpus_copy.parent) == describe_corpus(corpus_root)


def test_a_messy_read_only_corpus_gives_the_same_run(speech, tiny, corpus_copy, monkeypatch):
    for form in ("wav copies", "utf-16", "lower case", "flat"):
        HARMLESS_CHANGES[form](corpus_copy)
    root = corpus_copy.rename(corpus_copy.with_name("josé's TIMIT (1), a=b"))
    monkeypatch.setenv("HOME", str(root.parent))
    for path in root.rglob("*"):
        path.chmod(0o555)

    def read_modification_times():
        return {path: path.stat().st_mtime_ns for path in root.rglob("*")}

    times_before = read_modification_times()
    speech("train", *tiny, "hydra.run.dir=clean")
    speech("train", *tiny, f"data.root=~/{root.name}", "hydra.run.dir=messy")
    assert_same_run("clean", "messy")
    for key in ("hydra.run.dir", "data.cache_dir"):
        error = speech("train", *tiny, f"data.root={root}", f"{key}={root}/new", fails=True).err
        assert "never written to" in error
    assert read_modification_times() == times_before


@pytest.mark.slow
@pytest.mark.parametrize("alteration", ["flattened", 48, 39])
def test_an_altered_timit_is_named_and_trains_as_a_folder(speech, tiny, corpus_copy, alteration):
    (corpus_copy / GENERATED_MARKER).unlink()
    if alteration == "flattened":
        message = "flattened into one"
        for path in list(corpus_copy.glob("*/*/*/*")):
            path.rename(corpus_copy / f"{path.parent.name}_{path.name}")
    else:
        message = f"folded to {alteration}"
        for path in corpus_copy.rglob("*.PHN"):
            lines = []
            for start, end, phone in map(str.split, path.read_text().splitlines()):
                lines.append(f"{start} {end} {fold(phone, alteration) or 'sil'}\n")
            path.write_text("".join(lines))

    command = ["train", *tiny, f"data.root={corpus_copy}", "trainer.max_steps=1"]
    error = speech(*command, fails=True).err
    assert message in error
    assert "data=folder" in error
    assert "by utterance" not in speech(*command, "data=folder").err


def edit_audio_bytes(edit_bytes):
    return edit_files(f"{UTTERANCE}.WAV", edit_bytes)


def edit_label_lines(edit_lines):
    return edit_files(f"{UTTERANCE}.PHN", lambda data: b"\n".join(edit_lines(data.splitlines())))


def delete_file(suffix):
    return lambda root: (root / f"{UTTERANCE}{suffix}").unlink()


def replace_audio(samples, rate=16000, subtype="FLOAT"):
    def change(root):
        soundfile.write(root / f"{UTTERANCE}.WAV", samples, rate, subtype, format="WAV")

    return change


def convert_and_truncate(container):
    def change(root):
        convert_audio(".WAV", container)(root)
        edit_audio_bytes(lambda data: data[:-2000])(root)

    return change


def copy_from_test_to_train(root):
    for suffix in (".WAV", ".PHN"):
        shutil.copy(next(root.glob(f"TEST/*/FDHC0/SX3{suffix}")), root / f"{UTTERANCE}{suffix}")


add_unknown_phone = edit_files(f"{UTTERANCE}.PHN", lambda data: data.replace(b"h#", b"zz", 1))

# Each change, with a part of the message that reports it.
DAMAGE = {
    "truncated sphere": (edit_audio_bytes(lambda data: data[:-2]), "SX13.WAV: truncated"),
    "truncated riff": (convert_and_truncate("WAV"), "SX13.WAV: truncated"),
    "truncated flac": (convert_and_truncate("FLAC"), "SX13.WAV: truncated"),
    "empty file": (edit_audio_bytes(lambda data: b""), "SX13.WAV: an empty file"),
    "no samples": (replace_audio(np.zeros(0)), "SX13.WAV: empty"),
    "all zeros": (replace_audio(np.zeros(16000)), "SX13.WAV: empty"),
    "not audio": (edit_audio_bytes(lambda data: b"<html>"), "SX13.WAV: not audio"),
    "non-finite": (replace_audio(np.full(16000, np.nan)), "SX13.WAV: holds non-finite"),
    "other rate": (replace_audio(np.ones(16000), 8000), "SX13.WAV: sampled at 8000"),
    "too long": (
        replace_audio(np.ones(121 * 16000), subtype="PCM_U8"),
        "SX13.WAV: longer than 120 s",
    ),
    "shorten": (edit_audio_bytes(declare_shorten_compression), "SX13.WAV: shorten-compressed"),
    "no audio": (delete_file(".WAV"), "SX13.PHN: its audio file is missing"),
    "no labels": (delete_file(".PHN"), "SX13.WAV: its .phn label file is missing"),
    "empty labels": (edit_label_lines(lambda lines: []), "SX13.PHN: empty"),
    "unknown phone": (add_unknown_phone, "SX13.PHN:1: unknown phone"),
    "seconds": (
        edit_label_lines(lambda lines: [b"0 0.17 h#", *lines[1:]]),
        "SX13.PHN:1: '0.17' is not a time",
    ),
    "backwards": (
        edit_label_lines(lambda lines: [*lines[:4], b"9 5 s", *lines[5:]]),
        "SX13.PHN:5: times run backwards",
    ),
    "out of order": (edit_label_lines(lambda lines: [*lines, lines[0]]), "times run backwards"),
    "missing lines": (edit_label_lines(lambda lines: lines[:2] + lines[6:]), "SX13.PHN:3: the"),
    "cut labels": (edit_label_lines(lambda lines: lines[:2]), "SX13.PHN:2: the labels end at"),
    "overrun": (edit_label_lines(lambda lines: [b"0 999999 h#"]), "does not fit audio"),
    "data leakage": (copy_from_test_to_train, "the same audio in two splits"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_each_kind_of_damage_is_named(speech, corpus_copy, kind):
    change, message = DAMAGE[kind]
    change(corpus_copy)
    report = speech("check", corpus_copy, fails=True).out
    assert "damage found (1)" in report
    assert message in report


def test_all_damage_is_listed_and_can_be_skipped(speech, tiny, corpus_copy):
    assert "No damage" in speech("check", corpus_copy).out
    add_unknown_phone(corpus_copy)
    next(corpus_copy.glob("TEST/*/FDHC0/SX3.WAV")).unlink()
    train_command = ["train", *tiny, f"data.root={corpus_copy}", "hydra.run.dir=run"]

    training_error = speech(*train_command, fails=True).err
    speech(*train_command, "data.skip_damaged=true")
    evaluation_error = speech("evaluate", "run", "data.skip_damaged=false", fails=True).err
    for error in (training_error, evaluation_error):
        assert "SX13.PHN:1" in error
        assert "SX3.PHN" in error
        assert "data.skip_damaged=true" in error

    speech("evaluate", "checkpoint=run", "hydra.run.dir=out", "report=false")
    assert read_results("out")["utterances"] == 5
    assert read_results("out")["notes"] == ["damaged files were skipped (2 faults)"]


def repeat_within_train(root):
    for suffix in (".WAV", ".PHN"):
        shutil.copy(root / f"{UTTERANCE}{suffix}", root / f"TRAIN/DR1/MAAX9/SX99{suffix}")


def add_a_reversed_copy(root):
    convert_audio(".sph", "NIST", keep_original=True)(root)
    path = root / f"{UTTERANCE}.sph"
    samples, rate = soundfile.read(path)
    soundfile.write(path, samples[::-1], rate, format="NIST")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (repeat_within_train, "SX99.WAV (train): the same audio twice"),
        (add_a_reversed_copy, "SX13.sph: differs from SX13.WAV"),
    ],
)
def test_repeated_and_edited_audio_is_named_and_marks_the_results(
    speech, corpus_copy, change, message
):
    change(corpus_copy)
    assert message in speech("check", corpus_copy).out
    assert "repeated or has copies" in read_timit_format(corpus_copy).deviations()[0]
