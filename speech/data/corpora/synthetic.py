"""Generate a corpus of invented speakers and sentences, in TIMIT's layout.

A recording has a path such as TRAIN/DR1/FABC0/SX12.WAV. As on the LDC's disc, the audio is NIST
SPHERE, with a .PHN, a .WRD and a .TXT file beside it. synthesiser.py synthesises that audio.

The sentences consist of nonsense words in TIMIT's phones, with English-like syllables. A word is
either onset + stressed vowel + coda, or onset + stressed vowel + medial consonants + unstressed
ending. The onset is the consonants before the vowel, the coda those after it, and medial consonants
stand between two syllables.

The same settings always give the same files. If you change the output, even by reordering random
draws, increase `GENERATOR_VERSION` in speech/data/corpora/settings.py.
"""

import itertools
import json
import logging
import string
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from filelock import FileLock
from tqdm import tqdm

from speech.audio import SAMPLE_RATE
from speech.data.corpora.formats.timit_tree import GENERATED_MARKER
from speech.data.corpora.settings import GENERATOR_VERSION, SyntheticSettings
from speech.data.corpora.splits import CORE_TEST_SPEAKERS, DEV_SPEAKERS
from speech.data.corpora.synthesiser import Voice, synthesise_speech
from speech.errors import CorpusError
from speech.text.timit import CLOSURE_BY_STOP

_DIALECT_REGIONS = 8

# TIMIT's sentence ids start with SA, SX or SI.
# Everyone reads SA1 and SA2. A group of seven speakers reads the same five SX sentences,
# and each speaker reads three SI sentences that nobody else reads.
_SPEAKERS_PER_SX_GROUP = 7
_TIMIT_TRAIN_SX_GROUPS = 66
_SX_PER_SPEAKER = 5
_SI_PER_SPEAKER = 3
_FIRST_SX_NUMBER = 3
_FIRST_SI_NUMBER = 453

_EDGE_SILENCE = "h#"  # TIMIT's label for the silence before and after a sentence.
_PAUSE = "pau"
_PAUSE_PROBABILITY = 0.08  # The probability of a pause between two words.
_TWO_SYLLABLE_PROBABILITY = 0.5

# The choices for each part of a word. Commas separate the choices, and spaces their phones.
_ONSETS = (
    "p, t, k, b, d, g, ch, jh, f, v, th, dh, s, z, sh, m, n, l, r, w, y, hh, q, "
    "s t, s p, s k, p l, b r, t r, g r, k w, f l, s epi m, s epi l"
).split(",")
_STRESSED_VOWELS = "iy, ih, eh, ae, aa, ao, ah, uh, uw, ux, er, ey, ay, oy, aw, ow".split(",")
_CONSONANT_CODAS = "t, d, k, p, s, z, n, m, ng, l, f, v, th, ch, n d, s t, k s, l z".split(",")
# The empty coda is listed six times, so that a quarter of the one-syllable words end in a vowel.
_CODAS = 6 * [""] + _CONSONANT_CODAS
_MEDIAL_CONSONANTS = "dx, nx, hv, zh, v, dh, z, m, l, r, b, g, jh, sh, ng g, n t, s t".split(",")
_ENDINGS = "ax, ix, axr, iy, ax n, ix ng, ix z, axr d, ax-h s, el, em, en, eng".split(",")

logger = logging.getLogger(__name__)


class _Speaker(NamedTuple):
    """A speaker's place in the corpus."""

    split_folder: str  # TRAIN or TEST.
    id: str  # Such as "fabc0": f or m for the sex, three initials and a digit.
    sx_group: int  # The speakers of one group read the same SX sentences.


class InventedWord(NamedTuple):
    """A word with its phones, or a silence, whose spelling is empty."""

    spelling: str
    phones: list[str]


# ---- The corpus and its speakers ----


def generate_corpus(root: Path, settings: SyntheticSettings) -> None:
    """Generate a corpus in the folder `root`, unless that already holds files.

    The corpus is written to a temporary folder and then renamed, so it appears whole or not at
    all. If several processes call this at once, one does the work and the others wait for it.
    """
    if _holds_files(root):
        return
    root = root.resolve()
    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(root.with_name(f".{root.name}.lock")):
        if _holds_files(root):  # Another process has generated it in the meantime.
            return
        logger.info("Generating speech in %s", root)
        with tempfile.TemporaryDirectory(dir=root.parent, prefix=".generating-") as temporary:
            unfinished_root = Path(temporary, "corpus")
            _write_corpus(unfinished_root, settings)
            unfinished_root.replace(root)


