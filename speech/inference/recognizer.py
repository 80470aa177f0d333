"""Recognizer: transcripts, posteriorgrams, alignments, scores and streams from one model."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from speech.audio import DEFAULT_LOOKAHEAD_SECONDS, SAMPLE_RATE
from speech.audio.recording import Audio, Recording
from speech.errors import require, setting
from speech.files import expand_path
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.alignment.aligner import Aligner
from speech.inference.batch.jobs import recordings_in
from speech.inference.batch.run import Batch, Paths
from speech.inference.results import Alignment, Assessment, PhoneSegments, Posteriorgram
from speech.inference.score import score_pronunciation
from speech.inference.stream import Stream
from speech.inference.tasks import Aligning, Assessing, Posteriorgrams, Task
from speech.inference.transcribe import check_options, posteriorgram, transcribe
from speech.inference.whisper import load_whisper
from speech.inference.windows import Windows
from speech.logs import log_warnings
from speech.text.inventory import OutputSymbols
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import uses_arpabet

Dictionary = str | Path | Lexicon | None
Result = TypeVar("Result", Alignment, Assessment, Posteriorgram, PhoneSegments)


class Recognizer:
    """`audio` is a path, a file's bytes, an open file, or an array with its `sample_rate`.

    `phones` is "ipa", or for a TIMIT model 61, 48 or 39. By default it is the model's own set.
    `channel` counts from 1. By default the channels are mixed. Methods for many files take the
    options of `Batch` too.
    """

    def __init__(self, model: AcousticModel, source: ModelSource | None = None) -> None:
        self._model, self._source = model, source

    @classmethod
    def load(
        cls,
        checkpoint: str | Path,
        device: str = "auto",
        *,
        plugins: Iterable[str | Path] = (),
        encoder: str | Path | None = None,
    ) -> "Recognizer":
        """Open a checkpoint, a run folder or an ONNX file. `encoder` finds one that has moved."""
        source = ModelSource(checkpoint, str(device), (*plugins,), str(encoder or "") or None)
        return cls(source.load(), source)

    @staticmethod
    def recordings(folder: str | Path) -> list[Path]:
        """The audio files at any depth in a folder."""
        return recordings_in(expand_path(folder))

    def symbols(self, phones: int | str | None = None) -> list[str]:
        """The labels that a transcript can hold, which are also a posteriorgram's columns."""
        return self._symbols(phones).labels

    def lexicon(self, dictionary: Dictionary = None) -> Lexicon:
        """A dictionary that is read once, to give to `align` many times."""
        if isinstance(dictionary, Lexicon):
            return dictionary
        file = expand_path(dictionary) if dictionary else None
        return Lexicon(file, uses_arpabet(self._model.inventory))

    def transcribe(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        *,
        phones: int | str | None = None,
        channel: int | None = None,
        cleaning: bool = True,
    ) -> PhoneSegments:
        windows = Windows(self._model, Recording(audio, sample_rate, channel), cleaning)
        return _logged(PhoneSegments(transcribe(windows, self._symbols(phones))), windows)

    def posteriorgram(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        *,
        phones: int | str | None = None,
        temperature: float = 1.0,
        hop: float | None = None,
        channel: int | None = None,
        cleaning: bool = True,
    ) -> Posteriorgram:
        """A `temperature` above 1 flattens it. `hop`, in seconds, resamples it from time 0 on."""
        windows = Windows(self._model, Recording(audio, sample_rate, channel), cleaning)
        return _logged(posteriorgram(windows, self._symbols(phones), temperature, hop), windows)

    def align(
        self,
        audio: Audio,
        text: str,
        sample_rate: float | None = None,
        *,
        dictionary: Dictionary = None,
        phones: int | str | None = None,
        channel: int | None = None,
        cleaning: bool = True,
        stress: bool = False,
        syllables: bool = False,
    ) -> Alignment:
        """Find the words of `text`, and their phones. An English `dictionary` adds to CMUdict."""
        windows = Windows(self._model, Recording(audio, sample_rate, channel), cleaning)
        aligner = Aligner(windows, stress=stress, syllables=syllables)
        found = aligner.align_words(text, self.lexicon(dictionary), self._symbols(phones))
        return _logged(found, windows)

    def align_phones(
        self,
        audio: Audio,
        phones: str | Sequence[str],
        sample_rate: float | None = None,
        *,
        channel: int | None = None,
        cleaning: bool = True,
    ) -> Alignment:
        """Find exactly these labels, in order."""
        windows = Windows(self._model, Recording(audio, sample_rate, channel), cleaning)
        labels = phones.split() if isinstance(phones, str) else phones
        return _logged(Aligner(windows).align_phones(labels), windows)

    def score(
        self,
        audio: Audio,
        prompt: str,
        sample_rate: float | None = None,
        *,
        dictionary: Dictionary = None,
        phones: int | str | None = None,
        channel: int | None = None,
        cleaning: bool = True,
    ) -> Assessment:
        """How well each phone and word of `prompt` was said, from 0 to 1."""
        windows = Windows(self._model, Recording(audio, sample_rate, channel), cleaning)
        symbols = self._symbols(phones or self._model.inventory.scored_as)
        return _logged(
            score_pronunciation(windows, prompt, self.lexicon(dictionary), symbols), windows
        )

    def stream(
        self,
        sample_rate: float = SAMPLE_RATE,
        lookahead: float = DEFAULT_LOOKAHEAD_SECONDS,
        *,
        phones: int | str | None = None,
    ) -> Stream:
        """For live speech. A phone is final `lookahead` seconds after its end, or a step later."""
        return Stream(self._model, self._symbols(phones), sample_rate, lookahead)

    def transcribe_many(
        self, paths: Paths, *, phones: int | str | None = None, cleaning: bool = True, **batch: Any
    ) -> Batch:
        return Batch(
            Task(self._symbols(phones), cleaning), self._model, self._source, paths, **batch
        )

    def posteriorgram_many(
        self,
        paths: Paths,
        *,
        phones: int | str | None = None,
        temperature: float = 1.0,
        hop: float | None = None,
        cleaning: bool = True,
        **batch: Any,
    ) -> Batch:
        check_options(temperature, hop)
        task = Posteriorgrams(self._symbols(phones), cleaning, temperature, hop)
        return Batch(task, self._model, self._source, paths, **batch)

    def align_many(
        self,
        paths: Paths,
        *,
        source: str = "words",
        dictionary: Dictionary = None,
        phones: int | str | None = None,
        cleaning: bool = True,
        report: bool = False,
        stress: bool = False,
        syllables: bool = False,
        words_from: str | Path | None = None,
        **batch: Any,
    ) -> Batch:
        """Align each recording to the words, or with `source="phones"` the phones, beside it."""
        require(
            source in ("words", "phones"),
            f"{setting('source')} is words or phones, not {source!r}.",
        )
        given = {
            "phones": phones,
            "stress": stress,
            "syllables": syllables,
            "words_from": words_from,
        }
        for name, value in given.items():
            exact = (
                f"{setting('source', 'phones')} gives back the labels it was given, so "
                f"leave out {setting(name)}."
            )
            require(source == "words" or not value, exact)
        lexicon = self.lexicon(dictionary) if source == "words" else None
        if whisper := str(words_from or "") or None:
            require(
                bool(batch.get("out")),
                f"{setting('words_from')} needs {setting('out', 'DIR')}, to save the words in.",
            )
            load_whisper(whisper)  # A wrong name fails once, and not for each recording.
        task = Aligning(
            self._symbols(phones), cleaning, lexicon, report, stress, syllables, whisper
        )
        return Batch(task, self._model, self._source, paths, **batch)

    def score_many(
        self,
        paths: Paths,
        *,
        dictionary: Dictionary = None,
        phones: int | str | None = None,
        cleaning: bool = True,
        report: bool = False,
        format: str = "json",
        **batch: Any,
    ) -> Batch:
        """Score each recording against the prompt beside it."""
        symbols = self._symbols(phones or self._model.inventory.scored_as)
        task = Assessing(symbols, cleaning, self.lexicon(dictionary), report)
        return Batch(task, self._model, self._source, paths, format=format, **batch)

    def _symbols(self, phones: int | str | None) -> OutputSymbols:
        return OutputSymbols(self._model.inventory, phones)


def _logged(result: Result, windows: Windows) -> Result:
    log_warnings(windows.recording.name, result.warnings)
    return result
