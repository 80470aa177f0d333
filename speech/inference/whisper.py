"""Let Whisper write the transcript of a recording that has none.

Only Whisper's words are used, and the aligner then finds their times. The transcript's first line
marks it as model-labelled, which means that no person has checked it. The aligner then removes
words that Whisper seems to have invented (see `remove_invented_words` in alignment/segments.py).
"""

import functools
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.errors import ConfigError, require, setting
from speech.huggingface import load_pretrained, quiet_transformers
from speech.text.non_speech import mark_as_model_labelled

# One thread at a time loads or runs Whisper. Otherwise two threads could load the same model twice,
# and `quiet_transformers` could restore the wrong logging settings, which are global.
_WHISPER_LOCK = threading.Lock()


class Whisper(NamedTuple):
    """A Whisper model of the transformers library, with its feature extractor and tokenizer."""

    model: Any
    processor: Any


def load_whisper(name: str) -> Whisper:
    """Return the Whisper model with this Hugging Face id or folder. Each is loaded only once."""
    with _WHISPER_LOCK:
        return _load_and_cache(name)


@functools.cache
def _load_and_cache(name: str) -> Whisper:
    """Load a model, and check that it is Whisper. The caller must hold the lock."""
    with quiet_transformers(setting("words_from")) as transformers:
        try:
            model = load_pretrained(transformers.AutoModelForSpeechSeq2Seq, name, dtype="float32")
            processor = load_pretrained(transformers.AutoProcessor, name)
        except Exception as error:  # Each format of weights has its own errors for a damaged file.
            cause = (str(error) or repr(error)).splitlines()[0]
            raise ConfigError(
                f"{name}: cannot be loaded as Whisper ({cause}). Give an id such as "
                "openai/whisper-base, or a folder with all of its files."
            ) from error
    model_type = model.config.model_type
    require(
        model_type == "whisper",
        f"{name}: is a {model_type} model. Name one such as openai/whisper-base.",
    )
    return Whisper(model, processor)


def transcribe_with_whisper(name: str, recording: Recording, is_english: bool) -> str:
    """Return a transcript: the model-labelled mark, then a line for each of Whisper's segments.

    A multilingual model detects the language itself, unless `is_english` is true.
    """
    model, processor = load_whisper(name)
    samples = np.concatenate(list(recording.read_blocks()))
    # Whisper's input is 30 s long. Shorter audio is padded, and `generate` divides longer audio.
    is_long = len(samples) > processor.feature_extractor.n_samples
    language_options = {}  # A model for English alone refuses these options.
    if getattr(model.generation_config, "is_multilingual", False):
        language_options = {"language": "en" if is_english else None, "task": "transcribe"}

    with _WHISPER_LOCK, quiet_transformers(setting("words_from")):
        inputs = processor(
            samples,
            sampling_rate=SAMPLE_RATE,
            return_tensors="pt",
            return_attention_mask=True,
            truncation=False,
            padding="longest" if is_long else "max_length",
        )
        outputs = model.generate(
            **inputs, **language_options, return_timestamps=True, return_segments=True
        )
        (segments,) = outputs["segments"]  # The batch holds one recording.
        lines = [
            processor.decode(segment["tokens"], skip_special_tokens=True) for segment in segments
        ]
    return mark_as_model_labelled(lines, name)


@dataclass(frozen=True)
class WhisperTranscriber:
    """Writes the transcripts that a batch of recordings lacks.

    `model_name` is a Hugging Face id or a folder. Whisper detects the language unless `is_english`.
    """

    model_name: str
    is_english: bool

    def __post_init__(self) -> None:
        """Load Whisper here, so that a wrong name fails once and not for each recording."""
        load_whisper(self.model_name)

    def transcribe(self, recording: Recording) -> str:
        """Return the recording's words, under a line that marks them as model-labelled."""
        return transcribe_with_whisper(self.model_name, recording, self.is_english)
