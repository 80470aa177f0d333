import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import layouts
import numpy as np
import pytest
import torch
from conftest import TINY_MGRU, read_last, read_results

from speech import SpeechError
from speech.data.batches import TrainingBatches
from speech.data.corpora.combining import add_other_corpora
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.corpora.settings import DataSettings, OtherCorpus
from speech.data.corpora.sources import locate_corpus
from speech.data.dataset import TrainingSet
from speech.data.feature_cache import FeatureCache
from speech.data.settings import AugmentSettings
from speech.data.targets import TrainingTargets
from speech.features.build import build_extractor
from speech.features.settings import FeatureSettings
from speech.heads.targets import IGNORE_INDEX
from speech.model.model import Model
from speech.training.parts import new_head


@pytest.fixture(scope="module")
def spoken(corpus_root):
    return read_corpus(find_timit_tree(corpus_root)).splits


def read(root, source="auto", **changes):
    settings = DataSettings(source, str(root), None, **changes)
    return add_other_corpora(read_corpus(locate_corpus(settings), settings), settings)


def training_set(utterances, **augment):
    extractor = build_extractor(FeatureSettings(), torch.device("cpu"))
    cache, head = FeatureCache(Path("cache"), extractor), new_head({})
    model = Model(extractor, cache.cmvn(utterances), torch.nn.Identity(), head, None)
    targets = TrainingTargets(utterances, head.inventory)
    return TrainingSet(targets, cache, model, AugmentSettings(**augment))


