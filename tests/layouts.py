"""Write generated utterances in each corpus format, so that tests can compare the formats."""

from pathlib import Path

import numpy as np
import soundfile
from praatio import textgrid

SAMPLE_RATE = 16000
# Half a second of silence, around each utterance of a long recording.
GAP = np.zeros(SAMPLE_RATE // 2, np.float32)


def words_of(utterance):
    """Return (word, start sample, end sample) for each line of the utterance's .WRD file."""
    rows = map(str.split, utterance.audio.with_suffix(".WRD").read_text().splitlines())
    return [(word, int(start), int(end)) for start, end, word in rows]


def text_of(utterance):
    """Return the utterance's words as one string."""
    return " ".join(word for word, _, _ in words_of(utterance))


def write_dictionary(path, utterances, spell=str.upper):
    """Write a lexicon of the utterances' words, and return its path. `spell` maps each phone."""
    lines = set()
    for utterance in utterances:
        timed_phones = list(zip(utterance.phones, utterance.starts, strict=True))
        for word, word_start, word_end in words_of(utterance):
            phones = [phone for phone, start in timed_phones if word_start <= start < word_end]
            lines.add(f"{word}\t{' '.join(map(spell, phones))}\n")
    Path(path).write_text("".join(sorted(lines)), encoding="utf-8")
    return Path(path)


def write_audio(path, samples, rate=SAMPLE_RATE):
    """Write 16-bit audio in the container that the suffix names, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, "PCM_16")
    return path


def write_grid(path, tiers, seconds):
    """Write a TextGrid. `tiers` maps each tier's name to its (start, end, label) intervals."""
    grid = textgrid.Textgrid(0, seconds)
    for name, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, seconds))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)


def joined(utterances):
    """Return the samples of one long recording, and each utterance's (start, end) in seconds."""
    waveforms = [GAP]
    spans = []
    start = len(GAP)
    for utterance in utterances:
        end = start + utterance.sample_count
        waveforms += [utterance.read(), GAP]
        spans.append((start / SAMPLE_RATE, end / SAMPLE_RATE))
        start = end + len(GAP)
    return np.concatenate(waveforms), spans


def as_librispeech(root, utterances):
    """Write LibriSpeech's format, with one chapter for each speaker."""
    for number, utterance in enumerate(utterances):
        utterance_id = f"{utterance.speaker}-1-{number:04}"
        folder = root / "train-clean-5" / utterance.speaker / "1"
        write_audio(folder / f"{utterance_id}.flac", utterance.read())
        with (folder / f"{utterance.speaker}-1.trans.txt").open("a") as transcripts:
            print(utterance_id, text_of(utterance).upper(), file=transcripts)


def as_folder(root, utterances):
    """Write a folder for each speaker, with a .wav and a .lab file for each utterance."""
    for utterance in utterances:
        audio_path = _write_in_speaker_folder(root, utterance)
        audio_path.with_suffix(".lab").write_text(text_of(utterance).capitalize() + ".")


def as_long_textgrids(root, utterances):
    """Write two long recordings, whose TextGrids have a tier of utterances for each speaker."""
    for number, session_utterances in enumerate((utterances[::2], utterances[1::2])):
        samples, spans = joined(session_utterances)
        tiers = {}
        for utterance, (start, end) in zip(session_utterances, spans, strict=True):
            tiers.setdefault(utterance.speaker, []).append((start, end, text_of(utterance)))
        audio_path = write_audio(root / f"session{number}.flac", samples)
        write_grid(audio_path.with_suffix(".TextGrid"), tiers, len(samples) / SAMPLE_RATE)


def as_kaldi(root, utterances):
    """Write a Kaldi data directory whose utterances are segments of one recording."""
    samples, spans = joined(utterances)
    write_audio(root / "audio/all.wav", samples)
    tables = {"wav.scp": ["all audio/all.wav"], "text": [], "utt2spk": [], "segments": []}
    for utterance, (start, end) in zip(utterances, spans, strict=True):
        tables["text"].append(f"{utterance.id} {text_of(utterance)}")
        tables["utt2spk"].append(f"{utterance.id} {utterance.speaker}")
        tables["segments"].append(f"{utterance.id} all {start} {end}")
    for name, lines in tables.items():
        (root / name).write_text("\n".join(lines))


def as_phone_textgrids(root, utterances, spell, tier="phones"):
    """Write each utterance with a TextGrid of timed phones.

    `spell` maps each phone. One that it maps to "sil" becomes an empty interval.
    """
    for utterance in utterances:
        audio_path = _write_in_speaker_folder(root, utterance)
        intervals = []
        for phone, (start, end) in zip(utterance.phones, utterance.times.tolist(), strict=True):
            label = spell(phone)
            if label != "sil":
                intervals.append((start, end, label))
        seconds = utterance.sample_count / SAMPLE_RATE
        write_grid(audio_path.with_suffix(".TextGrid"), {tier: intervals}, seconds)


def _write_in_speaker_folder(root, utterance):
    return write_audio(root / utterance.speaker / f"{utterance.audio.stem}.wav", utterance.read())


# The layouts whose transcripts are words.
WORD_LAYOUTS = [as_librispeech, as_folder, as_long_textgrids, as_kaldi]
