"""Recognizer: transcripts, posteriorgrams and alignments from one checkpoint."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.reading import AUDIO_SUFFIXES
from speech.audio.recording import Audio, Recording
from speech.errors import require
from speech.files import user_path, walk
from speech.hardware.devices import choose_device
from speech.inference.alignment import align, check_alignable
from speech.inference.following import Transcript
from speech.inference.results import Alignment, Posteriorgram, Segment
from speech.inference.transcription import transcribe
from speech.inference.windows import windows
from speech.model.model import Model
from speech.records.plugins import import_plugins
from speech.search.graph import Lattice, phone_lattice, phones_for, word_lattice
from speech.text.inventory import Symbols
from speech.text.lexicon import Lexicon
from speech.text.notes import as_written, without_notes
from speech.text.phone_sets import uses_arpabet


class Recognizer:
    """`audio` is a file's path, or an array with its `sample_rate`.

    `phones` is "ipa", or for a TIMIT model 61, 48 or 39. By default it is the model's own set.
    `channel` counts from 1. By default the channels are mixed.
    """

    def __init__(self, model: Model) -> None:
        self._model = model

    @classmethod
    def load(
        cls,
        checkpoint: str | Path,
        device: str = "auto",
        *,
        plugins: Iterable[str | Path] = (),
        encoder: str | Path | None = None,
    ) -> "Recognizer":
        """Open a checkpoint file or a run folder. `encoder` finds an encoder that has moved."""
        import_plugins(plugins)
        moved = str(encoder) if encoder else None
        return cls(Model.load(checkpoint, choose_device(str(device)), moved))

    @staticmethod
    def recordings(folder: str | Path) -> list[Path]:
        """The audio files at any depth in a folder."""
        found = (parent / name for parent, names in walk(user_path(folder)) for name in names)
        return [path for path in found if path.suffix.lower() in AUDIO_SUFFIXES]

    def symbols(self, phones: int | str | None = None) -> list[str]:
        """The labels that a transcript can hold, which are also a posteriorgram's columns."""
        return Symbols(self._model.inventory, phones).labels

    def transcribe(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        *,
        phones: int | str | None = None,
        channel: int | None = None,
    ) -> list[Segment]:
        """Segments that cover the recording from start to end."""
        symbols = Symbols(self._model.inventory, phones)
        return transcribe(self._model, Recording(audio, sample_rate, channel), symbols)

    def posteriorgram(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        *,
        phones: int | str | None = None,
        temperature: float = 1.0,
        hop: float | None = None,
        channel: int | None = None,
    ) -> Posteriorgram:
        """A `temperature` above 1 flattens it. `hop`, in seconds, resamples it from time 0 on."""
        check_posteriorgram_options(temperature, hop)
        model, recording = self._model, Recording(audio, sample_rate, channel)
        symbols, parts = Symbols(model.inventory, phones), []
        for window in windows(model, recording):
            part = symbols.merge(model.head.posteriors(window.log_probs[window.owned]))
            part = (part / part.max(1, keepdims=True)) ** (1 / temperature)
            parts.append(part / part.sum(1, keepdims=True))
        probabilities = np.concatenate(parts)
        times = model.grid.centres(len(probabilities)) / SAMPLE_RATE
        if hop is not None:
            wanted = hop * np.arange(1 + int(recording.duration / hop + 1e-9))
            columns = [np.interp(wanted, times, c).astype(np.float32) for c in probabilities.T]
            probabilities, times = np.stack(columns, axis=1), wanted
        return Posteriorgram(probabilities, symbols.labels, times)

    def align(
        self,
        audio: Audio,
        text: str,
        sample_rate: float | None = None,
        *,
        dictionary: str | Path | Lexicon | None = None,
        phones: int | str | None = None,
        channel: int | None = None,
    ) -> Alignment:
        """Find the words of `text`, and their phones. An English `dictionary` adds to CMUdict."""
        recording, inventory = Recording(audio, sample_rate, channel), self._model.inventory
        symbols = Symbols(inventory, phones)
        check_alignable(recording, len(without_notes(text).split()))
        lexicon = dictionary if isinstance(dictionary, Lexicon) else self.lexicon(dictionary)
        spoken = lexicon.pronounce_for(text, inventory)
        check_alignable(recording, len(spoken))

        def lattice(first: int, last: int, leeway: float | None) -> Lattice:
            own = word_lattice([found for _, found in spoken[first:last]], inventory, leeway=leeway)
            labels = [*symbols.of_class, None]
            own.labels = [labels[unit.phone] or "" for unit in own.units]
            return own

        words = [word for word, _ in spoken]
        spelt = list(zip(words, as_written(words, text), strict=True))
        found = align(self._model, recording, Transcript(len(words), lattice), spelt)
        guesses = {
            word: " ".join(lexicon.guesses[word]) for word in words if word in lexicon.guesses
        }
        return replace(found, guessed=guesses)

    def lexicon(self, dictionary: str | Path | None = None) -> Lexicon:
        """A dictionary that is read once, to give to `align` many times."""
        return Lexicon(
            user_path(dictionary) if dictionary else None, uses_arpabet(self._model.inventory)
        )

    def align_phones(
        self,
        audio: Audio,
        phones: str | Sequence[str],
        sample_rate: float | None = None,
        *,
        channel: int | None = None,
    ) -> Alignment:
        """Find exactly these labels, in order."""
        recording, inventory = Recording(audio, sample_rate, channel), self._model.inventory
        labels = phones.split() if isinstance(phones, str) else phones
        check_alignable(recording, len(labels))
        phones_for(labels, inventory)  # An unknown one is refused now, not an hour in.

        def lattice(first: int, last: int, leeway: float | None) -> Lattice:
            return phone_lattice(labels[first:last], inventory, leeway)

        return align(self._model, recording, Transcript(len(labels), lattice, items_a_word=4), [])


def check_posteriorgram_options(temperature: float, hop: float | None) -> None:
    require(0 < temperature < math.inf, f"The temperature must be above 0, not {temperature}.")
    require(hop is None or 0.001 <= hop <= 1, f"The hop is in seconds, from 0.001 to 1, not {hop}.")
