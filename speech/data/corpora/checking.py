"""Check a corpus's audio: find damaged utterances, duplicates, and data leakage between splits."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from tqdm import tqdm

from speech.audio.reading import digest_samples
from speech.data.corpora.reading import CorpusFindings, ReaderContext
from speech.data.corpora.utterance import MAX_UTTERANCE_SECONDS, Utterance
from speech.errors import AudioError, CorpusError

# How far an utterance's end time may lie beyond the end of its recording, as in Kaldi.
_MAX_OVERRUN_SECONDS = 0.5
# The progress bar appears only after this time.
_PROGRESS_DELAY_SECONDS = 2


def check_utterances(
    utterances: Iterable[Utterance], context: ReaderContext
) -> Iterator[Utterance]:
    """Yield the undamaged utterances, with their `digest` and `sample_count` filled in.

    Each of the others is described in `context.findings.problems`.
    """
    progress = tqdm(
        utterances,
        desc="Reading",
        unit=" utterances",
        disable=None,
        leave=False,
        delay=_PROGRESS_DELAY_SECONDS,
    )
    utterance_by_id: dict[str, Utterance] = {}
    for utterance in progress:
        with context.collecting_problems():
            first_with_id = utterance_by_id.setdefault(utterance.id, utterance)
            if first_with_id is not utterance:
                raise CorpusError(
                    f"{utterance.place}: has the name {utterance.id}, as {first_with_id.place} "
                    "has. Remove or rename one."
                )
            span_key = f"{utterance.start} {utterance.end} {utterance.channel}"
            digest, sample_count = context.index.get_or_compute(
                utterance.audio, span_key, partial(_decode_and_check, utterance, context)
            )
            yield replace(utterance, digest=digest, sample_count=sample_count)


def _decode_and_check(utterance: Utterance, context: ReaderContext) -> tuple[str, int]:
    """Decode the utterance, and return (hash of the samples, sample count). Raise on damage."""
    recording_seconds = context.index.read_audio_header(utterance.audio).seconds
    start = utterance.start
    end = recording_seconds if utterance.end is None else utterance.end
    has_valid_start = 0 <= start < min(end, recording_seconds)
    if not has_valid_start or end > recording_seconds + _MAX_OVERRUN_SECONDS:
        raise CorpusError(
            f"{utterance.audio}: lasts {recording_seconds:.2f} s, so {utterance.id} cannot lie "
            f"from {start:.2f} to {end:.2f} s. Correct its times."
        )
    if end - start > MAX_UTTERANCE_SECONDS:
        raise AudioError(
            f"{utterance.place}: longer than {MAX_UTTERANCE_SECONDS} s. Mark its utterances in a "
            "TextGrid or a segments file, or cut it."
        )
    samples = utterance.read()
    if not samples.any():
        raise AudioError(f"{utterance.place}: empty: every sample is zero. Copy it again.")
    return digest_samples(samples), len(samples)


def remove_data_leakage(
    splits: dict[str, list[Utterance]], findings: CorpusFindings
) -> dict[str, list[Utterance]]:
    """Return the splits without any audio that occurs in two of them, and report all duplicates."""
    leaked_digests = report_duplicate_audio(splits, findings)
    return {
        name: [utterance for utterance in utterances if utterance.digest not in leaked_digests]
        for name, utterances in splits.items()
    }


def report_duplicate_audio(
    splits: dict[str, list[Utterance]], findings: CorpusFindings
) -> set[str]:
    """Add utterances with equal samples to `findings`, and return the digests of leaked audio.

    The same audio in two splits is data leakage, which makes a score too good, so it counts as
    damage. The same audio twice in one split is only a warning.
    """
    # TIMIT's `test_full` contains `dev` and `test` by design. The splits are visited in reverse
    # order, so that an utterance ends up with the first split that has it.
    split_by_utterance: dict[Utterance, str] = {}
    for name, utterances in reversed(splits.items()):
        split_by_utterance.update(dict.fromkeys(utterances, name))

    copies_by_digest: dict[str, list[Utterance]] = defaultdict(list)
    for utterance in split_by_utterance:
        copies_by_digest[utterance.digest].append(utterance)

    leaked_digests = set()
    for digest, copies in copies_by_digest.items():
        if len(copies) == 1:
            continue
        # The message names at most three copies. They are ordered by split, so if there is leakage,
        # the first and the last are in different splits.
        examples = copies if len(copies) <= 3 else [copies[0], copies[1], copies[-1]]
        places = " and ".join(f"{copy.place} ({split_by_utterance[copy]})" for copy in examples)
        if len({split_by_utterance[copy] for copy in copies}) > 1:
            findings.problems.append(
                f"{places}: the same audio in two splits. Restore the overwritten file."
            )
            leaked_digests.add(digest)
        else:
            findings.warnings.append(f"{places}: the same audio twice. Restore or remove one.")
    return leaked_digests
