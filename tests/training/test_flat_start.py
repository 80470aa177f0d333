"""Training on words alone, and on phone sets of the user's own."""

import json
import unicodedata
from pathlib import Path

import layouts
import numpy as np
import pytest
import torch
from conftest import SMALL_MGRU, TINY_MGRU, assert_same_run, read_last, read_results, to_ipa
from praatio import textgrid

from speech import Recognizer, evaluate, load_config, train
from speech.audio.sharpening import sharpened, spectral_change
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.training.flat_start.gmm import Mixtures, log_likelihoods
from speech.training.flat_start.targets import FlatStartTargets


def in_ipa(phone):
    return unicodedata.normalize("NFC", to_ipa(phone))


@pytest.fixture(scope="module")
def splits(learnable):
    return read_corpus(find_timit_tree(Path(learnable[0].removeprefix("data.root=")))).splits


def own_corpus(folder, splits, write):
    for name in ("train", "dev", "test"):
        write(folder / "corpus" / name, splits[name])
    return [f"data.root={folder / 'corpus'}", "data=folder", "report=false"]


@pytest.fixture(scope="module")
def words_only(tmp_path_factory, learnable, splits):
    folder = tmp_path_factory.mktemp("words")
    every = [utterance for members in splits.values() for utterance in members]
    dictionary = layouts.write_dictionary(folder / "words.dict", every, in_ipa)
    return [
        *learnable,
        *own_corpus(folder, splits, layouts.as_folder),
        f"data.dictionary={dictionary}",
    ]


@pytest.fixture(scope="module")
def flat_started(words_only, tmp_path_factory):
    config = load_config(*words_only, *SMALL_MGRU, "report=true")
    return train(config, tmp_path_factory.mktemp("flat")), config


def test_words_alone_give_a_recogniser(flat_started, splits):
    results = evaluate(flat_started[0].folder)
    said = sum(to_ipa(phone) != "sil" for u in splits["test"] for phone in u.phones)
    assert (results.protocol, results.reference_phones) == ("dictionary", said)
    assert results.per < 40 and results.frame_accuracy is None and not results.too_short_for_ctc


@pytest.mark.parametrize("layout", layouts.WORD_LAYOUTS)
def test_it_aligns_each_layout_with_sharp_word_edges(speech, flat_started, splits, layout):
    (run, config), some = flat_started, splits["test"]
    layout(Path("in"), some)
    speech("align", run.folder, "in", "--dictionary", config.data.dictionary, "--out", "out")
    found = []
    for path in Path("out").rglob("*.TextGrid"):
        grid = textgrid.openTextgrid(str(path), False)
        assert all(" - " in name for name in grid.tierNames) == (layout in layouts.WORD_LAYOUTS[2:])
        tiers = (grid.getTier(name) for name in grid.tierNames if name.endswith("words"))
        found += [
            (word.label.lower(), word.end - word.start) for tier in tiers for word in tier.entries
        ]
    true = sorted((w, (end - start) / 16000) for u in some for w, start, end in layouts.words_of(u))
    assert [word for word, _ in sorted(found)] == [word for word, _ in true]
    assert np.median([abs(a[1] - b[1]) for a, b in zip(sorted(found), true, strict=True)]) < 0.02


@pytest.mark.parametrize("loss", ["frame", "joint"])
def test_a_run_stopped_while_realigning_resumes_exactly(speech, words_only, monkeypatch, loss):
    options = [
        *words_only,
        *TINY_MGRU,
        f"loss={loss}",
        "trainer.max_epochs=3",
        "trainer.batch_size=24",
    ]
    options += [
        "realign.every_epochs=1",
        "realign.rounds=2",
        "realign.sharpen=true",
        "features.deltas=0",
        "trainer.save_every_steps=1",
    ]
    speech("train", *options, "hydra.run.dir=whole")
    calls, align = [], FlatStartTargets.align

    def dying(self, utterance, model=None, *others):
        calls.append(model is not None)
        if sum(calls) == 96 + 40:  # in the second realignment
            raise KeyboardInterrupt
        return align(self, utterance, model, *others)

    monkeypatch.setattr(FlatStartTargets, "align", dying)
    speech("train", *options, "hydra.run.dir=run", fails=True)
    assert len(read_last("run")["resume"]["callbacks"]["Realigning"]["alignments"]["counts"]) == 96
    speech("train", "resume=run", "data.cache_dir=another")
    assert_same_run("whole", "run")
    torch.testing.assert_close(
        *(read_last(run)["decoder"]["log_priors"] for run in ("whole", "run"))
    )


def test_ctc_needs_no_alignment_and_guesses_are_counted(speech, words_only):
    options = [*words_only, *TINY_MGRU, "data.dictionary=null", "loss=ctc", "trainer.max_steps=1"]
    assert "rounds" not in speech("train", *options, "hydra.run.dir=run").err
    guessed = dict(
        line.split("\t") for line in Path("run/guessed_words.dict").read_text().splitlines()
    )
    root = Path(read_results("run")["config"]["data"]["root"])
    words = [w for lab in root.glob("dev/*/*.lab") for w in lab.read_text().lower()[:-1].split()]
    assert read_results("run")["guessed_words"] == sum(word in guessed for word in words) > 0
    speech("train", *options, "data.dictionary=run/guessed_words.dict", "hydra.run.dir=again")
    assert read_results("again")["guessed_words"] == 0
    assert read_results("again")["by_utterance"] == read_results("run")["by_utterance"]


