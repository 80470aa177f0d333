"""Recognizer: transcripts, posteriorgrams, alignments, scores and live streams from one model.

Each method turns its arguments into a task from tasks.py. A method for one recording runs that task
at once. A method whose name ends in `_many` gives the same task to a Batch, from batch/run.py.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from speech.audio import DEFAULT_LOOKAHEAD_SECONDS, SAMPLE_RATE
from speech.audio.recording import Audio, Recording
from speech.errors import require, setting, translate_inference_memory_errors
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.batch.jobs import find_recordings
from speech.inference.batch.process import FileProcessor
from speech.inference.batch.run import Batch, Paths
from speech.inference.checks import (
    check_number,
    check_transcript,
    parse_names,
    parse_path,
    parse_paths,
    parse_phone_labels,
)
from speech.inference.results import Alignment, Assessment, PhoneSegments, Posteriorgram
from speech.inference.stream import Stream
from speech.inference.tasks import (
    AlignPhonesTask,
    AlignWordsTask,
    PosteriorgramTask,
    Result,
    ScoreTask,
    Task,
    TranscribeTask,
    warn_of_bad_fit,
)
from speech.inference.whisper import WhisperTranscriber
from speech.logs import log_warnings
from speech.text.dictionary import PronunciationMapping
from speech.text.inventory import OutputSymbols, is_other_language
from speech.text.languages import parse_language
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import uses_arpabet
from speech.text.speller import PhoneSpeller

Dictionary = str | Path | PronunciationMapping | Lexicon | None

logger = logging.getLogger(__name__)


class Recognizer:
    """A trained model, ready to use on recordings. Several threads may share one.

        recognizer = Recognizer.load("english2")
        recognizer.align("a.wav", "she had your dark suit").save("a.TextGrid")

    Each result has `save(path)`, `to_dict()`, and `warnings`, which are also logged. An error that
    you can fix is a SpeechError.

    The methods share these arguments:
        audio: A path, a file's bytes, an open file, or an array or tensor with its `sample_rate`.
        phones: The phone set to write the result in, by default the model's own. It is "ipa",
            "cmudict" for english2, or for a TIMIT model the size of a phone set: 61, 48 or 39.
        channel: The channel to use, counted from 1. By default the channels are mixed.
        track: The audio track of a file that has several, counted from 1.
        cleaning: Whether to remove clicks, hum and DC offset first.
        dictionary: A file of pronunciations, a mapping such as {"read": ["R IY1 D", "R EH1 D"]},
            or what `lexicon` returns. An English model looks up all other words in CMUdict, and so
            needs no dictionary.
        language: The language of the words, as a code such as "cs" or "ces", or "ipa" if they are
            written in IPA. By default it is the model's own. The result then has that language's
            phones, and each is aligned as the model's nearest phone or phones.
        phone_map: A file that chooses those. Each line has a phone, and then the model's phones.

    The methods for many files take `paths`, which are files and folders. They return a Batch, which
    does the work as you loop over it. For each recording it yields a FileResult with the `audio`
    path, and either the result as `value` or an `error`. They also take these options:
        channel: As above, or "each" for a result from each channel.
        jobs: The number of processes to work in.
        out: A folder to save the results in.
        format: The format to save them in, such as "textgrid", "json" or "csv".
        level: Whether a table such as "csv" has a row for each of the "phones" or the "words".
        skip_existing: Whether to skip the recordings that have an up-to-date result in `out`.
        table: A .csv file to write with the rows of all recordings.
    """

    def __init__(self, model: AcousticModel, source: ModelSource | None = None) -> None:
        """Wrap a loaded model. Without `source`, a batch runs in this process alone."""
        self._model = model
        self._model_source = source
        # It is computed now, because a run that is still training replaces its checkpoint.
        self._model_digest = source.compute_digest() if source else ""

    @classmethod
    def load(
        cls,
        checkpoint: str | Path,
        device: str = "auto",
        *,
        plugins: Iterable[str | Path] = (),
        encoder: str | Path | None = None,
    ) -> "Recognizer":
        """Load a model from a checkpoint, the folder of a training run, or an ONNX file.

        `checkpoint` may also name a model that comes with the package, such as "english2".
        `device` is auto, cpu, cuda or cuda:N. `plugins` are the Python files that define your own
        network or head. `encoder` is the new location of a pretrained encoder that has moved.
        """
        parse_path(checkpoint, "checkpoint")  # This only checks its type.
        model_source = ModelSource(
            checkpoint,
            str(device),
            tuple(parse_paths(plugins or (), "plugins")),
            str(encoder) if encoder else None,
        )
        with translate_inference_memory_errors():
            return cls(model_source.load(), model_source)

    @staticmethod
    def recordings(folder: str | Path) -> list[Path]:
        """Return the audio files at any depth in a folder."""
        return find_recordings(parse_path(folder, "folder"))

    def symbols(self, phones: int | str | None = None) -> list[str]:
        """Return the labels that `transcribe` can give. They are a posteriorgram's columns."""
        return self._get_symbols(phones).labels

    def lexicon(
        self,
        dictionary: Dictionary = None,
        *,
        language: str | None = None,
        phone_map: str | Path | None = None,
    ) -> Lexicon:
        """Read a dictionary once, so that many calls can take the result as their `dictionary`.

        The result also holds the `language` and the `phone_map`.
        """
        language = parse_language(language)
        if isinstance(dictionary, Lexicon):
            require(
                language in (None, dictionary.language) and not phone_map,
                "A lexicon has its own language and phone map. Give those to `lexicon`.",
            )
            return dictionary
        source: Path | PronunciationMapping | None = None
        if isinstance(dictionary, Mapping):
            source = dictionary
        elif dictionary:
            source = parse_path(dictionary, "dictionary")

        inventory = self._model.inventory
        language = language or inventory.language
        require(
            not phone_map or is_other_language(language),
            f"{setting('phone_map')} is for another language. Add {setting('language', 'CODE')}.",
        )
        map_path = parse_path(phone_map, "phone_map") if phone_map else None
        lexicon = Lexicon(source, uses_arpabet(inventory), inventory, language, map_path)
        speller = PhoneSpeller(lexicon, inventory)
        log_warnings(lexicon.name, speller.describe_unusable_entries())
        for notice in speller.describe_signs_of_other_language():
            logger.warning(notice)
        return lexicon

    # ---- One recording ----

    def transcribe(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        *,
        phones: int | str | None = None,
        channel: int | None = None,
        track: int | None = None,
        cleaning: bool = True,
    ) -> PhoneSegments:
        """Recognise the phones of a recording.

        Return a list of segments that cover it from start to end. Each has a `phone`, a `start` and
        an `end` in seconds, and a `confidence`.
        """
        task = TranscribeTask(self._get_symbols(phones), cleaning)
        return PhoneSegments(self._run(task, audio, sample_rate, channel, track))

    def posteriorgram(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        *,
        phones: int | str | None = None,
        temperature: float = 1.0,
        hop: float | None = None,
        channel: int | None = None,
        track: int | None = None,
        cleaning: bool = True,
    ) -> Posteriorgram:
        """Return the probability of each phone in each frame, as `probabilities, phones, times`.

        A `temperature` above 1 flattens the probabilities. With `hop`, they are resampled to one
        frame every `hop` seconds, from time 0 on.
        """
        task = PosteriorgramTask(self._get_symbols(phones), cleaning, temperature, hop)
        return self._run(task, audio, sample_rate, channel, track)

    def align(
        self,
        audio: Audio,
        text: str,
        sample_rate: float | None = None,
        *,
        dictionary: Dictionary = None,
        language: str | None = None,
        phones: int | str | None = None,
        channel: int | None = None,
        track: int | None = None,
        cleaning: bool = True,
        stress: bool = False,
        syllables: bool = False,
        phone_map: str | Path | None = None,
    ) -> Alignment:
        """Find the times of the words in `text`, and of their phones.

        The result has `words` and `phones`. The text need not be exact: `doubtful` lists the spans
        where it differs from the speech. `stress` marks each vowel's stress in its label, as in
        AH0, and `syllables` adds the result's `syllables`.
        """
        check_transcript(text, "text")
        lexicon = self.lexicon(dictionary, language=language, phone_map=phone_map)
        task = AlignWordsTask(self._get_symbols(phones), cleaning, lexicon, stress, syllables)
        return self._run(task, audio, sample_rate, channel, track, text)

    def align_phones(
        self,
        audio: Audio,
        phones: str | Sequence[str],
        sample_rate: float | None = None,
        *,
        channel: int | None = None,
        track: int | None = None,
        cleaning: bool = True,
    ) -> Alignment:
        """Find the times of exactly these phone labels, given as "sh iy" or as ["sh", "iy"]."""
        labels = parse_phone_labels(phones, "phones")
        return self._run(AlignPhonesTask(cleaning), audio, sample_rate, channel, track, labels)

    def score(
        self,
        audio: Audio,
        prompt: str,
        sample_rate: float | None = None,
        *,
        dictionary: Dictionary = None,
        language: str | None = None,
        phones: int | str | None = None,
        channel: int | None = None,
        track: int | None = None,
        cleaning: bool = True,
    ) -> Assessment:
        """Score how well each phone and word of `prompt` was pronounced, from 0 to 1.

        The result is an alignment that also has an overall `score`, the `skipped` words and the
        `added` speech. A score is a model's estimate. It is not a diagnosis or a grade.
        """
        check_transcript(prompt, "prompt")
        lexicon = self._get_scoring_lexicon(dictionary, language)
        task = ScoreTask(self._get_scoring_symbols(phones), cleaning, lexicon)
        return self._run(task, audio, sample_rate, channel, track, prompt)

    def stream(
        self,
        sample_rate: float = SAMPLE_RATE,
        lookahead: float = DEFAULT_LOOKAHEAD_SECONDS,
        *,
        phones: int | str | None = None,
    ) -> Stream:
        """Start to recognise live speech. Call the stream's `feed(samples)`, and last `finish()`.

        Both return the phones that have become final. A phone is final about `lookahead` seconds
        after its end, so more look-ahead is more accurate but adds delay.
        """
        check_number(sample_rate, "sample_rate")
        check_number(lookahead, "lookahead")
        return Stream(self._model, self._get_symbols(phones), sample_rate, lookahead)

    # ---- Many files ----

    def transcribe_many(
        self,
        paths: Paths,
        *,
        phones: int | str | None = None,
        cleaning: bool = True,
        **options: Any,
    ) -> Batch:
        """Do `transcribe` for each recording. Each `value` has the segments as its `phones`."""
        task = TranscribeTask(self._get_symbols(phones), cleaning)
        return self._make_batch(FileProcessor(task), paths, **options)

    def posteriorgram_many(
        self,
        paths: Paths,
        *,
        phones: int | str | None = None,
        temperature: float = 1.0,
        hop: float | None = None,
        cleaning: bool = True,
        **options: Any,
    ) -> Batch:
        """Do `posteriorgram` for each recording. With `out`, each is saved as a .npz file."""
        task = PosteriorgramTask(self._get_symbols(phones), cleaning, temperature, hop)
        return self._make_batch(FileProcessor(task), paths, **options)

    def align_many(
        self,
        paths: Paths,
        *,
        source: str = "words",
        dictionary: Dictionary = None,
        language: str | None = None,
        phones: int | str | None = None,
        cleaning: bool = True,
        report: bool = False,
        stress: bool = False,
        syllables: bool = False,
        phone_map: str | Path | None = None,
        words_from: str | Path | None = None,
        tiers: str | Iterable[str] = (),
        **options: Any,
    ) -> Batch:
        """Do `align` for each recording, with the transcript beside it, such as a.txt for a.wav.

        With `source="phones"`, do `align_phones`. `report` adds a web page on which to see and hear
        each result. `words_from` names a Whisper model, which writes any missing transcripts.
        `tiers` names the tiers of a TextGrid that hold the transcript.
        """
        tier_names = parse_names(tiers, "tiers")
        is_known_source = source in ("words", "phones")
        require(is_known_source, f"{setting('source')} is words or phones, not {source!r}.")
        if source == "phones":
            _refuse_word_options(
                phones=phones,
                stress=stress,
                syllables=syllables,
                words_from=words_from,
                language=language,
                phone_map=phone_map,
            )
            processor = FileProcessor(AlignPhonesTask(cleaning), report, tiers=tier_names)
            return self._make_batch(processor, paths, **options)

        lexicon = self.lexicon(dictionary, language=language, phone_map=phone_map)
        task = AlignWordsTask(self._get_symbols(phones), cleaning, lexicon, stress, syllables)
        whisper = None
        if words_from:
            require(
                bool(options.get("out")),
                f"{setting('words_from')} needs {setting('out', 'DIR')}, to save the words in.",
            )
            device = self._model_source.device if self._model_source else "auto"
            whisper = WhisperTranscriber(
                str(words_from), lexicon.is_english, device, lexicon.language
            )
        processor = FileProcessor(task, report, whisper, tier_names, language=lexicon.language)
        return self._make_batch(processor, paths, **options)

    def score_many(
        self,
        paths: Paths,
        *,
        dictionary: Dictionary = None,
        language: str | None = None,
        phones: int | str | None = None,
        cleaning: bool = True,
        report: bool = False,
        tiers: str | Iterable[str] = (),
        format: str = "json",
        **options: Any,
    ) -> Batch:
        """Do `score` for each recording, with the prompt beside it, such as a.txt for a.wav.

        `report` and `tiers` are as in `align_many`.
        """
        lexicon = self._get_scoring_lexicon(dictionary, language)
        task = ScoreTask(self._get_scoring_symbols(phones), cleaning, lexicon)
        processor = FileProcessor(task, report, tiers=parse_names(tiers, "tiers"))
        return self._make_batch(processor, paths, format=format, **options)

    # ---- What the methods share ----

    def _run(
        self,
        task: Task[Result],
        audio: Audio,
        sample_rate: float | None,
        channel: int | None,
        track: int | None,
        transcript: Any = "",
    ) -> Result:
        """Run a task on one recording, and log the result's warnings."""
        if sample_rate is not None:
            check_number(sample_rate, "sample_rate")
        with translate_inference_memory_errors():
            recording = Recording(audio, sample_rate, channel, track)
            result = task.run(self._model, recording, transcript)
        if isinstance(result, Alignment):
            result = warn_of_bad_fit(result, "the text")
        log_warnings(recording.name, result.warnings)
        return result

    def _make_batch(self, processor: FileProcessor, paths: Paths, /, **options: Any) -> Batch:
        return Batch(
            processor, self._model, self._model_source, self._model_digest, paths, **options
        )

    def _get_symbols(self, phones: int | str | None) -> OutputSymbols:
        """Return the phone set that `phones` names, by default the model's own."""
        return OutputSymbols(self._model.inventory, phones)

    def _get_scoring_lexicon(self, dictionary: Dictionary, language: str | None) -> Lexicon:
        """Return the lexicon for scoring. Raise ConfigError if it or the model is not English."""
        lexicon = self.lexicon(dictionary, language=language)
        other_language = self._model.inventory.language
        if lexicon.maps_phones:
            other_language = lexicon.language
        require(
            not other_language,
            "Pronunciation scores have been measured only for English, so they are not given for "
            f"the language {other_language!r}. You can still align it.",
        )
        return lexicon

    def _get_scoring_symbols(self, phones: int | str | None) -> OutputSymbols:
        """Return the phone set that `phones` names, by default the one that error rates use.

        For a TIMIT model, that is the set of 39 phones.
        """
        return self._get_symbols(phones or self._model.inventory.scored_as)


def _refuse_word_options(**options: object) -> None:
    """Raise a ConfigError if any of these options is set, as they apply only to words."""
    for name, value in options.items():
        require(
            not value,
            f"{setting('source', 'phones')} gives back the labels it was given, so "
            f"leave out {setting(name)}.",
        )
