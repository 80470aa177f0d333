"""Writing generated speech in LDC's layout: TRAIN/DR1/FABC0/SX12.WAV, as SPHERE."""

import json
import logging
import string
import tempfile
from dataclasses import asdict
from itertools import product
from pathlib import Path

import numpy as np
import soundfile
from filelock import FileLock
from tqdm import tqdm

from speech.audio import SAMPLE_RATE
from speech.data.corpora.formats.timit_tree import GENERATED_MARKER
from speech.data.corpora.settings import GENERATOR_VERSION, SyntheticSettings
from speech.data.corpora.splits import CORE_TEST_SPEAKERS, DEV_SPEAKERS
from speech.data.corpora.synthetic.language import InventedWord, make_sentence
from speech.data.corpora.synthetic.voice import Voice, speak
from speech.errors import CorpusError

logger = logging.getLogger(__name__)


def generate_corpus(root: Path, settings: SyntheticSettings) -> None:
    """Generate the corpus, unless `root` has files already. It appears whole or not at all."""
    if _holds_files(root):
        return
    root = root.resolve()
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(root.with_name(f".{root.name}.lock")):
        if _holds_files(root):
            return
        logger.info("Generating speech in %s", root)
        with tempfile.TemporaryDirectory(dir=root.parent, prefix=".generating-") as scratch:
            corpus = Path(scratch, "corpus")
            speakers = tqdm(_speakers(settings), unit="speaker", disable=None, leave=False)
            for index, (part, speaker, group) in enumerate(speakers):
                folder = corpus / part / f"DR{index % 8 + 1}" / speaker.upper()
                _write_speaker(folder, index, group, settings)
            marker = {"note": "Generated speech, not TIMIT.", "version": GENERATOR_VERSION}
            (corpus / GENERATED_MARKER).write_text(json.dumps(marker | asdict(settings), indent=2))
            corpus.replace(root)


def _holds_files(root: Path) -> bool:
    if root.is_file():
        raise CorpusError(f"{root}: a file. Name a folder for the generated corpus.")
    return root.is_dir() and any(root.iterdir())


def _speakers(settings: SyntheticSettings) -> list[tuple[str, str, int]]:
    """Part, id and sentence group. As in TIMIT, TEST shares the core speakers' SX sentences."""
    # No official id has a digit above 4.
    spellings = product("98765", "xy", string.ascii_lowercase, string.ascii_lowercase, "mf")
    names = [sex + first + second + last + digit for digit, last, first, second, sex in spellings]
    train, others = names[: settings.train_speakers], names[::-1][: settings.other_test_speakers]
    core = _both_sexes(CORE_TEST_SPEAKERS)[: settings.test_speakers]
    test = [*core, *_both_sexes(DEV_SPEAKERS)[: settings.dev_speakers], *others]
    groups = max(len(train) // 7, min(len(train), 66))
    return [
        *(("TRAIN", name, len(core) + index % groups) for index, name in enumerate(train)),
        *(("TEST", name, index % len(core)) for index, name in enumerate(test)),
    ]


def _both_sexes(speakers: tuple[str, ...]) -> list[str]:
    """Women and men in turn, so that a small corpus has both."""
    return sorted(speakers, key=lambda name: sum(s[0] == name[0] and s < name for s in speakers))


def _write_speaker(folder: Path, index: int, group: int, settings: SyntheticSettings) -> None:
    folder.mkdir(parents=True)
    rng = np.random.default_rng([settings.seed, *folder.name.encode()])
    voice = Voice.draw(rng, female=folder.name[0] == "F")
    names = ["SA1", "SA2"]
    names += [f"SX{3 + 5 * group + k}" for k in range(5)]
    names += [f"SI{453 + 3 * index + k}" for k in range(3)]
    for name in names[: settings.utterances]:
        text_rng = np.random.default_rng([settings.seed, *name.encode()])
        write_utterance(folder / name, make_sentence(text_rng, settings.words), voice, rng)


def write_utterance(
    stem: Path, words: list[InventedWord], voice: Voice, rng: np.random.Generator
) -> None:
    phones = [phone for word in words for phone in word.phones]
    samples, edges = speak(phones, voice, rng)
    soundfile.write(stem.with_suffix(".WAV"), samples, SAMPLE_RATE, "PCM_16", format="NIST")
    word_edges = edges[np.cumsum([0, *(len(word.phones) for word in words)])]
    spellings = [word.spelling for word in words]
    sentence = " ".join(filter(None, spellings)).capitalize() + "."
    for suffix, times, labels in (
        (".PHN", edges, phones),
        (".WRD", word_edges, spellings),
        (".TXT", edges[[0, -1]], [sentence]),
    ):
        rows = zip(times, times[1:], labels, strict=False)
        text = "".join(f"{start} {end} {label}\n" for start, end, label in rows if label)
        stem.with_suffix(suffix).write_text(text, newline="\n")
