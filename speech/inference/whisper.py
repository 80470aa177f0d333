"""Let Whisper write the transcript of a recording that has none.

Whisper gets the recording's speech in chunks of up to 30 s, so its memory does not grow with the
recording's length. Only its words are used, and the aligner then finds their times.

The transcript's first line marks it as model-labelled, which means that no person has checked it.
The aligner then removes words that Whisper seems to have invented (see `remove_invented_words` in
alignment/segments.py). That line also says how the words were made, because a saved transcript is
used again by later runs, which must give the same warnings.
"""

import functools
import itertools
import math
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.chunks import read_speech_chunks
from speech.audio.recording import Recording
from speech.errors import (
    ConfigError,
    SpeechError,
    require,
    setting,
    translate_inference_memory_errors,
)
from speech.huggingface import load_pretrained, quiet_transformers
from speech.text.inventory import ENGLISH, IPA, is_other_language
from speech.text.languages import list_iso_codes
from speech.text.non_speech import mark_as_model_labelled
from speech.text.transcripts import read_transcript

WHISPER_SUFFIX = ".words.txt"  # That of a saved transcript.

# The language is detected in up to this many chunks, which are spread over the speech.
_MAX_DETECTION_CHUNKS = 6
# A language is reported only if it is more probable than all others together. In music or in a
# single word, the most probable language is often an arbitrary one.
_MIN_LANGUAGE_PROBABILITY = 0.5

# One thread at a time loads or runs Whisper. Otherwise two threads could load the same model twice,
# and `quiet_transformers` could restore the wrong logging settings, which are global.
_WHISPER_LOCK = threading.Lock()


class DetectedLanguage(NamedTuple):
    """The most probable language of some speech."""

    code: str
    probability: float


