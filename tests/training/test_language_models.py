"""Adapting and training for another language, on speech that eSpeak NG generates."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from conftest import TINY_MGRU, read_last

from benchmarks import languages as languages_benchmark
from benchmarks.spoken_sentences import speak
from speech import Recognizer, adapt, load_config
from speech.audio.reading import read_audio
from speech.model.model import Model
from speech.text.textgrid import read_textgrid
from speech.training.adaptation import fine_tuner
from speech.training.adaptation.corrections import align_phones_to_words, read_corrections

PHRASES = ["dáte cenu", "čaj a káva", "máme 2 ryby", "na stole", "celý den", "v lese"]


@pytest.fixture(autouse=True)
def short_schedule(monkeypatch):
    monkeypatch.setattr(fine_tuner, "MAX_EPOCHS_PER_ROUND", 1)
    monkeypatch.setattr(fine_tuner, "ROUND_COUNT", 2)


def write_phrases(folder, language="cs"):
    Path(folder).mkdir(parents=True)
    for index, phrase in enumerate(PHRASES):
        spoken = speak(phrase, language)
        soundfile.write(f"{folder}/{index}.wav", spoken.samples, spoken.sample_rate)
        Path(f"{folder}/{index}.txt").write_text(phrase, "utf-8")


@pytest.fixture
def corrected(speech):
    """A folder of Czech recordings with the TextGrids that `speech align` wrote."""
    write_phrases("in")
    speech("align", "english2", "in", "--language", "cs", "--stress", "--out", "corrected")
    for audio in Path("in").glob("*.wav"):
        shutil.copy(audio, "corrected")
    return Path("corrected")


def test_three_commands_lead_to_a_model_that_remembers_its_language(speech, corrected):
    speech("adapt", "english2", corrected, "--language", "ces", "--out", "mine")
    mine = Recognizer.load("mine")
    assert {"aː", "ts", "e"} <= set(mine.symbols())
    assert not any(symbol.isupper() or "ˈ" in symbol for symbol in mine.symbols())

    # The corrections have no ʒ, so it is aligned as the model's nearest phone.
    spoken = speak("žena", "cs")
    alignment = mine.align(spoken.samples, "žena", spoken.sample_rate)
    assert [phone.phone for phone in alignment.phones] == ["sil", "ʒ", "e", "n", "a", "sil"]
    assert alignment.phone_map["e"] == "e"
    assert alignment.phone_map["ʒ"] in mine.symbols()

    for language in ([], ["--language", "en"]):
        errors = speech("score", "mine", "in", "--out", "scores", *language, fails=True).err
        assert "not given for the language 'cs'" in errors
    speech("adapt", "mine", corrected, "--out", "again")
    assert read_last(Path("again"))["inventory"]["language"] == "cs"
    assert load_config("init_from=mine", "data=folder", "data.root=in").data.language == "cs"


def test_a_new_phone_starts_from_the_weights_of_the_nearest_one(corrected, monkeypatch):
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda optimizer, closure=None: None)
    folder = adapt("english2", corrected, "mine", language="cs").folder
    base, adapted = (Model.load(name, torch.device("cpu")) for name in ("english2", folder))
    samples = read_audio(Path("in/1.wav"))

    def compute_log_ratio(model, phone):
        posteriors = model.head.posteriors(model.compute_log_probs(samples))
        return np.log(
            posteriors[:, model.inventory.index(phone)] / posteriors[:, model.inventory.silence]
        )

    # Only the statistics of the batch norms have changed.
    expected = compute_log_ratio(base, "AA")
    np.testing.assert_allclose(compute_log_ratio(adapted, "aː"), expected, atol=0.3)


def test_words_alone_get_the_languages_phones(corrected):
    model = Model.load("english2", torch.device("cpu"))
    lexicon = Recognizer(model).lexicon(language="cs")
    correction, *_ = read_corrections(corrected)[0]
    phones = align_phones_to_words(correction, model, lexicon).utterance.phones
    assert [phone for phone in phones if phone != "sil"] == "d ˈaː t e ts ˈe n u".split()


def test_a_model_that_does_not_know_its_language_gets_a_notice(speech, corrected, caplog):
    speech("adapt", "english2", corrected, "--language", "cs", "--out", "mine")
    checkpoint = torch.load("mine/checkpoints/best.pt")
    del checkpoint["inventory"]["language"]  # As in a model from an earlier release.
    torch.save(checkpoint, "old.pt")
    Recognizer.load("old.pt").lexicon()
    assert "the model's phones are not. For another language, give `language=CODE`" in caplog.text


def test_training_takes_its_phones_from_the_language(speech):
    for speaker, voice in zip("abc", ["cs", "sk", "pl"], strict=True):
        write_phrases(f"corpus/{speaker}", voice)
    assert "guessed" in speech("check", "corpus", "--language", "cs").out
    data = ["data=folder", "data.root=corpus", "data.language=cs", "data.cache_dir=null"]
    speech("train", *data, *TINY_MGRU, "trainer.max_epochs=1", "hydra.run.dir=run")

    assert "čaj\ttʃ ˈa j\n" in Path("run/guessed_words.dict").read_text("utf-8")
    assert {"aː", "tʃ", "ts"} <= set(Recognizer.load("run").symbols())
    speech("evaluate", "checkpoint=run")
    speech("align", "run", "corpus/a/1.wav", "--out", "out")
    labels = [phone.label for phone in read_textgrid(Path("out/1.TextGrid"))["phones"]]
    assert [label for label in labels if label != "sil"][:3] == ["tʃ", "a", "j"]


def test_transcripts_in_ipa_give_a_corpus_its_phones(speech):
    for speaker, voice in zip("abc", ["cs", "sk", "pl"], strict=True):
        write_phrases(f"corpus/{speaker}", voice)
    for path in Path("corpus").glob("*/*.txt"):
        path.write_text("ˈtʃ á ⁿd | pʰ a", "utf-8")
    data = ["data=folder", "data.root=corpus", "data.language=ipa", "data.cache_dir=null"]
    speech("train", *data, *TINY_MGRU, "trainer.max_epochs=1", "hydra.run.dir=run")
    assert set(Recognizer.load("run").symbols()) == {"tʃ", "a", "ⁿd", "pʰ", "sil"}


def test_the_benchmark_scores_the_aligners_own_textgrids_as_right(speech, capsys, monkeypatch):
    write_phrases("in")
    for index, word in enumerate(["daːtɛt͡sɛnu", "t͡ʃajakaːva", "maːmɛdvarɪbɪ", "nastolɛ"]):
        Path(f"in/{index}.txt").write_text(word, "utf-8")
    audio_paths = [f"in/{index}.wav" for index in range(4)]
    speech("align", "english2", *audio_paths, "--language", "ipa", "--out", "root/ces")
    for audio in audio_paths:
        shutil.copy(audio, "root/ces")
    words_by_language = languages_benchmark.read_words(Path("root"), "dev")
    assert not languages_benchmark.read_words(Path("root"), "test")

    languages_benchmark.measure_alignment("english2", words_by_language)
    assert "| 100.0 | 100.0 | 100.0 |" in capsys.readouterr().out
    monkeypatch.setattr(languages_benchmark, "_MIN_WORDS_TO_ADAPT", 4)
    languages_benchmark.measure_adaptation("english2", words_by_language)
    assert "| Mean | 100.0 | 100.0 |" in capsys.readouterr().out


def test_the_model_learns_the_users_symbols_for_espeaks(speech, corrected):
    for path in corrected.glob("*.TextGrid"):
        text = path.read_text("utf-8").replace('"e"', '"ɛ"').replace('"ˈe"', '"ɛ"')
        path.write_text(text.replace('"tʃ"', '"č"'), "utf-8")
    speech("adapt", "english2", corrected, "--language", "cs", "--out", "mine")

    spoken = speak("čelo", "cs")
    mine = Recognizer.load("mine")
    for text, language, labels in [("čelo", None, "č ˈɛ l o"), ("t͡ʃelo", "ipa", "t͡ʃ e l o")]:
        phones = mine.align(spoken.samples, text, 22_050, language=language, stress=True).phones
        assert [phone.phone for phone in phones if phone.phone != "sil"] == labels.split()


def test_adapting_names_the_file_with_a_word_that_cannot_be_read(speech, corrected):
    output = speech(
        "adapt", "english2", corrected, "--language", "ipa", "--out", "mine", fails=True
    )
    assert "2.wav: '2' (digit two)" in output.err
    assert "Learning" not in output.err
