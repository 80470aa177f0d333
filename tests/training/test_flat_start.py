"""Training on corpora without phone times, and on phone sets other than TIMIT's."""

import json
import unicodedata
from dataclasses import replace
from pathlib import Path

import layouts
import numpy as np
import pytest
import torch
from conftest import SMALL_MGRU, TIMIT, TINY_MGRU, assert_same_run, read_last, read_results, to_ipa
from praatio import textgrid

from speech import Recognizer, SpeechError, evaluate, load_config, train
from speech.audio import SAMPLE_RATE
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.feature_cache import FeatureCache
from speech.decoding.boundaries import measure_spectral_change, sharpen_boundaries
from speech.features.build import build_extractor
from speech.features.settings import FeatureSettings
from speech.text.arpabet import CMUDICT_PHONES
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import build_inventory
from speech.training.flat_start.hmm_gmm import GMMStatistics
from speech.training.flat_start.targets import FlatStartTargets
from speech.training.settings import RealignSettings

# One step of CTC, with the built-in English dictionary in place of the corpus's.
CTC_WITH_CMUDICT = [*TINY_MGRU, "data.dictionary=null", "loss=ctc", "trainer.max_steps=1"]
MULTI_SPEAKER_LAYOUTS = [layouts.as_long_textgrids, layouts.as_kaldi]


def to_composed_ipa(phone):
    return unicodedata.normalize("NFC", to_ipa(phone))


def write_corpus(folder, splits, write_split):
    """Write each split with `write_split(root, utterances)`, and return the options to read it."""
    for name in ("train", "dev", "test"):
        write_split(folder / "corpus" / name, splits[name])
    return [f"data.root={folder / 'corpus'}", "data=folder", "report=false"]


@pytest.fixture(scope="module")
def timed_root(learnable):
    """The folder of the generated corpus in TIMIT's layout, which has phone times.

    `learnable`, from conftest.py, is the options of a run on that corpus.
    """
    return Path(learnable[0].removeprefix("data.root="))


@pytest.fixture(scope="module")
def splits(timed_root):
    return read_corpus(find_timit_tree(timed_root)).splits


@pytest.fixture(scope="module")
def words_only(tmp_path_factory, learnable, splits):
    """Options to train on the same speech with word transcripts and an IPA dictionary."""
    folder = tmp_path_factory.mktemp("words")
    utterances = [utterance for split in splits.values() for utterance in split]
    dictionary = layouts.write_dictionary(folder / "words.dict", utterances, to_composed_ipa)
    corpus_options = write_corpus(folder, splits, layouts.as_folder)
    return [*learnable, *corpus_options, f"data.dictionary={dictionary}"]


@pytest.fixture(scope="module")
def flat_start_config(words_only):
    return load_config(*words_only, *SMALL_MGRU, "report=true")


@pytest.fixture(scope="module")
def flat_start_run(flat_start_config, tmp_path_factory):
    """The folder of a run that has learnt from the word transcripts."""
    return train(flat_start_config, tmp_path_factory.mktemp("flat")).folder


@pytest.mark.slow
def test_words_alone_give_a_recogniser(flat_start_run, splits):
    results = evaluate(flat_start_run)
    phones = [phone for utterance in splits["test"] for phone in utterance.phones]
    assert results.protocol == "dictionary"
    assert results.reference_phones == sum(to_ipa(phone) != "sil" for phone in phones)
    assert results.per < 40
    assert results.frame_accuracy is None
    assert not results.too_short_for_ctc