def test_a_model_in_cmudicts_phones_is_scored_on_timits_labels(
    speech, words_only, learnable, splits
):
    speech(
        "train",
        *words_only,
        *TINY_MGRU,
        "data.dictionary=null",
        "loss=ctc",
        "trainer.max_steps=1",
        "hydra.run.dir=run",
    )
    root = learnable[0].removeprefix("data.root=")
    results = evaluate(
        "run", folder="out", data={"root": root}, protocol="no_silence", report=False
    )
    heard = {
        word for line in Path("out/hyp.trn").read_text().splitlines() for word in line.split()[:-1]
    }
    assert heard and all(phone.islower() for phone in heard) and not heard & {"ao", "zh", "sil"}
    assert set(results.unseen_phones) <= {"dx"} and results.frame_accuracy is None


def test_ipa_textgrids_train_and_come_back_in_that_ipa(speech, learnable, splits, tmp_path):
    def write(root, utterances):
        rare = {"s": "ɬ"} if root.name == "test" else {}
        layouts.as_phone_textgrids(
            root, utterances, lambda p: rare.get(p) or unicodedata.normalize("NFD", to_ipa(p))
        )

    speech(
        "train", *learnable, *own_corpus(tmp_path, splits, write), *SMALL_MGRU, "hydra.run.dir=run"
    )
    assert read_results("run")["per"] < 35 and read_results("run")["boundary_accuracy"]["20ms"] > 85
    assert "no such phones: ɬ" in speech("evaluate", "run", "hydra.run.dir=out").out
    assert "ɬ" in Path("out/report.html").read_text(encoding="utf-8")
    known = {in_ipa(phone) for u in splits["train"] for phone in u.phones}
    audio = splits["test"][0].audio
    heard = json.loads(speech("transcribe", "run", audio, "--format", "json").out)["phones"]
    assert {segment["phone"] for segment in heard} < known
    assert set(Recognizer.load("run").posteriorgram(audio).phones) == known
    assert Recognizer.load("run").align(audio, "she").phones[1].phone in ("ʃ", "i")
    assert "not 39" in speech("transcribe", "run", audio, "--phones", "39", fails=True).err


def test_init_from_onto_another_inventory_keeps_the_shared_outputs(
    speech, trained_run, splits, tmp_path
):
    def write(root, utterances):
        layouts.as_phone_textgrids(root, utterances[:16], lambda p: "ɬ" if p == "s" else to_ipa(p))

    options = [f"init_from={trained_run}", "trainer.max_steps=1", "optimizer.lr=1e-12"]
    speech("train", *own_corpus(tmp_path, splits, write), *options, "hydra.run.dir=run")
    old, new = torch.load(trained_run / "checkpoints/best.pt", weights_only=True), read_last("run")

    def rows(checkpoint, phone):
        return checkpoint["net"]["output.weight"].unflatten(0, (-1, 3))[
            checkpoint["phones"].index(phone)
        ]

    torch.testing.assert_close(new["net"]["layers.0.recurrent"], old["net"]["layers.0.recurrent"])
    torch.testing.assert_close(rows(new, "ʃ"), rows(old, "sh"))
    torch.testing.assert_close(rows(new, "sil"), rows(old, "h#"))
    assert not any(torch.allclose(rows(new, "ɬ"), rows(old, phone)) for phone in old["phones"])


def test_the_mixtures_score_as_gaussians_do():
    frames = torch.randn(2, 3, 4000, 4) * torch.tensor([1.0, 2, 1, 3]) + torch.randn(2, 3, 1, 4)
    observed = torch.cat([frames, frames**2, torch.ones(2, 3, 4000, 1)], dim=-1)
    found = log_likelihoods(Mixtures(observed.sum(2)).scorer(), observed[0, 0, :5])
    gaussians = torch.distributions.Normal(frames.mean(2), frames.std(2))
    expected = gaussians.log_prob(frames[0, 0, :5, None, None]).sum(-1) + np.log(
        (2 * np.pi) ** 2 / 3
    )
    torch.testing.assert_close(found, expected.mT, atol=0.1, rtol=0.01)


def test_sharpening_moves_a_boundary_to_the_change_but_not_one_into_silence():
    log_mel = np.repeat([[0.0, 3], [3, 0], [0, 0], [-9, -9]], [12, 10, 9, 9], axis=0)
    found = sharpened(
        np.array([0, 10, 23, 33]), np.array([False, False, False, True]), spectral_change(log_mel)
    )
    assert found == pytest.approx([0, 12, 22, 33], abs=0.3)
    assert sharpened(np.array([0]), np.array([True]), np.ones(40)) == [0]
