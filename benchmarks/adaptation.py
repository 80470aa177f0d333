"""What `speech adapt` gains: python -m benchmarks.adaptation TIMIT_ROOT

The corpus's own labels of some training speakers stand in for a user's corrections.
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import soundfile

import speech
from benchmarks.english import Ours, figures
from benchmarks.measuring import print_table
from benchmarks.word_edges import spoken_words
from speech.audio import SAMPLE_RATE
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.corpora.utterance import Utterance
from speech.inference.results import Alignment, Segment, Word


def write_corrections(folder: Path, utterances: Sequence[Utterance], with_phones: bool) -> None:
    for utterance in utterances:
        assert utterance.times is not None
        words, pairs = [], zip(utterance.phones, utterance.times.tolist(), strict=True)
        for word, following in itertools.pairwise([*spoken_words(utterance), None]):
            assert word is not None  # Two words may share a phone. The second gets it.
            end = min(word.end, following.start) if following else word.end
            words.append(Word(word.label, word.start, end, 1, text=word.label))
        phones = [Segment(phone, start, end, 1) for phone, (start, end) in pairs if with_phones]
        grid = folder / f"{utterance.id}.TextGrid"
        Alignment(words=words, phones=phones, duration=utterance.sample_count / SAMPLE_RATE).save(
            grid
        )
        soundfile.write(grid.with_suffix(".wav"), utterance.read(), SAMPLE_RATE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--checkpoint", default="english2")
    parser.add_argument("--split", default="test")
    parser.add_argument("--speakers", type=int, nargs="+", default=[3, 10])
    options = parser.parse_args()
    corpus = read_corpus(find_timit_tree(options.root))
    speakers, scored = (
        sorted({u.speaker for u in corpus.split("train")}),
        corpus.split(options.split),
    )

    def edges(checkpoint: str) -> list[str]:
        return [f"{share:.1f}" for share in figures(Ours(checkpoint), scored, "As recorded")[1:]]

    rows = [["None", "", *edges(options.checkpoint), ""]]
    for count, with_phones in itertools.product(options.speakers, (False, True)):
        chosen = [speakers[at * len(speakers) // count] for at in range(count)]
        with tempfile.TemporaryDirectory() as folder:
            corrected, run, started = Path(folder, "corrected"), f"{folder}/run", time.monotonic()
            write_corrections(
                corrected, [u for u in corpus.split("train") if u.speaker in chosen], with_phones
            )
            speech.adapt(options.checkpoint, corrected, run)
            took, tiers = time.monotonic() - started, "Words and phones" if with_phones else "Words"
            rows.append([str(count), tiers, *edges(run), f"{took:.0f} s"])
    print_table(["Speakers", "Tiers", "Word edges within 20 ms", "Within 50 ms", "Time"], rows)


if __name__ == "__main__":
    main()