@pytest.mark.slow
@pytest.mark.parametrize("write_layout", layouts.WORD_LAYOUTS)
def test_a_flat_start_model_aligns_each_layout_with_accurate_word_durations(
    speech, flat_start_run, flat_start_config, splits, write_layout
):
    write_layout(Path("in"), splits["test"])
    dictionary = flat_start_config.data.dictionary
    speech("align", flat_start_run, "in", "--dictionary", dictionary, "--out", "out")

    aligned = []
    for path in Path("out").rglob("*.TextGrid"):
        grid = textgrid.openTextgrid(str(path), includeEmptyIntervals=False)
        tiers_name_speakers = all(" - " in name for name in grid.tierNames)
        assert tiers_name_speakers == (write_layout in MULTI_SPEAKER_LAYOUTS)
        for tier in grid.tiers:
            if tier.name.endswith("words"):
                aligned += [(word.label.lower(), word.end - word.start) for word in tier.entries]
    reference = [
        (word, (end - start) / SAMPLE_RATE)
        for utterance in splits["test"]
        for word, start, end in layouts.words_of(utterance)
    ]
    aligned_words, aligned_durations = zip(*sorted(aligned), strict=True)
    reference_words, reference_durations = zip(*sorted(reference), strict=True)
    assert aligned_words == reference_words
    assert np.median(np.abs(np.subtract(aligned_durations, reference_durations))) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["frame", "joint"])