def _holds_files(root: Path) -> bool:
    """Return whether `root` is a folder that is not empty. Raise CorpusError if it is a file."""
    if root.is_file():
        raise CorpusError(f"{root}: a file. Name a folder for the generated corpus.")
    return root.is_dir() and any(root.iterdir())


def _write_corpus(root: Path, settings: SyntheticSettings) -> None:
    """Write every speaker's utterances, and a file that marks the corpus as generated."""
    speakers = tqdm(_list_speakers(settings), unit="speaker", disable=None, leave=False)
    for speaker_index, speaker in enumerate(speakers):
        dialect_region = f"DR{speaker_index % _DIALECT_REGIONS + 1}"
        folder = root / speaker.split_folder / dialect_region / speaker.id.upper()
        sentence_ids = _list_sentence_ids(speaker_index, speaker.sx_group)
        _write_speaker(folder, sentence_ids[: settings.utterances], settings)

    marker = {
        "note": "Generated speech, not TIMIT.",
        "version": GENERATOR_VERSION,
        **asdict(settings),
    }
    (root / GENERATED_MARKER).write_text(json.dumps(marker, indent=2))


def _list_speakers(settings: SyntheticSettings) -> list[_Speaker]:
    """Return the speakers of the corpus, those of TRAIN first.

    The dev and core test speakers have TIMIT's own ids, so that the standard splits find them.
    As in TIMIT, all of TEST reads the core test speakers' SX sentences, and TRAIN reads others.
    """
    invented_ids = _invent_speaker_ids()
    train_ids = invented_ids[: settings.train_speakers]
    core_test_ids = _alternate_sexes(CORE_TEST_SPEAKERS)[: settings.test_speakers]
    dev_ids = _alternate_sexes(DEV_SPEAKERS)[: settings.dev_speakers]
    # These come from the end of the list, so that they differ from the training ids.
    other_test_ids = invented_ids[::-1][: settings.other_test_speakers]

    test_group_count = len(core_test_ids)
    # There are at least as many groups as in TIMIT, so in a small corpus each speaker is a group.
    train_group_count = max(len(train_ids) // _SPEAKERS_PER_SX_GROUP, _TIMIT_TRAIN_SX_GROUPS)

    speakers = []
    for index, speaker_id in enumerate(train_ids):
        sx_group = test_group_count + index % train_group_count
        speakers.append(_Speaker("TRAIN", speaker_id, sx_group))
    for index, speaker_id in enumerate(core_test_ids + dev_ids + other_test_ids):
        speakers.append(_Speaker("TEST", speaker_id, sx_group=index % test_group_count))
    return speakers


def _invent_speaker_ids() -> list[str]:
    """Return speaker ids that TIMIT does not have, with men and women in turn."""
    digits = "98765"  # No id in TIMIT has a digit above 4.
    letters = string.ascii_lowercase
    combinations = itertools.product(digits, "xy", letters, letters, "mf")
    return [
        sex + first_initial + second_initial + last_initial + digit
        for digit, last_initial, first_initial, second_initial, sex in combinations
    ]


def _alternate_sexes(speaker_ids: Sequence[str]) -> list[str]:
    """Return `speaker_ids` with women and men in turn, so that a small corpus has both."""

    def rank_within_sex(speaker_id: str) -> int:
        same_sex_ids = [other_id for other_id in speaker_ids if other_id[0] == speaker_id[0]]
        return sorted(same_sex_ids).index(speaker_id)

    return sorted(speaker_ids, key=rank_within_sex)


def _list_sentence_ids(speaker_index: int, sx_group: int) -> list[str]:
    """Return the ids of the ten sentences that a speaker reads."""
    first_sx = _FIRST_SX_NUMBER + _SX_PER_SPEAKER * sx_group
    first_si = _FIRST_SI_NUMBER + _SI_PER_SPEAKER * speaker_index
    sx_ids = [f"SX{number}" for number in range(first_sx, first_sx + _SX_PER_SPEAKER)]
    si_ids = [f"SI{number}" for number in range(first_si, first_si + _SI_PER_SPEAKER)]
    return ["SA1", "SA2", *sx_ids, *si_ids]


# ---- A speaker's files ----


def _write_speaker(folder: Path, sentence_ids: Sequence[str], settings: SyntheticSettings) -> None:
    """Write one speaker's utterances into `folder`, whose name is the speaker's id."""
    folder.mkdir(parents=True)
    speaker_rng = np.random.default_rng([settings.seed, *folder.name.encode()])
    voice = Voice.draw(speaker_rng, female=folder.name.startswith("F"))
    for sentence_id in sentence_ids:
        # The sentence's id is the seed, so that everyone who reads it says the same words.
        sentence_rng = np.random.default_rng([settings.seed, *sentence_id.encode()])
        words = make_sentence(sentence_rng, settings.words)
        write_utterance(folder / sentence_id, words, voice, speaker_rng)


def write_utterance(
    stem: Path, words: list[InventedWord], voice: Voice, rng: np.random.Generator
) -> None:
    """Synthesise `words`, and write `stem` with the suffixes .WAV, .PHN, .WRD and .TXT."""
    phones = [phone for word in words for phone in word.phones]
    samples, phone_boundaries = synthesise_speech(phones, voice, rng)
    soundfile.write(stem.with_suffix(".WAV"), samples, SAMPLE_RATE, "PCM_16", format="NIST")
    _write_labels(stem.with_suffix(".PHN"), phones, phone_boundaries)

    spellings = [word.spelling for word in words]
    phone_counts = [len(word.phones) for word in words]
    word_boundaries = phone_boundaries[np.cumsum([0, *phone_counts])]
    _write_labels(stem.with_suffix(".WRD"), spellings, word_boundaries)

    sentence = " ".join(spelling for spelling in spellings if spelling).capitalize() + "."
    sentence_boundaries = phone_boundaries[[0, -1]]
    _write_labels(stem.with_suffix(".TXT"), [sentence], sentence_boundaries)


def _write_labels(path: Path, labels: Sequence[str], boundaries: np.ndarray) -> None:
    """Write a line "START END LABEL" for each label that is not empty.

    `boundaries` has `len(labels) + 1` positions, in samples.
    """
    lines = []
    for label, start, end in zip(labels, boundaries[:-1], boundaries[1:], strict=True):
        if label:
            lines.append(f"{start} {end} {label}\n")
    path.write_text("".join(lines), newline="\n")


# ---- Inventing sentences ----


def make_sentence(rng: np.random.Generator, mean_word_count: int) -> list[InventedWord]:
    """Return a random sentence between two silences, with an occasional pause.

    The number of words is `mean_word_count` plus -1, 0 or 1, and at least 1.
    """
    word_count = max(1, mean_word_count + int(rng.integers(-1, 2)))
    sentence = [InventedWord("", [_EDGE_SILENCE])]
    for index in range(word_count):
        if index > 0 and rng.random() < _PAUSE_PROBABILITY:
            sentence.append(InventedWord("", [_PAUSE]))
        sentence.append(_make_word(rng))
    sentence.append(InventedWord("", [_EDGE_SILENCE]))
    return sentence


def _make_word(rng: np.random.Generator) -> InventedWord:
    """Return a random word of one or two syllables, which is spelt by joining its phones."""
    if rng.random() < _TWO_SYLLABLE_PROBABILITY:
        word_parts = [_ONSETS, _STRESSED_VOWELS, _MEDIAL_CONSONANTS, _ENDINGS]
    else:
        word_parts = [_ONSETS, _STRESSED_VOWELS, _CODAS]
    phones: list[str] = []
    for choices in word_parts:
        phones += choices[rng.integers(len(choices))].split()
    spelling = "".join(phones).replace("-", "")
    return InventedWord(spelling, _insert_closures(phones))


def _insert_closures(phones: list[str]) -> list[str]:
    """Return `phones` with a closure before each stop and affricate, as TIMIT labels them."""
    with_closures = []
    for phone in phones:
        if phone in CLOSURE_BY_STOP:
            with_closures.append(CLOSURE_BY_STOP[phone])
        with_closures.append(phone)
    return with_closures
