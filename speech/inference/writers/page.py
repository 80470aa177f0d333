"""The web page of `--report`, on which the user sees and hears an alignment.

The page is one file that needs no network: the audio is inside it as FLAC, and the spectrogram as
JPEG images. This module computes those. page.html has the markup and the styles, and page.js is
the player.
"""

import base64
import io
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.files import render_page
from speech.inference.records import (
    MIN_GOOD_SCORE,
    NOT_SPOKEN,
    AlignmentData,
    AssessmentData,
    Doubt,
    Ignored,
    ScoredPhone,
    Word,
    select_spoken,
    split_by_speaker,
)

_PEAK_AMPLITUDE = 0.9  # The audio is scaled to this peak, so that a quiet recording can be heard.
_OVERVIEW_BAR_COUNT = 600  # The number of bars in the small waveform of the whole recording.

# A word that was not spoken has no sound to play. This much audio on each side is played with it.
_NOT_SPOKEN_CONTEXT_SECONDS = 1.0

_ERROR_TEXTS = {
    "substitution": "{heard} in place of {expected}",
    "deletion": "{expected} left out",
    "insertion": "{heard} added",
}

# At 16 kHz, this is a window of 6 ms every 2.5 ms. So short a window gives a wideband spectrogram,
# which shows formants and bursts.
_WINDOW_SAMPLES = 96
_HOP_SAMPLES = 40
_FFT_SIZE = 256
_PRE_EMPHASIS = 0.97  # It raises the high frequencies, which are weak in speech.
_MIN_MAGNITUDE = 1e-9  # It keeps the logarithm of digital silence finite.
# Black is the level at this percentile, and white is `_DYNAMIC_RANGE_DB` below it.
_BLACK_PERCENTILE = 99.9
_MIN_BLACK_DB = -60  # Without this limit, a silent recording would be all black.
_DYNAMIC_RANGE_DB = 55.0
_TILE_SAMPLES = 10 * SAMPLE_RATE  # Browsers limit the width of an image, so there are several.
_JPEG_QUALITY = 80


class _Span(NamedTuple):
    """A part of the recording, in seconds."""

    start: float
    end: float


class _ShownDoubt(NamedTuple):
    """A span that the user should check: a doubt or a wrong word. A click plays `playback`."""

    start: float
    end: float
    text: str
    playback: _Span

    @property
    def duration(self) -> float:
        return self.end - self.start


class _TranscriptItem(NamedTuple):
    """A word of the transcript, or text that was ignored. `spaced` says that a space follows it."""

    text: str
    spaced: bool = True
    word: Word | None = None
    phones: Sequence[ScoredPhone] = ()  # The word's phones that have a pronunciation score.
    ignored: Ignored | None = None

    @property
    def start(self) -> float:
        return self.word.start if self.word else 0.0

    @property
    def end(self) -> float:
        return self.word.end if self.word else 0.0

    @property
    def is_spoken(self) -> bool:
        return self.end > self.start


class _Tile(NamedTuple):
    """One image of the spectrogram, with the times of its left and right edges."""

    start: float
    end: float
    jpeg_base64: str


def render_alignment_page(
    alignment: AlignmentData, recording: Recording, warnings: Sequence[str] = ()
) -> str:
    """Return the HTML of the page for an alignment and the recording that it was made from.

    `warnings` are those that the command prints for this recording.
    """
    samples = np.concatenate(list(recording.read_blocks()))
    samples *= _PEAK_AMPLITUDE / (np.abs(samples).max() or 1)
    title = Path(alignment.audio).name
    if alignment.channel:
        title += f", channel {alignment.channel}"
    distinct_doubts = dict.fromkeys(alignment.doubtful)  # Several speakers may have the same one.
    doubts = [_describe_doubt(doubt, alignment) for doubt in distinct_doubts]
    speakers = split_by_speaker(alignment)
    transcripts = {name: _list_transcript_items(part) for name, part in speakers.items()}
    errors = [
        _describe_errors(item.word, item.phones, speaker)
        for speaker, items in transcripts.items()
        for item in items
        # A word that was not spoken has a doubt already.
        if item.word and item.is_spoken and any(phone.error for phone in item.phones)
    ]
    return render_page(
        Path(__file__).with_name("page.html"),
        title=title,
        alignment=alignment,
        is_scored=isinstance(alignment, AssessmentData),
        warnings=warnings,
        speakers=speakers,
        transcripts=transcripts,
        min_good_score=MIN_GOOD_SCORE,
        select_spoken=select_spoken,
        doubts=doubts,
        places_to_check=sorted([*doubts, *errors]),
        time_axis=[_Span(second, second + 1) for second in range(math.ceil(alignment.duration))],
        overview_heights=_compute_overview_heights(samples),
        tiles=_draw_spectrogram(samples),
        flac_base64=_encode_flac(samples),
    )


