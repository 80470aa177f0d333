"""Having Whisper write the words of a recording that has no transcript."""

import functools
from typing import Any

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.errors import ConfigError, require, setting
from speech.huggingface import load_pretrained, quiet_transformers
from speech.text.non_speech import mark_as_model_labelled


@functools.cache
def load_whisper(name: str) -> tuple[Any, Any]:
    """`name` is a Hugging Face id or a folder."""
    with quiet_transformers(setting("words_from")) as transformers:
        try:
            model = load_pretrained(transformers.AutoModelForSpeechSeq2Seq, name, dtype="float32")
            processor = load_pretrained(transformers.AutoProcessor, name)
        except Exception as error:  # Each format of weights has errors of its own for a cut file.
            cause = (str(error) or repr(error)).splitlines()[0]
            raise ConfigError(
                f"{name}: cannot be loaded as Whisper ({cause}). Give an id such as "
                "openai/whisper-base, or a folder with all of its files."
            ) from error
    kind = model.config.model_type
    require(kind == "whisper", f"{name}: is a {kind} model. Name one such as openai/whisper-base.")
    return model, processor


def transcribe_with_whisper(name: str, recording: Recording, is_english: bool) -> str:
    """A line for each of its segments, under one that says who wrote them."""
    (model, processor), samples = load_whisper(name), np.concatenate(list(recording.blocks()))
    is_long = len(samples) > processor.feature_extractor.n_samples
    options = {"language": "en" if is_english else None, "task": "transcribe"}
    with quiet_transformers(setting("words_from")):
        inputs = processor(
            samples,
            sampling_rate=SAMPLE_RATE,
            return_tensors="pt",
            return_attention_mask=True,
            truncation=False,
            padding="longest" if is_long else "max_length",
        )
        (segments,) = model.generate(
            **inputs,
            **options if getattr(model.generation_config, "is_multilingual", False) else {},
            return_timestamps=True,
            return_segments=True,
        )["segments"]
        lines = [processor.decode(own["tokens"], skip_special_tokens=True) for own in segments]
    return mark_as_model_labelled(lines, name)