class Whisper(NamedTuple):
    """A Whisper model of the transformers library, with its feature extractor and tokenizer."""

    model: Any
    processor: Any

    @classmethod
    def from_pretrained(cls, source: str, **options: Any) -> "Whisper":
        """Load all parts of a model on the CPU. Raise OSError if one is missing.

        transformers silently puts defaults in place of missing weights, generation settings and
        tokenizer files. After the OSError, `load_pretrained` downloads what a cache lacks.
        """
        import transformers

        model_type = transformers.AutoConfig.from_pretrained(source, **options).model_type
        if model_type != "whisper":
            raise ValueError(f"it is a {model_type} model")
        model, loading_info = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(
            source, dtype="float32", output_loading_info=True, **options
        )
        if loading_info["missing_keys"]:
            raise OSError(f"{len(loading_info['missing_keys'])} of its weights are missing")
        token_id = getattr(model.generation_config, "no_timestamps_token_id", None)
        if token_id is None:
            raise OSError("its generation_config.json is missing or incomplete")

        processor = transformers.WhisperProcessor.from_pretrained(source, **options)
        has_text_tokens = processor.tokenizer.vocab_size >= model.config.eos_token_id
        # <|notimestamps|> is the last special token, so its id is wrong if any other is missing.
        has_special_tokens = processor.tokenizer.get_vocab().get("<|notimestamps|>") == token_id
        if not has_text_tokens or not has_special_tokens:
            raise OSError("its tokenizer files are missing or incomplete")
        return cls(model, processor)

    @property
    def is_multilingual(self) -> bool:
        """Whether the model knows other languages than English, and so can detect them."""
        return bool(getattr(self.model.generation_config, "is_multilingual", False))

    def can_write(self, language: str) -> bool:
        """Return whether the model knows the language with this code."""
        if not self.is_multilingual:
            return language == ENGLISH
        return f"<|{language}|>" in self.model.generation_config.lang_to_id

    def read_chunks(self, recording: Recording) -> Iterator[np.ndarray]:
        """Yield the recording's speech in chunks that fit the model's input."""
        max_samples = self.processor.feature_extractor.n_samples
        return read_speech_chunks(recording.read_blocks(), max_samples)

    def detect_language(self, recording: Recording) -> DetectedLanguage | None:
        """Return the language of a recording, or None if it is silent.

        The probabilities are a mean over several chunks, so that music at the start or a foreign
        greeting does not decide it.
        """
        chunk_count = sum(1 for _ in self.read_chunks(recording))
        if chunk_count == 0:
            return None
        step = math.ceil(chunk_count / _MAX_DETECTION_CHUNKS)
        chunk_probabilities = []
        chunk_lengths = []
        for chunk in itertools.islice(self.read_chunks(recording), 0, None, step):
            chunk_probabilities.append(self._compute_language_probabilities(chunk))
            chunk_lengths.append(len(chunk))
        probabilities = np.average(chunk_probabilities, axis=0, weights=chunk_lengths)
        token = list(self.model.generation_config.lang_to_id)[probabilities.argmax()]
        return DetectedLanguage(token.strip("<|>"), float(probabilities.max()))

    def transcribe(self, chunks: Iterable[np.ndarray], language: str) -> Iterator[str]:
        """Yield the text of each of Whisper's segments, which are about a sentence long."""
        # A model for English alone refuses these options.
        options = {"language": language, "task": "transcribe"} if self.is_multilingual else {}
        for chunk in chunks:
            outputs = self.model.generate(
                self._compute_features(chunk),
                **options,
                return_timestamps=True,
                return_segments=True,
            )
            (segments,) = outputs["segments"]  # The batch holds one chunk.
            for segment in segments:
                yield self.processor.decode(segment["tokens"], skip_special_tokens=True)

    def _compute_language_probabilities(self, chunk: np.ndarray) -> np.ndarray:
        """Return the probability of each language, which is the first token that Whisper writes."""
        import torch

        settings = self.model.generation_config
        start_token = torch.tensor([[settings.decoder_start_token_id]], device=self.model.device)
        with torch.no_grad():
            outputs = self.model(self._compute_features(chunk), decoder_input_ids=start_token)
        language_logits = outputs.logits[0, 0, list(settings.lang_to_id.values())]
        return language_logits.softmax(0).cpu().numpy()

    def _compute_features(self, chunk: np.ndarray) -> Any:
        """Return the log-mel spectrogram, (1, bands, frames), of a chunk that is padded to 30 s."""
        inputs = self.processor(chunk, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return inputs.input_features.to(self.model.device)


def load_whisper(name: str) -> Whisper:
    """Return the Whisper model with this Hugging Face id or folder. Each is loaded only once."""
    with _WHISPER_LOCK:
        return _load_and_cache(name)


@functools.cache
def _load_and_cache(name: str) -> Whisper:
    """Load a model, or raise ConfigError. The caller must hold the lock."""
    with quiet_transformers(setting("words_from")):
        try:
            with translate_inference_memory_errors():
                return load_pretrained(Whisper, name)
        except SpeechError:
            raise
        except Exception as error:  # Each format of weights has its own errors for a damaged file.
            cause = (str(error) or repr(error)).splitlines()[0]
            raise ConfigError(
                f"{name}: cannot be loaded as Whisper ({cause}). Give an id such as "
                "openai/whisper-base, or a folder with all of its files. If a download was "
                "interrupted, repeat it."
            ) from error


class _Origin(NamedTuple):
    """How a transcript was made. Its first line says so after "model-labelled by".

    Attributes:
        model_name: The Whisper model.
        seconds: The recording's rounded length, or None if an earlier release did not record it.
        track: The recording's audio track.
        foreign_language: The language that Whisper detected, if that is clearly not the one
            that the user named, or else English.
        is_forced_to_english: Whether Whisper had to write English in spite of that.
        named_language: Whisper's code of the language that the user named, if that is not English.
    """

    model_name: str
    seconds: int | None
    track: int = 1
    foreign_language: str | None = None
    is_forced_to_english: bool = False
    named_language: str | None = None

    def describe(self) -> str:
        """Return a text such as "openai/whisper-base, 327 s, track 2, detected language de"."""
        parts = [self.model_name, f"{self.seconds} s"]
        if self.track != 1:
            parts.append(f"track {self.track}")
        if self.foreign_language:
            parts.append(f"detected language {self.foreign_language}")
        if self.is_forced_to_english:
            parts.append("written as English")
        if self.named_language:
            parts.append(f"language {self.named_language}")
        return ", ".join(parts)

    @classmethod
    def parse(cls, line: str) -> "_Origin | None":
        """Return what a transcript's first line says, or None if it is not the mark."""
        mark = re.fullmatch(
            r"\[model-labelled by (?P<model>.*?)(, (?P<seconds>\d+) s)?(, track (?P<track>\d+))?"
            r"(, detected language (?P<language>\w+)(?P<forced>, written as English)?)?"
            r"(, language (?P<named>\w+))?\]",
            line,
        )
        if mark is None:
            return None
        return cls(
            model_name=mark["model"],
            seconds=int(mark["seconds"]) if mark["seconds"] else None,
            track=int(mark["track"] or 1),
            foreign_language=mark["language"],
            is_forced_to_english=bool(mark["forced"]),
            named_language=mark["named"],
        )


@dataclass(frozen=True)
class WhisperTranscriber:
    """Writes the transcripts that a batch of recordings lacks.

    Attributes:
        model_name: A Hugging Face id or a folder.
        aligns_as_english: Whether the dictionary is English. Whisper then writes English, as it may
            take a strong accent for another language. Otherwise it writes the detected one.
        device: "auto", "cpu", "cuda" or "cuda:N".
        language: The code of the language that the user named. Whisper then writes that one.
    """

    model_name: str
    aligns_as_english: bool
    device: str = "auto"
    language: str | None = None

    def __post_init__(self) -> None:
        """Load Whisper here, so that a wrong name or language fails once and not for each file."""
        load_whisper(self.model_name)
        self._find_named_language()

    def _find_named_language(self) -> str | None:
        """Return Whisper's code for a `language` other than English, or raise ConfigError."""
        if not self.language or not is_other_language(self.language):
            return None
        codes = [] if self.language == IPA else list_iso_codes(self.language)
        known_codes = [code for code in codes if load_whisper(self.model_name).can_write(code)]
        require(
            bool(known_codes),
            f"{self.model_name} cannot write the language {self.language!r}. Write the transcripts "
            f"yourself and leave out {setting('words_from')}, or name another Whisper model.",
        )
        return known_codes[0]

    def transcribe(self, recording: Recording) -> str:
        """Return the model-labelled mark, and then a line for each of Whisper's segments."""
        from speech.devices import choose_device, disable_tf32

        whisper = load_whisper(self.model_name)
        named_language = self._find_named_language()
        origin = _Origin(
            self.model_name,
            round(recording.duration),
            recording.used_track,
            named_language=named_language,
        )
        expected_language = named_language or ENGLISH
        language = expected_language
        with _WHISPER_LOCK, quiet_transformers(setting("words_from")), disable_tf32():
            # It is moved only now, so that the parent of worker processes never opens the GPU.
            whisper.model.to(choose_device(self.device))
            detected = whisper.detect_language(recording) if whisper.is_multilingual else None
            if detected and not self.aligns_as_english and not named_language:
                language = detected.code
            if detected and _is_clearly_other(detected, expected_language):
                origin = origin._replace(
                    foreign_language=detected.code, is_forced_to_english=self.aligns_as_english
                )
            lines = list(whisper.transcribe(whisper.read_chunks(recording), language))
        return mark_as_model_labelled(lines, origin.describe())

    def list_warnings(self, transcript: Path, recording: Recording) -> list[str]:
        """Return the reasons why Whisper's saved transcript may not suit this run.

        There are none once the user has deleted the model-labelled mark.
        """
        first_line, _, words = read_transcript(transcript, "words").partition("\n")
        origin = _Origin.parse(first_line)
        if origin is None:
            return []

        warnings = []
        advice = f"Delete {transcript.name} to have it written again."
        named_language = self._find_named_language()
        if origin.named_language != named_language:
            warnings.append(f"its words were written for another {setting('language')}. {advice}")
        elif origin.foreign_language:
            detection = f"Whisper detected {_name_language(origin.foreign_language)} in it"
            if self.aligns_as_english or named_language:
                aligned_language = _name_language(named_language or ENGLISH)
                warnings.append(
                    f"{detection}, but it is aligned as {aligned_language}. If Whisper is right, "
                    f"delete {transcript.name}, and give "
                    f"{setting('language', origin.foreign_language)}."
                )
            elif origin.is_forced_to_english:
                warnings.append(f"{detection}, but its words were written as English. {advice}")
        if origin.seconds not in (None, round(recording.duration)):
            warnings.append(
                f"its words are those of a recording of {origin.seconds} s, "
                f"and not {recording.duration:.0f} s. {advice}"
            )
        if origin.track != recording.used_track:
            warnings.append(
                f"its words are those of audio track {origin.track}, "
                f"and not {recording.used_track}. {advice}"
            )
        if origin.model_name != self.model_name:
            warnings.append(
                f"its words are from {origin.model_name}, and not {self.model_name}. {advice}"
            )
        if not words.strip():
            warnings.append(
                f"Whisper wrote no words for it. If it holds speech, delete {transcript.name} "
                "to have it written again."
            )
        return warnings


def _is_clearly_other(language: DetectedLanguage, expected_code: str) -> bool:
    return language.code != expected_code and language.probability >= _MIN_LANGUAGE_PROBABILITY


def _name_language(code: str) -> str:
    """Return the English name of the language with this code, or the code if it is unknown."""
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    return LANGUAGES[code].title() if code in LANGUAGES else code
