"""Listening to each utterance once: is it whole, how long is it, and does it stand twice?"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from tqdm import tqdm

from speech.audio.reading import digest_samples
from speech.data.corpora.reading import CorpusFindings, ReaderContext
from speech.data.corpora.utterance import MAX_SECONDS, Utterance
from speech.errors import AudioError, CorpusError

_OVERRUN = 0.5  # Seconds by which a segment may pass its recording's end, as Kaldi allows.


def check_utterances(
    utterances: Iterable[Utterance], reading: ReaderContext
) -> Iterator[Utterance]:
    places: dict[str, Utterance] = {}
    for utterance in tqdm(
        utterances, "ReaderContext", unit=" utterances", disable=None, leave=False, delay=2
    ):
        with reading.noting_faults():
            if (other := places.setdefault(utterance.id, utterance)) is not utterance:
                raise CorpusError(
                    f"{utterance.place}: has the name {utterance.id}, as {other.place} has. "
                    "Remove or rename one."
                )
            span = f"{utterance.start} {utterance.end} {utterance.channel}"
            listen = partial(_listen, utterance, reading)
            digest, samples = reading.index.recall(utterance.audio, span, listen)
            yield replace(utterance, digest=digest, samples=samples)


def _listen(utterance: Utterance, reading: ReaderContext) -> tuple[str, int]:
    seconds = reading.index.rate_and_seconds(utterance.audio)[1]
    start, end = utterance.start, seconds if utterance.end is None else utterance.end
    if not 0 <= start < min(end, seconds) or end > seconds + _OVERRUN:
        raise CorpusError(
            f"{utterance.audio}: lasts {seconds:.2f} s, so {utterance.id} cannot lie from "
            f"{start:.2f} to {end:.2f} s. Correct its times."
        )
    if end - start > MAX_SECONDS:
        raise AudioError(
            f"{utterance.place}: longer than {MAX_SECONDS} s. Mark its utterances in a TextGrid "
            "or a segments file, or cut it."
        )
    samples = utterance.read()
    if not samples.any():
        raise AudioError(f"{utterance.place}: empty: every sample is zero. Copy it again.")
    return digest_samples(samples), len(samples)


def without_leaks(
    splits: dict[str, list[Utterance]], findings: CorpusFindings
) -> dict[str, list[Utterance]]:
    """Report audio that stands twice, and leave out what stands in two splits."""
    split_of = {u: name for name, members in reversed(splits.items()) for u in members}
    copies = defaultdict(list)
    for utterance in split_of:
        copies[utterance.digest].append(utterance)
    leaked = set()
    for digest, same in copies.items():
        if len(same) == 1:
            continue
        places = " and ".join(f"{u.place} ({split_of[u]})" for u in same[:2] + same[2:][-1:])
        if len({split_of[u] for u in same}) > 1:
            findings.problems.append(
                f"{places}: the same audio in two splits. Restore the overwritten file."
            )
            leaked.add(digest)
        else:
            findings.doubts.append(f"{places}: the same audio twice. Restore or remove one.")
    return {
        name: [u for u in members if u.digest not in leaked] for name, members in splits.items()
    }
