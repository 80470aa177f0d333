"""The corpus as people hold it, and as it gets damaged."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from conftest import assert_same_run, read_results
from hypothesis import given
from hypothesis import strategies as st

from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import GENERATED_MARKER, find_timit_tree
from speech.text.labels import parse_labels
from speech.text.timit import PHONES

UTTERANCE = "TRAIN/DR1/MAAX9/SX13"


def rename_all(root, change):
    for path in sorted(root.rglob("*"), reverse=True):
        if path.name != GENERATED_MARKER:
            path.rename(path.with_name(change(path.name)))


def flatten(root):
    for speaker in list(root.glob("*/*/*")):
        speaker.rename(root / f"{speaker.parent.name}-{speaker.name}".lower())


def convert(suffix, container, subtype="PCM_16", keep=False):
    def change(root):
        for path in list(root.rglob("*.WAV")):
            samples, rate = soundfile.read(path, dtype="float32" if subtype == "FLOAT" else "int16")
            if not keep:
                path.unlink()
            soundfile.write(path.with_suffix(suffix), samples, rate, subtype, format=container)

    return change


def edit_all(pattern, edit):
    return lambda root: [path.write_bytes(edit(path.read_bytes())) for path in root.rglob(pattern)]


def shorten(data):
    return data.replace(b"sample_coding -s3 pcm", b"sample_coding -s26 pcm,embedded-shorten-v2.00")


def shorten_beside_converted(root):
    convert(".WAV.wav", "WAV", keep=True)(root)
    edit_all("*.WAV", shorten)(root)


def litter(root):
    shutil.copytree(root / "TRAIN", root / "__MACOSX/TRAIN")
    for path in list(root.glob("T*/*/*/*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    for name in ("train_data.csv", "README.DOC", "TRAIN/DR1/MAAX9/notes.wav", "backup.zip"):
        (root / name).write_text("stray")
    (root / "TRAIN/loop").symlink_to(root)


def nest(root):
    deep = root.parent / "lisa/data/timit/raw"
    deep.mkdir(parents=True)
    root.rename(deep / "TIMIT")


FORMS = {
    "lower case": lambda root: rename_all(root, str.lower),
    "mixed case": lambda root: rename_all(root, str.title),
    "nested": nest,
    "flat": flatten,
    "riff": convert(".WAV", "WAV"),
    "float": convert(".WAV", "WAV", "FLOAT"),
    "flac": convert(".flac", "FLAC"),
    "wav twins": convert(".WAV.wav", "WAV", keep=True),
    "sph twins": convert(".sph", "NIST", keep=True),
    "shorten beside converted": shorten_beside_converted,
    "bytes after sphere data": edit_all("*.WAV", lambda data: data + b"\x1a" * 100),
    "litter": litter,
    "crlf": edit_all("*.PHN", lambda data: data.replace(b"\n", b"\r\n")),
    "cr": edit_all("*.PHN", lambda data: data.replace(b"\n", b"\r")),
    "bom": edit_all("*.PHN", lambda data: data.decode().encode("utf-8-sig")),
    "utf-16": edit_all("*.PHN", lambda data: data.decode().encode("utf-16")),
    "upper-case labels": edit_all("*.PHN", bytes.upper),
    "tabs and blank lines": edit_all(
        "*.PHN", lambda data: data.replace(b" ", b"\t") + b"\n \n\x1a"
    ),
}


def contents(root):
    corpus = read_corpus(find_timit_tree(root))
    splits = {name: corpus.fingerprint(name) for name in corpus.splits}
    return corpus.kind, corpus.problems, splits, [u.dialect for u in corpus.split("train")]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_clean_corpus(corpus_root, corpus_copy, form):
    FORMS[form](corpus_copy)
    assert contents(corpus_copy.parent) == contents(corpus_root)


def test_a_messy_read_only_corpus_gives_the_same_run(speech, tiny, corpus_copy, monkeypatch):
    for form in ("wav twins", "utf-16", "lower case", "flat"):
        FORMS[form](corpus_copy)
    root = corpus_copy.rename(corpus_copy.with_name("josé's TIMIT (1), a=b"))
    monkeypatch.setenv("HOME", str(root.parent))
    for path in root.rglob("*"):
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    speech("train", *tiny, "hydra.run.dir=clean")
    speech("train", *tiny, f"data.root=~/{root.name}", "hydra.run.dir=messy")
    assert_same_run("clean", "messy")
    for key in ("hydra.run.dir", "data.cache_dir"):
        inside = speech("train", *tiny, f"data.root={root}", f"{key}={root}/new", fails=True)
        assert "never written to" in inside.err
    assert before == {path: path.stat().st_mtime_ns for path in root.rglob("*")}


def edit(suffix, change):
    def damage(root):
        path = root / f"{UTTERANCE}{suffix}"
        path.write_bytes(change(path.read_bytes()))

    return damage


def edit_lines(change):
    return edit(".PHN", lambda data: b"\n".join(change(data.splitlines())))


def rewrite(samples, rate=16000, subtype="FLOAT"):
    return lambda root: soundfile.write(
        root / f"{UTTERANCE}.WAV", samples, rate, subtype, format="WAV"
    )


def truncate_as(container):
    def damage(root):
        convert(".WAV", container)(root)
        edit(".WAV", lambda data: data[:-2000])(root)

    return damage


def leak(root):
    for suffix in (".WAV", ".PHN"):
        shutil.copy(next(root.glob(f"TEST/*/FDHC0/SX3{suffix}")), root / f"{UTTERANCE}{suffix}")


DAMAGE = {
    "truncated sphere": (edit(".WAV", lambda data: data[:-2]), "SX13.WAV: truncated"),
    "truncated riff": (truncate_as("WAV"), "SX13.WAV: truncated"),
    "truncated flac": (truncate_as("FLAC"), "SX13.WAV: truncated"),
    "empty file": (edit(".WAV", lambda data: b""), "SX13.WAV: an empty file"),
    "no samples": (rewrite(np.zeros(0)), "SX13.WAV: empty"),
    "all zeros": (rewrite(np.zeros(16000)), "SX13.WAV: empty"),
    "not audio": (edit(".WAV", lambda data: b"<html>"), "SX13.WAV: not audio"),
    "non-finite": (rewrite(np.full(16000, np.nan)), "SX13.WAV: holds non-finite"),
    "other rate": (rewrite(np.ones(16000), 8000), "SX13.WAV: sampled at 8000"),
    "too long": (rewrite(np.ones(121 * 16000), subtype="PCM_U8"), "SX13.WAV: longer than 120 s"),
    "shorten": (edit(".WAV", shorten), "SX13.WAV: shorten-compressed"),
    "no audio": (
        lambda root: (root / f"{UTTERANCE}.WAV").unlink(),
        "SX13.PHN: its audio file is missing",
    ),
    "no labels": (
        lambda root: (root / f"{UTTERANCE}.PHN").unlink(),
        "SX13.WAV: its .phn label file is missing",
    ),
    "empty labels": (edit_lines(lambda lines: []), "SX13.PHN: empty"),
    "unknown phone": (
        edit(".PHN", lambda data: data.replace(b"h#", b"zz", 1)),
        "SX13.PHN:1: unknown phone",
    ),
    "seconds": (
        edit_lines(lambda lines: [b"0 0.17 h#", *lines[1:]]),
        "SX13.PHN:1: '0.17' is not a time",
    ),
    "backwards": (
        edit_lines(lambda lines: [*lines[:4], b"9 5 s", *lines[5:]]),
        "SX13.PHN:5: times run backwards",
    ),
    "out of order": (edit_lines(lambda lines: [*lines, lines[0]]), "times run backwards"),
    "missing lines": (edit_lines(lambda lines: [*lines[:2], *lines[6:]]), "SX13.PHN:3: the"),
    "cut labels": (edit_lines(lambda lines: lines[:2]), "SX13.PHN:2: the labels end at"),
    "overrun": (edit_lines(lambda lines: [b"0 999999 h#"]), "does not fit audio"),
    "leak": (leak, "the same audio in two splits"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_each_kind_of_damage_is_named(speech, corpus_copy, kind):
    damage, message = DAMAGE[kind]
    damage(corpus_copy)
    report = speech("check", corpus_copy, fails=True).out
    assert "damage found (1)" in report and message in report


def test_all_damage_is_listed_and_can_be_skipped(speech, tiny, corpus_copy, trained_run):
    assert "No damage" in speech("check", corpus_copy).out
    DAMAGE["unknown phone"][0](corpus_copy)
    next(corpus_copy.glob("TEST/*/FDHC0/SX3.WAV")).unlink()
    root = f"data.root={corpus_copy}"
    for command in (
        ["train", *tiny, "hydra.run.dir=run"],
        ["evaluate", f"checkpoint={trained_run}"],
    ):
        error = speech(*command, root, fails=True).err
        assert all(text in error for text in ("SX13.PHN:1", "SX3.PHN", "data.skip_damaged=true"))
    speech("train", *tiny, root, "data.skip_damaged=true", "hydra.run.dir=run")
    speech("evaluate", "checkpoint=run", "hydra.run.dir=out", "report=false")
    assert read_results("out")["utterances"] == 5
    assert read_results("out")["notes"] == ["damaged files were skipped (2 faults)"]


def test_a_sample_with_files_missing_is_marked(real_data, tmp_path):
    skipped = shutil.ignore_patterns("*.sph", "si836.*")
    corpus = read_corpus(
        find_timit_tree(shutil.copytree(real_data / "timit-sample", tmp_path / "s", ignore=skipped))
    )
    assert corpus.deviations() == ["test has 31 utterances, not 32"]


@pytest.mark.parametrize("second", ["../again", "train"])
def test_two_corpora_under_one_root(speech, corpus_copy, second):
    shutil.copytree(corpus_copy / ("TRAIN" if second == "train" else ""), corpus_copy / second)
    assert "more than one corpus" in speech("check", corpus_copy.parent, fails=True).err


def test_an_archive_is_refused(speech):
    Path("data").mkdir()
    Path("data/timit_LDC93S1.tgz").touch()
    for command in (["check", "data"], ["check", "data/timit_LDC93S1.tgz"], ["train"]):
        assert "timit_LDC93S1.tgz: an archive. Unpack it" in speech(*command, fails=True).err


def test_small_slips_in_labels_are_counted():
    labels = parse_labels("0 100 h#\n150 400 ey\n390 390 ey\n390 1001 h#", "x", samples=1000)
    assert not labels.problems and labels.tolerated == {"gaps": 1, "overlaps": 1, "overruns": 1}


@given(
    st.lists(st.tuples(st.sampled_from(PHONES), st.integers(0, 5000)), min_size=1, max_size=20),
    st.sampled_from([" ", "\t", "   ", "\xa0"]),
    st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
    st.sampled_from([str.upper, str.lower, str.title]),
)
def test_any_spelling_of_valid_labels_parses_back(segments, space, newline, case):
    phones, edges = [p for p, _ in segments], np.cumsum([0, *(n for _, n in segments)]).tolist()
    rows = zip(edges, edges[1:], map(case, phones), strict=False)
    labels = parse_labels(newline.join(space.join(map(str, row)) for row in rows), "x", edges[-1])
    assert (labels.phones, labels.starts, labels.ends) == (phones, edges[:-1], edges[1:])
    assert not labels.problems and not labels.tolerated


FIELD = st.sampled_from(["0", "5", "900", "-1", "1e400", "nan", "1.5", "aa", "h#"]) | st.text(
    max_size=3
)


@given(st.lists(st.lists(FIELD, max_size=4).map(" ".join), max_size=5).map("\n".join))
def test_any_text_gives_ordered_labels_or_named_problems(text):
    labels = parse_labels(text, "x.phn", 1000)
    assert all(problem.startswith("x.phn:") for problem in labels.problems)
    assert labels.problems or (labels.phones and labels.starts == sorted(labels.starts))


def test_an_overrun_inside_the_last_pause_is_tolerated():
    text = "0 100 h#\n100 9000 ey\n9000 30000 h#"
    labels = parse_labels(text, "x", samples=10000)
    assert (labels.problems, labels.ends) == ([], [100, 9000, 10000])
    assert parse_labels(text, "x", samples=7000).problems
    assert parse_labels(text, "x", samples=10000, pause_may_overrun=False).problems


def repeat_within_train(root):
    for suffix in (".WAV", ".PHN"):
        shutil.copy(root / f"{UTTERANCE}{suffix}", root / f"TRAIN/DR1/MAAX9/SX99{suffix}")


def edit_a_copy(root):
    convert(".sph", "NIST", keep=True)(root)
    path = root / f"{UTTERANCE}.sph"
    soundfile.write(path, soundfile.read(path)[0][::-1], 16000, format="NIST")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (repeat_within_train, "SX99.WAV (train): the same audio twice"),
        (edit_a_copy, "SX13.sph: differs from SX13.WAV"),
    ],
)
def test_repeated_and_edited_audio_is_named_and_marks_the_results(
    speech, corpus_copy, change, message
):
    change(corpus_copy)
    assert message in speech("check", corpus_copy).out
    assert "repeated or has copies" in read_corpus(find_timit_tree(corpus_copy)).deviations()[0]


def test_the_audio_index_notices_changes_and_its_own_damage(corpus_copy):
    def check():
        return read_corpus(find_timit_tree(corpus_copy), cache_dir=Path("cache"))

    clean, audio = check().fingerprint("train"), corpus_copy / f"{UTTERANCE}.WAV"
    (index,) = Path("cache").iterdir()
    index.write_bytes(
        index.read_bytes().replace(check().split("train")[0].digest.encode(), b"0" * 32)
    )
    assert check().fingerprint("train") == clean
    before = audio.stat()
    audio.write_bytes(audio.read_bytes()[:-2] + b"\x11\x11")
    os.utime(audio, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert check().fingerprint("train") != clean
