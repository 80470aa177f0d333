"""`speech transcribe`, `speech ppg` and `speech align`."""

import logging
import multiprocessing
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch
from tqdm import tqdm

from speech.batch import summary
from speech.batch import utterances as spans
from speech.batch.planning import Job, OutputFolder, for_channels, passed_over, plan_jobs
from speech.batch.summary import Outcome, write_summary
from speech.batch.tasks import (
    PAGE_SUFFIX,
    Aligning,
    Posteriorgrams,
    Task,
    Transcribing,
    failure,
)
from speech.cli import FLAGS
from speech.errors import SpeechError, require, respell
from speech.hardware.threads import sharing_the_cores
from speech.inference.writers import FORMATS
from speech.recognizer import Recognizer, check_posteriorgram_options
from speech.text.lexicon import save_guesses

Work = tuple[Job, Path | None]
_worker_task: Task | None = None

logger = logging.getLogger(__name__)


def transcribe(options: Namespace) -> int:
    jobs = for_channels(plan_jobs(options.audio), options.channel)
    joinable = len(jobs) == 1 or options.format in ("text", "json", "ctm", "csv")
    require(
        options.out or joinable,
        f"--format {options.format} is a file for each recording. Add --out DIR.",
    )
    require(options.out or not options.skip_existing, "--skip-existing needs --out DIR.")
    return _run(jobs, options, _task(options), FORMATS[options.format][0])


def ppg(options: Namespace) -> int:
    check_posteriorgram_options(options.temperature, options.hop)
    jobs = for_channels(plan_jobs(options.audio), options.channel)
    return _run(jobs, options, _task(options), ".npz")


def align(options: Namespace) -> int:
    require(
        options.source == "words" or options.phones is None,
        "--from phones gives back the labels it was given, so leave out --phones.",
    )
    kaldi, options.listed = [path for path in options.audio if spans.is_kaldi(path)], {}
    for folder in kaldi:
        options.listed |= spans.kaldi_utterances(folder)
    options.audio = [*options.listed, *(path for path in options.audio if path not in kaldi)]
    jobs = for_channels(plan_jobs(options.audio), options.channel)
    return _run(jobs, options, _task(options), FORMATS[options.format][0])


def _task(options: Namespace) -> Task:
    recognizer = Recognizer.load(
        options.checkpoint, options.device, plugins=options.plugin, encoder=options.encoder
    )
    recognizer.symbols(options.phones)  # Refused once here, not for every file.
    if options.command == "ppg":
        return Posteriorgrams(recognizer, options.phones, options.temperature, options.hop)
    if options.command == "transcribe":
        return Transcribing(recognizer, options.phones, options.format)
    lexicon = recognizer.lexicon(options.dictionary) if options.source == "words" else None
    return Aligning(
        recognizer, options.phones, options.format, lexicon, options.listed, options.report
    )


@sharing_the_cores()
def _run(jobs: list[Job], options: Namespace, task: Task, suffix: str) -> int:
    inputs = filter(None, (options.checkpoint, getattr(options, "dictionary", None)))
    folder = OutputFolder(options.out, jobs, inputs) if options.out else None
    outcomes, work = [], list[Work]()
    for job in jobs:
        try:
            if options.skip_existing and (done := options.out / f"{job.name}{suffix}").is_file():
                outcomes.append(Outcome(job.audio, job.channel, summary.SKIPPED, result=done))
                continue
            if folder and getattr(options, "report", False):
                folder.target(job, PAGE_SUFFIX)
            work.append((job, folder.target(job, suffix) if folder else None))
        except SpeechError as error:
            outcomes.append(failure(job, str(error)))
            _log(outcomes[-1])
    results, printed = _outcomes(work, options, task), False
    for outcome in tqdm(
        results, total=len(work), unit="file", disable=len(work) < 2 or None, leave=False
    ):
        _log(outcome)
        if text := outcome.printed:
            if options.format == "text" and len(jobs) > 1:
                channel = f", channel {outcome.channel}" if outcome.channel else ""
                text = f"# {outcome.audio}{channel}\n{text}"
            elif options.format == "csv" and printed:
                text = text.partition("\n")[2]
            tqdm.write(text, end="")
            outcome.printed, printed = "", True
        outcomes.append(outcome)
    _sum_up(outcomes, passed_over(options.audio), options.out)
    return int(any(outcome.outcome == summary.FAILED for outcome in outcomes))


def _log(outcome: Outcome) -> None:
    outcome.messages = [respell(message, FLAGS) for message in outcome.messages]
    for message in outcome.messages:
        logger.warning("%s", message)


def _outcomes(work: Sequence[Work], options: Namespace, task: Task) -> Iterator[Outcome]:
    if (count := min(options.jobs, len(work))) < 2:
        yield from (task(*item) for item in work)
        return
    threads, context = (
        max(torch.get_num_threads() // count, 1),
        multiprocessing.get_context("spawn"),
    )
    pool = ProcessPoolExecutor(count, context, _start_worker, (options, threads))
    try:
        yield from pool.map(_work, work, chunksize=min(1 + len(work) // (50 * count), 16))
    except BrokenProcessPool:
        raise SpeechError(
            "A worker was killed, perhaps for lack of memory. Go on with fewer --jobs, and "
            "--skip-existing."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(options: Namespace, threads: int) -> None:
    global _worker_task
    torch.set_num_threads(threads)
    _worker_task = _task(options)


def _work(item: Work) -> Outcome:
    assert _worker_task is not None
    return _worker_task(*item)


def _sum_up(outcomes: Sequence[Outcome], others: Sequence[Path], folder: Path | None) -> None:
    if others:
        names = ", ".join(map(str, others[:10])) + (", ..." if len(others) > 10 else "")
        logger.warning(
            "Passed over %d files whose names are not a recording's: %s", len(others), names
        )
    if folder is None:
        return
    counts = Counter(outcome.outcome for outcome in outcomes)
    if written := len(outcomes) - counts[summary.FAILED] - counts[summary.SKIPPED]:
        logger.info("Wrote %d of %d files to %s", written, len(outcomes), folder)
    if counts[summary.SKIPPED]:
        logger.info("Skipped %d recordings that have a result already", counts[summary.SKIPPED])
    guesses = {word: phones for own in outcomes for word, phones in own.guessed.items()}
    if path := save_guesses({word: phones.split() for word, phones in guesses.items()}, folder):
        message = "%d words are not in the dictionary: %s. Correct %s, and give it as --dictionary."
        logger.warning(message, len(guesses), " ".join([*guesses][:10]), path)
    if len(outcomes) + len(others) > 1:
        rows = [*outcomes, *(Outcome(path, outcome=summary.PASSED_OVER) for path in others)]
        path = write_summary(folder, rows, {own.result for own in outcomes if own.result})
        logger.info("Each one's outcome is in %s, worst first", path)
