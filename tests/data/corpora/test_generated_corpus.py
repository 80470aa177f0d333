"""Generated speech, when it is read as a corpus."""

from dataclasses import replace

from conftest import TINY_CORPUS
from corpus_helpers import count_utterances, read_timit_format

from speech.audio.reading import read_audio
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.data.corpora.synthetic import generate_corpus
from speech.text.timit import PHONES


def test_generated_speech_is_seeded_and_in_the_ldc_layout(corpus_root, tmp_path):
    corpus = read_timit_format(corpus_root)
    assert corpus.kind == "synthetic"
    assert corpus.problems == []
    assert corpus.findings.tolerated == {}
    assert count_utterances(corpus) == {"train": 12, "dev": 6, "test": 6, "test_full": 15}
    assert (corpus_root / "TRAIN/DR1/MAAX9/SA1.WAV").read_bytes().startswith(b"NIST_1A")

    def generate_fingerprint(seed):
        generate_corpus(tmp_path / str(seed), replace(TINY_CORPUS, seed=seed))
        return read_timit_format(tmp_path / str(seed)).fingerprint("train")

    assert generate_fingerprint(seed=0) == corpus.fingerprint("train")
    assert generate_fingerprint(seed=1) != corpus.fingerprint("train")


def test_generated_speech_has_every_phone_and_true_boundaries():
    utterances = read_corpus(locate_corpus(DataSettings())).split("train")
    assert {phone for utterance in utterances for phone in utterance.phones} == set(PHONES)
    for utterance in utterances[:20]:
        if utterance.phones[-2] in ("iy", "aa", "s", "ax", "ix"):
            amplitudes = abs(read_audio(utterance.audio))
            silence_start = utterance.starts[-1]
            phone_level = amplitudes[silence_start - 200 : silence_start - 30].mean()
            silence_level = amplitudes[silence_start + 30 : silence_start + 200].mean()
            assert phone_level > 5 * silence_level