def test_a_run_stopped_while_realigning_resumes_exactly(speech, words_only, monkeypatch, loss):
    utterance_count = 96  # In the training split.
    options = [
        *words_only,
        *TINY_MGRU,
        f"loss={loss}",
        "features.deltas=0",
        "trainer.max_epochs=3",
        "trainer.batch_size=24",
        "trainer.save_every_steps=1",
        "realign.every_epochs=1",
        "realign.rounds=2",
        "realign.sharpen=true",
    ]
    speech("train", *options, "hydra.run.dir=whole")

    original_align = FlatStartTargets.align
    realigned_count = 0

    def align_until_interrupted(self, utterance, model=None, *arguments):
        nonlocal realigned_count
        if model is not None:
            realigned_count += 1
        if realigned_count == utterance_count + 40:  # Part-way through the second realignment.
            raise KeyboardInterrupt
        return original_align(self, utterance, model, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(FlatStartTargets, "align", align_until_interrupted)
        speech("train", *options, "hydra.run.dir=run", fails=True)
    saved_alignments = read_last("run")["resume"]["callbacks"]["Realigning"]["alignments"]
    assert len(saved_alignments["counts"]) == utterance_count

    speech("train", "resume=run", "data.cache_dir=another")  # The GMMs must not need the cache.
    assert_same_run("whole", "run")
    torch.testing.assert_close(
        read_last("whole")["decoder"]["log_priors"], read_last("run")["decoder"]["log_priors"]
    )


@pytest.mark.slow
def test_ctc_needs_no_flat_start_and_oov_words_are_counted(speech, words_only):
    options = [*words_only, *CTC_WITH_CMUDICT]
    log = speech("train", *options, "hydra.run.dir=run").err
    assert "rounds" not in log  # A flat start logs its number of rounds.

    results = read_results("run")
    g2p_lines = Path("run/guessed_words.dict").read_text().splitlines()
    g2p_pronunciations = dict(line.split("\t") for line in g2p_lines)
    dev_words = []
    for transcript in Path(results["config"]["data"]["root"]).glob("dev/*/*.lab"):
        dev_words += transcript.read_text().lower().removesuffix(".").split()
    assert results["guessed_words"] == sum(word in g2p_pronunciations for word in dev_words) > 0

    speech("train", *options, "data.dictionary=run/guessed_words.dict", "hydra.run.dir=again")
    assert read_results("again")["guessed_words"] == 0
    assert read_results("again")["by_utterance"] == results["by_utterance"]


@pytest.mark.slow
def test_a_model_in_cmudicts_phones_is_scored_on_timits_labels(speech, words_only, timed_root):
    speech("train", *words_only, *CTC_WITH_CMUDICT, "hydra.run.dir=run")
    results = evaluate(
        "run", folder="out", data={"root": str(timed_root)}, protocol="no_silence", report=False
    )

    hypothesis_phones = set()
    for line in Path("out/hyp.trn").read_text().splitlines():
        hypothesis_phones.update(line.split()[:-1])  # The last field is the utterance's id.
    assert hypothesis_phones
    assert all(phone.islower() for phone in hypothesis_phones)
    assert not hypothesis_phones & {"ao", "zh", "sil"}
    assert set(results.unseen_phones) <= {"dx"}
    assert results.frame_accuracy is None


@pytest.mark.slow
def test_a_model_trained_on_ipa_textgrids_answers_in_that_ipa(speech, learnable, splits, tmp_path):
    def write_split(root, utterances):
        def spell(phone):
            if root.name == "test" and phone == "s":
                return "ɬ"  # A phone that training never sees.
            return unicodedata.normalize("NFD", to_ipa(phone))

        layouts.as_phone_textgrids(root, utterances, spell)

    corpus_options = write_corpus(tmp_path, splits, write_split)
    speech("train", *learnable, *corpus_options, *SMALL_MGRU, "hydra.run.dir=run")
    assert read_results("run")["per"] < 35
    assert read_results("run")["boundary_accuracy"]["20ms"] > 85
    assert "no such phones: ɬ" in speech("evaluate", "run", "hydra.run.dir=out").out
    assert "ɬ" in Path("out/report.html").read_text(encoding="utf-8")

    training_phones = {
        to_composed_ipa(phone) for utterance in splits["train"] for phone in utterance.phones
    }
    audio = splits["test"][0].audio
    segments = json.loads(speech("transcribe", "run", audio, "--format", "json").out)["phones"]
    assert {segment["phone"] for segment in segments} < training_phones
    recognizer = Recognizer.load("run")
    assert set(recognizer.posteriorgram(audio).phones) == training_phones
    assert recognizer.align(audio, "she").phones[1].phone in ("ʃ", "i")
    assert "not 39" in speech("transcribe", "run", audio, "--phones", "39", fails=True).err


def test_init_from_onto_another_inventory_keeps_the_shared_outputs(
    speech, trained_run, splits, tmp_path
):
    def write_split(root, utterances):
        layouts.as_phone_textgrids(
            root, utterances[:16], lambda phone: "ɬ" if phone == "s" else to_ipa(phone)
        )

    def get_output_weights(checkpoint, phone):
        states_per_phone = 3
        weights_by_phone = checkpoint["net"]["output.weight"].unflatten(0, (-1, states_per_phone))
        return weights_by_phone[checkpoint["phones"].index(phone)]

    options = [f"init_from={trained_run}", "trainer.max_steps=1", "optimizer.lr=1e-12"]
    speech("train", *write_corpus(tmp_path, splits, write_split), *options, "hydra.run.dir=run")
    timit_model = torch.load(trained_run / "checkpoints/best.pt", weights_only=True)
    ipa_model = read_last("run")

    torch.testing.assert_close(
        ipa_model["net"]["layers.0.recurrent"], timit_model["net"]["layers.0.recurrent"]
    )
    for ipa_phone, timit_phone in [("ʃ", "sh"), ("sil", "h#")]:
        torch.testing.assert_close(
            get_output_weights(ipa_model, ipa_phone), get_output_weights(timit_model, timit_phone)
        )
    new_phone_weights = get_output_weights(ipa_model, "ɬ")
    for timit_phone in timit_model["phones"]:
        assert not torch.allclose(new_phone_weights, get_output_weights(timit_model, timit_phone))


def test_a_transcript_too_long_for_its_audio_is_named_and_spread_evenly(corpus_root, caplog):
    timed_utterances = read_corpus(find_timit_tree(corpus_root)).split("train")[:2]
    normal, overlong = (replace(utterance, times=None) for utterance in timed_utterances)
    overlong = replace(overlong, phones=overlong.phones * 20)
    cache = FeatureCache(Path("cache"), build_extractor(FeatureSettings(), torch.device("cpu")))
    cache.fill([normal, overlong])

    targets = FlatStartTargets([normal, overlong], TIMIT, None, cache)
    targets.start_flat(RealignSettings(rounds=2))
    assert f"more phones than fit their audio. Check them: {overlong.id}" in caplog.text
    assert np.ptp(np.diff(targets[overlong].edges)) <= 1
    assert np.ptp(np.diff(targets[normal].edges)) > 1

    with pytest.raises(SpeechError, match="Every transcript has too many phones"):
        FlatStartTargets([overlong], TIMIT, None, cache).start_flat(RealignSettings(rounds=2))


@pytest.mark.slow
def test_the_audio_decides_among_readings_and_annotations(splits):
    utterances = splits["train"]
    lexicon = Lexicon(layouts.write_dictionary("words.dict", utterances))
    inventory = build_inventory(lexicon.phones | set(CMUDICT_PHONES))
    untimed_utterances = []
    for utterance in utterances:
        words = layouts.text_of(utterance)
        phones = tuple(phone for word in words.split() for phone in lexicon.look_up(word)[0])
        untimed_utterances.append(
            replace(utterance, words=words, phones=phones, times=None, from_dictionary=True)
        )
    cache = FeatureCache(Path("cache"), build_extractor(FeatureSettings(), torch.device("cpu")))
    cache.fill(untimed_utterances)
    targets = FlatStartTargets(untimed_utterances, inventory, lexicon, cache)
    targets.start_flat(RealignSettings(rounds=8, gaussians=1))

    def align(transcript):
        alignment = targets.align(replace(untimed_utterances[0], words=transcript))
        return [phone for phone in alignment.phones if phone != inventory.silence]

    words = untimed_utterances[0].words
    first_word, other_words = words.split(maxsplit=1)
    spoken_phones = align(words)
    assert align(f"HOST: {words} [laughter] (for $4.99) [スーツ]") == spoken_phones
    assert align(f"[{first_word}] {other_words}") == spoken_phones

    # The first reading of "VIII" is "eight", and "eighth" is another.
    lexicon.user_entries["eighth"] = lexicon.look_up(first_word)
    assert align(f"VIII {other_words}") == spoken_phones


def test_the_gmms_give_gaussian_log_likelihoods():
    state_count = 2
    gaussian_count = 3
    dim = 4
    deviations = torch.tensor([1.0, 2, 1, 3])
    features = torch.randn(state_count, gaussian_count, 4000, dim) * deviations
    features += torch.randn(state_count, gaussian_count, 1, dim)
    observations = torch.cat([features, features**2, torch.ones_like(features[..., :1])], dim=-1)

    gmms = GMMStatistics(observations.sum(2)).estimate_gmms()
    scores = gmms.score_gaussians(observations[0, 0, :5])

    gaussians = torch.distributions.Normal(features.mean(2), features.std(2))
    log_densities = gaussians.log_prob(features[0, 0, :5, None, None]).sum(-1)
    omitted_constant = dim / 2 * np.log(2 * np.pi)
    expected_scores = log_densities + np.log(1 / gaussian_count) + omitted_constant
    torch.testing.assert_close(scores, expected_scores.mT, atol=0.1, rtol=0.01)


def test_sharpening_moves_a_boundary_to_the_spectral_change_unless_silence_follows():
    spectra = [[0.0, 3], [3, 0], [0, 0], [-9, -9]]
    log_mel = np.repeat(spectra, [12, 10, 9, 9], axis=0)  # It changes at frames 12, 22 and 31.
    is_silence = np.array([False, False, False, True])

    starts = sharpen_boundaries(
        np.array([0, 10, 23, 33]), is_silence, measure_spectral_change(log_mel)
    )

    assert starts == pytest.approx([0, 12, 22, 33], abs=0.3)


def test_sharpening_leaves_a_single_phone_alone():
    assert sharpen_boundaries(np.array([0]), np.array([True]), np.ones(40)) == [0]
