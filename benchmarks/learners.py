"""Measure the recognition and the pronunciation scores of learners' English.

    python -m benchmarks.learners SPEECHOCEAN762

In the corpus, speechocean762, learners read prompts aloud, and five experts scored each phone.
The table has a row for children and one for adults:

PER                 The phone error rate without silence. The reference is the phones that the
                    prompt expects, so the speakers' own mistakes count too.
Faultless readings  Of the readings whose phones all five experts scored as right, how many have a
                    doubt when they are aligned to their prompt. A doubt is a span that the
                    alignment asks the user to check, so here it is a false alarm.

The lines after it give Pearson's correlation between the model's score of each phone and the
experts' mean score: with the model's trained scorer, if it has one, and with plain goodness of
pronunciation (GOP). They also give the precision and the recall of the phones that have an `error`.
The experts have faulted a phone if their mean score is under 1.5 out of 2, and found it wrong if it
is under 1. For these lines, each word must be said with the phones that the experts scored, and
not with those of the usual lexicon.

The results are in docs/results.md.
"""

import logging
import tempfile
import time
from argparse import ArgumentParser, RawTextHelpFormatter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measuring import compute_per, print_table
from benchmarks.mispronunciations import list_expected_phones
from speech import Recognizer
from speech.data.corpora.corpus import CorpusFolder, read_corpus
from speech.data.corpora.formats.speechocean import RatedWord, read_scores
from speech.data.corpora.utterance import Utterance
from speech.evaluation.scoring import score
from speech.inference.acoustic_model import ModelSource
from speech.logs import console_log
from speech.text.arpabet import remove_stress
from speech.text.inventory import Inventory
from speech.text.lexicon import Lexicon

_ADULT_AGE = 18
_MAX_EXPERT_SCORE = 2  # The experts score a phone from 0, for wrong, to 2, for correct.
# A phone is faulted, or wrong, if the experts' mean is below this fraction of the highest score.
_SCORE_LIMITS = {"faulted": 0.75, "wrong": 0.5}


class Reading(NamedTuple):
    """A learner's recording of one prompt, with the experts' scores.

    Attributes:
        prompt: A made-up name for each word, such as "w12 w3". The lexicon of `build_readings` has
            one pronunciation for each name: the phones that the experts scored.
        scores_by_word: The score of each phone of each word, from 0 to 1.
    """

    utterance: Utterance
    prompt: str
    scores_by_word: list[list[float]]

    @property
    def lowest_score(self) -> float:
        """The score of the worst phone. It is 1 for a faultless reading."""
        return min(min(scores) for scores in self.scores_by_word)


def read_utterances(root: Path, split: str) -> list[Utterance]:
    """Return the utterances of one split of speechocean762."""
    return read_corpus(CorpusFolder("speechocean", root.resolve())).split(split)


def build_readings(
    utterances: Sequence[Utterance], words_by_id: Mapping[str, Sequence[RatedWord]]
) -> tuple[list[Reading], Lexicon]:
    """Return a reading for each utterance, and the lexicon of their prompts."""
    name_by_pronunciation: dict[str, str] = {}
    readings = []
    for utterance in utterances:
        names = []
        scores_by_word = []
        for word in words_by_id[utterance.id]:
            pronunciation = " ".join(remove_stress(phone) for phone in word.phones)
            if pronunciation not in name_by_pronunciation:
                name_by_pronunciation[pronunciation] = f"w{len(name_by_pronunciation)}"
            names.append(name_by_pronunciation[pronunciation])
            scores_by_word.append([phone_score / _MAX_EXPERT_SCORE for phone_score in word.scores])
        readings.append(Reading(utterance, " ".join(names), scores_by_word))

    lines = [f"{name} {pronunciation}\n" for pronunciation, name in name_by_pronunciation.items()]
    with tempfile.TemporaryDirectory() as folder:
        dictionary_path = Path(folder, "experts.dict")
        dictionary_path.write_text("".join(lines))
        return readings, Lexicon(dictionary_path)