def _list_transcript_items(alignment: AlignmentData) -> list[_TranscriptItem]:
    """Return the words and the ignored text of one speaker, in the order of the transcript."""
    ignored_items = defaultdict(list)  # by the index of the next word
    for ignored in alignment.ignored:
        item = _TranscriptItem(ignored.text, ignored=ignored)
        ignored_items[ignored.next_word_index].append(item)

    phones_by_word = defaultdict(list)
    for phone in alignment.phones:
        if isinstance(phone, ScoredPhone) and phone.score is not None:
            phones_by_word[phone.word_index].append(phone)

    items = []
    for index, word in enumerate(alignment.words):
        items += ignored_items[index]
        # A mark after a space, as in "Well ...", is dropped, as the ignored text shows it already.
        text = word.punctuated.partition(" ")[0] or word.text
        items.append(_TranscriptItem(text, word.spaced, word, phones_by_word[index]))
    return items + ignored_items[len(alignment.words)]


def _describe_doubt(doubt: Doubt, alignment: AlignmentData) -> _ShownDoubt:
    """Return a doubt with the names of its speakers, and with the span to play for it."""
    speakers = [
        name
        for name, speaker_alignment in alignment.speakers.items()
        if name and doubt in speaker_alignment.doubtful
    ]
    context = _NOT_SPOKEN_CONTEXT_SECONDS if doubt.reason.startswith(NOT_SPOKEN) else 0
    playback = _Span(max(doubt.start - context, 0), min(doubt.end + context, alignment.duration))
    return _ShownDoubt(doubt.start, doubt.end, ", ".join([*speakers, doubt.reason]), playback)


def _describe_errors(word: Word, phones: Sequence[ScoredPhone], speaker: str) -> _ShownDoubt:
    """Return a word with its errors, such as "cat: DH in place of K, T left out"."""
    errors = [
        _ERROR_TEXTS[phone.error].format(expected=phone.expected, heard=phone.heard)
        for phone in phones
        if phone.error
    ]
    label = f"{speaker}, {word.text}" if speaker else word.text
    span = _Span(word.start, word.end)
    return _ShownDoubt(*span, f"{label}: {', '.join(errors)}", playback=span)


def _compute_overview_heights(samples: np.ndarray) -> list[int]:
    """Return the peak amplitude in each bar of the overview, from 0 to 100."""
    bars = np.array_split(samples, _OVERVIEW_BAR_COUNT)
    return [round(100 * np.abs(bar).max(initial=0)) for bar in bars]


def _draw_spectrogram(samples: np.ndarray) -> list[_Tile]:
    """Return the spectrogram as images that share one grey scale, in which darker is louder."""
    tile_decibels = _compute_spectrogram_tiles(samples)
    tile_black_dbs = [np.percentile(decibels, _BLACK_PERCENTILE) for decibels in tile_decibels]
    black_db = max(_MIN_BLACK_DB, *tile_black_dbs)
    tiles = []
    for index, decibels in enumerate(tile_decibels):
        brightness = ((black_db - decibels) / _DYNAMIC_RANGE_DB).clip(0, 1)
        start = index * _TILE_SAMPLES
        end = start + decibels.shape[1] * _HOP_SAMPLES
        tiles.append(_Tile(start / SAMPLE_RATE, end / SAMPLE_RATE, _encode_jpeg(brightness)))
    return tiles


def _compute_spectrogram_tiles(samples: np.ndarray) -> list[np.ndarray]:
    """Return each tile's levels in dB, as (frequencies, frames), from high to low frequency."""
    emphasised = np.append(samples[0], samples[1:] - _PRE_EMPHASIS * samples[:-1])
    # With this padding, frame i is centred between the samples i * hop and (i + 1) * hop.
    padded = np.pad(emphasised, ((_WINDOW_SAMPLES - _HOP_SAMPLES) // 2, _WINDOW_SAMPLES))
    frame_at_each_sample = sliding_window_view(padded, _WINDOW_SAMPLES)[: len(samples)]
    tiles = []
    for start in range(0, len(samples), _TILE_SAMPLES):
        frames = frame_at_each_sample[start : start + _TILE_SAMPLES : _HOP_SAMPLES]
        magnitudes = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW_SAMPLES), _FFT_SIZE))
        decibels = 20 * np.log10(magnitudes + _MIN_MAGNITUDE, dtype=np.float32)
        tiles.append(np.flipud(decibels.T))
    return tiles


def _encode_jpeg(brightness: np.ndarray) -> str:
    """Return a grey image, with values from 0 to 1, as a JPEG file in Base64."""
    file = io.BytesIO()
    Image.fromarray((255 * brightness).astype(np.uint8)).save(file, "JPEG", quality=_JPEG_QUALITY)
    return base64.b64encode(file.getvalue()).decode()


def _encode_flac(samples: np.ndarray) -> str:
    """Return 16 kHz samples as a FLAC file in Base64."""
    file = io.BytesIO()
    soundfile.write(file, samples, SAMPLE_RATE, format="FLAC")
    return base64.b64encode(file.getvalue()).decode()