def test_another_format_joins_the_training_set_in_the_first_ones_phones(
    speech, spoken, unheard, base_arguments
):
    layouts.as_kaldi(Path("more"), unheard)
    dictionary = layouts.write_dictionary("words.dict", unheard)
    other = "+data.others.more={root:more,weight:2,split:all}", f"data.dictionary={dictionary}"
    options = *base_arguments, *TINY_MGRU, *other, "augment=none", "realign.rounds=2"
    speech("train", *options, "hydra.run.dir=whole")
    speech("train", *options, "hydra.run.dir=run", "trainer.max_steps=3")
    Path("more").rename("moved")
    speech("train", "resume=run", "trainer.max_steps=null", "data.others.more.root=moved")
    last = read_last("run")
    torch.testing.assert_close(last["net"], read_last("whole")["net"], rtol=0, atol=0)
    assert last["run"]["step"] == 2 * -(-(len(spoken["train"]) + 2 * len(unheard)) // 4)
    assert len(last["phones"]) == 61
    assert {u.speaker for u in unheard} <= set(last["run"]["corpus"]["train_speakers"])
    assert "the training set also has the corpus 'more'" in read_results("run")["notes"]
    shutil.rmtree("moved")
    assert "PER" in speech("evaluate", "checkpoint=run", "report=false").out


def test_new_phones_are_added_but_not_to_timits_and_held_out_audio_is_refused(
    corpus_root, spoken, unheard
):
    layouts.as_phone_textgrids(Path("first"), spoken["train"], str.upper)
    layouts.as_phone_textgrids(Path("second"), unheard, lambda p: "ʘ" if p[0] in "aei" else p)
    second = {"second": OtherCorpus("second", split="all")}
    alone, both = read("first"), read("first", others=second)
    assert {"ʘ", *alone.inventory.phones} <= set(both.inventory.phones)
    assert len({phone.lower() for phone in both.inventory.phones}) == len(both.inventory)
    assert both.fingerprint("test") == alone.fingerprint("test")
    with pytest.raises(SpeechError, match="phones that TIMIT lacks: ʘ"):
        read(corpus_root, others=second)
    with pytest.raises(SpeechError, match="shares audio with the dev or test split"):
        read("first", others={"again": OtherCorpus("first", split="all")})


@pytest.mark.parametrize("seconds", [None, 4])
def test_each_utterance_comes_as_often_as_its_weight(spoken, seconds):
    weights = [1, 2, 0.25, 1.5] * 3
    utterances = [replace(u, weight=w) for u, w in zip(spoken["train"], weights, strict=True)]
    batches = TrainingBatches(training_set(utterances), 3, seed=1, batch_seconds=seconds)
    feeds = [feed for epoch in range(1, 41) for feed in batches.epoch(epoch)]
    counts = Counter(name for feed in feeds for name in feed["ids"])
    assert [counts[u.id] / 40 for u in utterances] == pytest.approx(weights, abs=0.26)
    assert max(feed["features"][..., 0].numel() for feed in feeds) <= 100 * (seconds or 99)


def test_a_phone_that_was_mispronounced_has_no_label(spoken):
    whole = spoken["train"][0]
    at = [index for index, phone in enumerate(whole.phones) if phone != "h#"][2]
    examples = (training_set([u]) for u in (whole, replace(whole, mispronounced=(2,))))
    plain, masked = (own.example(0, np.random.default_rng(0)).labels for own in examples)
    centres = 160 * np.arange(len(plain))
    inside = (whole.starts[at] <= centres) & (centres < whole.ends[at])
    assert inside.any() and (masked == np.where(inside, IGNORE_INDEX, plain)).all()


def test_excerpts_hold_as_much_audio(spoken):
    examples = training_set(spoken["train"], excerpt_probability=1.0, excerpt_frames=(20, 20))
    lengths = torch.cat([feed["lengths"] for feed in TrainingBatches(examples, 4, seed=1).epoch(1)])
    assert set(lengths.tolist()) == {20}
    assert lengths.sum() == pytest.approx(examples.frame_counts.sum(), rel=0.1)


def test_an_excerpt_is_normalised_more_like_one_that_was_heard_alone(sample_dev):
    extractor, errors = build_extractor(FeatureSettings(), torch.device("cpu")), []
    for samples in (utterance.read() for utterance in sample_dev):
        part, alone = extractor(samples).numpy()[:60], extractor(samples[:9600]).numpy()[:60]
        errors.append([np.median(abs(own - alone)) for own in (extractor.recentred(part), part)])
    assert np.divide(*np.mean(errors, 0)) < 0.85


def test_noise_and_music_alone_are_labelled_as_silence(spoken):
    tone = np.sin(2 * np.pi * 3000 * np.arange(8000) / 16000)
    layouts.write_audio(Path("noises/deep/tone.wav"), tone / 2)
    sounds = {"sound_folder": str(Path("noises").resolve()), "sound_probability": 0.5}
    examples = training_set(
        spoken["train"][:4], variants=8, speechless_probability=1.0, music_probability=0.5, **sounds
    )
    silence, kinds = examples.model.inventory.silence, Counter()
    for seed in range(40):
        example = examples.example(0, np.random.default_rng(seed))
        if (example.labels == silence).all():
            assert example.phones.tolist() == [silence]
            kinds["tone" if example.features[5:-5].std(0).min() < 0.02 else "music"] += 1
    assert kinds["tone"] > 4 and kinds["music"] > 4 and kinds.total() < 40


def test_recorded_noise_needs_its_folder(speech, tiny):
    error = speech("train", *tiny, "augment.sound_probability=0.5", fails=True).err
    assert "augment.sound_folder (None) has none" in error


def test_schwa_is_a_phone_of_its_own_and_is_scored_as_ah(spoken):
    layouts.as_folder(Path("corpus"), spoken["train"])
    for labels in Path("corpus").rglob("*.lab"):
        labels.write_text("above her brother")
    corpus = read("corpus", schwa=True)
    phones = corpus.split("train")[0].phones
    assert " ".join(phones) == "AX B AH V HH ER B R AH DH AXR"
    assert corpus.inventory.scored(phones) == list(read("corpus").split("train")[0].phones)
    assert [corpus.inventory.fold(phone, "ipa") for phone in ("AX", "AH", "AXR")] == [*"əʌɚ"]


def test_speechocean_gives_the_experts_phones_and_keeps_speakers_unheard(spoken):
    utterances = [replace(u, speaker=f"{n:04}") for n, u in enumerate(spoken["train"])]
    layouts.as_kaldi(Path("so/train"), utterances[:10])
    layouts.as_kaldi(Path("so/test"), utterances[10:])
    words = [
        {"text": "WE", "phones": "W IY0", "phones-accuracy": [2.0, 1.6]},
        {"text": "ARE", "phones": ["AA1", "R"], "phones-accuracy": [1.8, 0]},
    ]
    scores = Path("so/resource/scores.json")
    scores.parent.mkdir()
    scores.write_text(json.dumps({u.id: {"total": 8, "words": words} for u in utterances[1:]}))
    corpus = read("so", "speechocean")
    assert [len(corpus.split(name)) for name in ("train", "dev", "test")] == [5, 4, 2]
    first = corpus.split("train")[0]
    assert (first.phones, first.mispronounced) == (("W", "IY", "AA", "R"), (1, 3))
    assert f"lacks scores of {utterances[0].id}" in corpus.problems[0]
    scores.write_text('{"a": {"words": [{"text": "WE"}]}}')
    with pytest.raises(SpeechError, match=r"scores.json: is not .* at a.words.0.phones"):
        read("so", "speechocean")