def group_by_age(readings: Sequence[Reading], root: Path) -> dict[str, list[Reading]]:
    """Return the readings of the children and of the adults, by the corpus's files of ages."""
    age_by_speaker = {}
    for path in root.glob("*/spk2age"):
        for line in path.read_text().splitlines():
            speaker, age = line.split()
            age_by_speaker[speaker] = int(age)
    groups: dict[str, list[Reading]] = {"Children": [], "Adults": []}
    for reading in readings:
        is_adult = age_by_speaker[reading.utterance.speaker] >= _ADULT_AGE
        groups["Adults" if is_adult else "Children"].append(reading)
    return groups


def measure_per(recognizer: Recognizer, readings: Sequence[Reading], inventory: Inventory) -> float:
    """Return the PER in percent against the expected phones, in `inventory`'s scoring set."""
    scores = []
    for reading in readings:
        hypothesis = [segment.phone for segment in recognizer.transcribe(reading.utterance.audio)]
        scores.append(score(reading.utterance.phones, hypothesis, "no_silence", inventory))
    return compute_per(scores)


def describe_false_alarms(recognizer: Recognizer, readings: Sequence[Reading]) -> str:
    """Say how many of the faultless readings have a doubt, with the usual English lexicon."""
    lexicon = Lexicon()
    faultless_utterances = [reading.utterance for reading in readings if reading.lowest_score == 1]
    false_alarm_count = 0
    for utterance in faultless_utterances:
        if recognizer.align(utterance.audio, utterance.words or "", dictionary=lexicon).doubtful:
            false_alarm_count += 1
    return f"{false_alarm_count} of {len(faultless_utterances)}"


def describe_agreement(
    recognizer: Recognizer, readings: Sequence[Reading], lexicon: Lexicon
) -> str:
    """Score every reading. Return how well that agrees with the experts, and its time, as text."""
    start_time = time.monotonic()
    phones = []
    for reading in readings:
        assessment = recognizer.score(reading.utterance.audio, reading.prompt, dictionary=lexicon)
        phones += list_expected_phones(assessment)
    seconds = time.monotonic() - start_time

    expert_scores = np.concatenate(
        [scores for reading in readings for scores in reading.scores_by_word]
    )
    correlation = np.corrcoef(np.array([phone.score for phone in phones]), expert_scores)[0, 1]
    is_marked = np.array([phone.error is not None for phone in phones])
    lines = [
        f"correlation {correlation:.3f} over {len(phones):,} phones, in {seconds:.0f} s",
        f"{is_marked.mean():.1%} of the phones are marked",
    ]
    for name, limit in _SCORE_LIMITS.items():
        is_below = expert_scores < limit
        lines.append(
            f"{is_below.mean():.1%} are {name}: precision {is_below[is_marked].mean():.1%}, "
            f"recall {is_marked[is_below].mean():.1%}"
        )
    return "\n  ".join(lines)


def main() -> None:
    """Print the table and the correlations."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("root", type=Path, help="the folder of speechocean762")
    parser.add_argument("--checkpoint", default="english2", help="the model to measure")
    parser.add_argument("--split", default="test")
    options = parser.parse_args()

    words_by_id = read_scores(options.root)
    readings, lexicon = build_readings(read_utterances(options.root, options.split), words_by_id)
    model = ModelSource(options.checkpoint).load()
    recognizer = Recognizer(model)
    with console_log(level=logging.ERROR):
        rows = []
        for group, group_readings in group_by_age(readings, options.root).items():
            per = measure_per(recognizer, group_readings, model.inventory)
            rows.append([group, f"{per:.1f}", describe_false_alarms(recognizer, group_readings)])
        print_table(["Speakers", "PER", "Faultless readings with a doubt"], rows)

        if model.scorer:
            print("\nIts scorer:", describe_agreement(recognizer, readings, lexicon), flush=True)
        model.scorer = {}  # A model without a scorer gives plain GOP.
        print("Plain goodness:", describe_agreement(Recognizer(model), readings, lexicon))


if __name__ == "__main__":
    main()
