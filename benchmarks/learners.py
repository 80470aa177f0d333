"""Learners' speech against the experts' scores: python -m benchmarks.learners SPEECHOCEAN762"""

import argparse
import logging
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measuring import print_table
from speech import Recognizer
from speech.data.corpora.corpus import CorpusFolder, read_corpus
from speech.data.corpora.formats.speechocean import ScoredWord, read_scores
from speech.data.corpora.utterance import Utterance
from speech.evaluation.scoring import score
from speech.inference.acoustic_model import ModelSource
from speech.inference.results import ScoredPhone
from speech.logs import console_log
from speech.text.arpabet import remove_stress
from speech.text.lexicon import Lexicon

_ADULT = 18


class Reading(NamedTuple):
    """Each word of `prompt` is a key of the lexicon, which has just the experts' phones for it."""

    utterance: Utterance
    prompt: str
    scores: list[list[float]]  # by word, from 0 to 1


def read_split(
    root: Path, split: str, changed: Callable[[list[ScoredWord]], list[ScoredWord]] = list
) -> tuple[list[Reading], Lexicon]:
    scored = {name: changed(words) for name, words in read_scores(root).items()}
    entries: dict[str, str] = {}

    def key(word: ScoredWord) -> str:
        return entries.setdefault(" ".join(map(remove_stress, word.phones)), f"w{len(entries)}")

    readings = [
        Reading(
            utterance,
            " ".join(map(key, scored[utterance.id])),
            [[own / 2 for own in word.scores] for word in scored[utterance.id]],
        )
        for utterance in read_corpus(CorpusFolder("speechocean", root.resolve())).split(split)
    ]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "experts.dict")
        file.write_text("".join(f"{word} {phones}\n" for phones, word in entries.items()))
        return readings, Lexicon(file)


def correlation(recognizer: Recognizer, readings: Sequence[Reading], lexicon: Lexicon) -> str:
    ours, theirs, started = [], [], time.monotonic()
    for utterance, prompt, scores in readings:
        phones = recognizer.score(utterance.audio, prompt, dictionary=lexicon).phones
        ours += [own.score for own in phones if isinstance(own, ScoredPhone) and own.expected]
        theirs += [own for word in scores for own in word]
    seconds, found = time.monotonic() - started, np.corrcoef(np.array(ours), theirs)[0, 1]
    return f"{found:.3f} over {len(theirs):,} phones, in {seconds:.0f} s"


def recognition(recognizer: Recognizer, readings: Sequence[Reading], root: Path) -> list[list[str]]:
    lines = (line for file in root.glob("*/spk2age") for line in file.read_text().splitlines())
    ages, lexicon, rows = dict(map(str.split, lines)), Lexicon(), []
    inventory = recognizer._model.inventory
    for name, is_adult in (("Children", False), ("Adults", True)):
        own = [r for r in readings if (int(ages[r.utterance.speaker]) >= _ADULT) == is_adult]
        heard = ([s.phone for s in recognizer.transcribe(r.utterance.audio)] for r in own)
        pairs = zip(own, heard, strict=True)
        scores = [score(r.utterance.phones, found, "no_silence", inventory) for r, found in pairs]
        per = sum(s.errors for s in scores) / sum(len(s.reference) for s in scores)
        right = [r.utterance for r in own if min(map(min, r.scores)) == 1]
        found = (recognizer.align(u.audio, u.words or "", dictionary=lexicon) for u in right)
        doubted = sum(bool(alignment.doubtful) for alignment in found)
        rows.append([name, f"{100 * per:.1f}", f"{doubted} of {len(right)}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--checkpoint", default="english2")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    readings, lexicon = read_split(options.root, options.split)
    model = ModelSource(options.checkpoint).load()
    with console_log(level=logging.ERROR):
        rows = recognition(Recognizer(model), readings, options.root)
        print_table(["Speakers", "PER", "Faultless readings with a doubt"], rows)
        if model.scorer:
            print("\nIts scorer:", correlation(Recognizer(model), readings, lexicon), flush=True)
        model.scorer = {}
        print("Plain goodness:", correlation(Recognizer(model), readings, lexicon))


if __name__ == "__main__":
    main()
