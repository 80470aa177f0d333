"""`speech transcribe`, `speech ppg` and `speech align`."""

import logging
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from speech.audio import SAMPLE_RATE
from speech.audio.recording import Audio, Recording
from speech.corpora.utterance import Utterance
from speech.errors import AlignmentError, AudioError, SpeechError, explain_os_error, require
from speech.files import write_text
from speech.inference import spans
from speech.inference.jobs import Job, OutputFolder, plan_jobs
from speech.inference.output_formats import FORMATS
from speech.inference.output_formats.npz import write_posteriorgram
from speech.inference.recognizer import Recognizer, check_posteriorgram_options
from speech.inference.segments import Alignment, Annotation
from speech.runtime.threads import sharing_the_cores
from speech.text.lexicon import Lexicon
from speech.text.transcripts import find_transcript, read_transcript

logger = logging.getLogger(__name__)


@sharing_the_cores()
def transcribe(options: Namespace) -> int:
    jobs, (suffix, render) = plan_jobs(options.audio), FORMATS[options.format]
    joinable = len(jobs) == 1 or options.format in ("text", "json", "ctm")
    require(
        options.out or joinable,
        f"--format {options.format} is a file for each recording. Add --out DIR.",
    )
    recognizer = _load(options)

    def work(job: Job, target: Path | None) -> None:
        segments = recognizer.transcribe(job.audio, phones=options.phones)
        text = render(Annotation(job.audio, job.name, segments[-1].end, segments))
        if target is not None:
            write_text(target, text)
        else:
            heading = f"# {job.audio}\n" if options.format == "text" and len(jobs) > 1 else ""
            tqdm.write(heading + text, end="")

    return _run(jobs, options, suffix, work)


@sharing_the_cores()
def ppg(options: Namespace) -> int:
    check_posteriorgram_options(options.temperature, options.hop)
    recognizer = _load(options)
    settings = {"phones": options.phones, "temperature": options.temperature, "hop": options.hop}

    def work(job: Job, target: Path | None) -> None:
        assert target is not None
        write_posteriorgram(target, recognizer.posteriorgram(job.audio, **settings))

    return _run(plan_jobs(options.audio), options, ".npz", work)


@sharing_the_cores()
def align(options: Namespace) -> int:
    require(
        options.source == "words" or options.phones is None,
        "--from phones gives back the labels it was given, so leave out --phones.",
    )
    lexicon = Lexicon(options.dictionary) if options.source == "words" else None
    recognizer, (suffix, render) = _load(options), FORMATS[options.format]

    listed: dict[Path, list[Utterance]] = {}
    for folder in filter(spans.is_kaldi, options.audio):
        listed |= spans.kaldi_utterances(folder)

    def align_text(audio: Audio, text: str) -> Alignment:
        if lexicon is None:
            return recognizer.align_phones(audio, text)
        return recognizer.align(audio, text, dictionary=lexicon, phones=options.phones)

    def align_span(utterance: Utterance) -> Alignment:
        if lexicon and utterance.words is None:
            raise AlignmentError("its TextGrid holds phones. Align them with --from phones.")
        return align_text(
            (utterance.read(), SAMPLE_RATE), utterance.words or " ".join(utterance.phones)
        )

    def work(job: Job, target: Path | None) -> None:
        assert target is not None
        utterances, speakers, name = listed.get(job.audio), {}, "its transcript"
        if utterances is None:
            transcript = find_transcript(job.audio, options.source)
            require(
                target.resolve() != transcript.resolve(),
                f"{target} is its transcript. Choose another --out.",
            )
            name = transcript.name
            if transcript.suffix.lower() == ".textgrid":
                utterances = spans.textgrid_utterances(job.audio, transcript)
        if utterances is None:
            result = align_text(
                job.audio, read_transcript(transcript, options.source, job.audio.stem)
            )
        else:
            speakers = spans.align_each(utterances, align_span, Recording(job.audio).duration)
            result = spans.together(speakers)
        if result.fits_badly:
            message = "Warning: %s: %s fits it badly (mismatch %.1f). Check that they agree."
            logger.warning(message, job.audio, name, result.mismatch)
        details = {"mismatch": round(result.mismatch, 3), "fits_badly": result.fits_badly}
        annotation = Annotation(
            job.audio, job.name, result.duration, result.phones, result.words, details, speakers
        )
        write_text(target, render(annotation))

    others = [path for path in options.audio if not spans.is_kaldi(path)]
    status = _run(plan_jobs([*listed, *others]), options, suffix, work)
    if lexicon and (guesses := lexicon.save_guesses(options.out)):
        message = "%d words are not in the dictionary. Correct %s, and give it as --dictionary."
        logger.warning(message, len(lexicon.guesses), guesses)
    return status


def _load(options: Namespace) -> Recognizer:
    recognizer = Recognizer.load(
        options.checkpoint, options.device, plugins=options.plugin, encoder=options.encoder
    )
    recognizer.symbols(options.phones)  # Refused once here, not for every file.
    return recognizer


def _run(
    jobs: list[Job], options: Namespace, suffix: str, work: Callable[[Job, Path | None], None]
) -> int:
    """A bad file is reported by name, and the others go on."""
    inputs = filter(None, (options.checkpoint, getattr(options, "dictionary", None)))
    folder, failures = OutputFolder(options.out, jobs, inputs) if options.out else None, 0
    for job in tqdm(jobs, unit="file", disable=None if len(jobs) > 1 else True, leave=False):
        try:
            if job.audio.is_dir():
                raise AudioError("this folder holds no audio files.")
            if not job.audio.exists():
                raise AudioError("no such file. Check the path.")
            work(job, folder.target(job, suffix) if folder else None)
        except BrokenPipeError:
            raise
        except (SpeechError, OSError) as error:
            failures += 1
            cause = explain_os_error(error) if isinstance(error, OSError) else str(error)
            logger.error("Error: %s: %s", job.audio, cause.removeprefix(f"{job.audio}: "))
    if folder and failures < len(jobs):
        logger.info("Wrote %d of %d files to %s", len(jobs) - failures, len(jobs), folder.folder)
    return 1 if failures else 0
