"""Random edits of real speech and its transcript, like those that users' files have.

Each edit takes an unedited `Case`, and returns one whose true times and mistakes are known. `EDITS`
lists them under the names of the rows of alignment.py's table:

    editor = Editor(cases, seed=0)
    edited_case = EDITS["A stutter"](editor, cases[0])

Times are in seconds, and levels are in decibels relative to the speech.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import conditions
from benchmarks.cases import Case, Span
from speech.audio import SAMPLE_RATE
from speech.text.front_end import Tokenizer
from speech.text.label_files import Interval
from speech.text.lexicon import Lexicon

# What may stand before a line of a transcript. "0 46797" is the sample range in TIMIT's .txt files.
_SPEAKER_LABELS = ["A:", "B:", "Q:", "Ann:", "HOST:", "Speaker 2:", "0 46797", "3."]
_ANNOTATIONS = ["[laughs]", "(um)", "<unk>", "{cough}", "(pause)", "[?]", "[sic]"]

_LONG_WORD_PHONES = 4  # A "long word" in the edits has at least this many phones.
_VOWEL_EXTENSION_SECONDS = 1
_FILLER_SECONDS = 0.5
_MAX_FILLER_PAUSE_SECONDS = 0.2  # On each side of a filler.
_MAX_CUT_PAUSE_SECONDS = 0.5  # In the place of the half of a recording that is cut off.
_REPEAT_PAUSE_SECONDS = 0.1  # After each attempt at a repeated or stuttered word.
_CROSSTALK_SECONDS = 1
_MUSIC_INTRO_SECONDS = 3
_PHRASE_WORDS = 3  # How many words `surround_phrase` keeps.

# It takes a number of samples and a random generator, and returns a waveform.
SoundGenerator = Callable[[int, np.random.Generator], np.ndarray]


class Editor:
    """Makes the edits, with one random generator.

    An edit that needs another word, sentence or speaker takes it from `cases`.
    """

    def __init__(self, cases: Sequence[Case], seed: int) -> None:
        self._cases = cases
        self._rng = np.random.default_rng(seed)
        self._tokenizer = Tokenizer(Lexicon())

    # The transcript and the audio disagree.

    def omit_word(self, case: Case) -> Case:
        """Remove a long word from the transcript."""
        index = self._choose_long_word(case)
        return case.replace_words(index, index + 1, [])

    def add_word(self, case: Case) -> Case:
        """Add a long word to the transcript."""
        index = self._choose_word_boundary(case)
        return case.replace_words(index, index, [self._choose_other_word(case)])

    def cut_word(self, case: Case) -> Case:
        """Cut a long word out of the audio."""
        start, end, _ = case.words[self._choose_long_word(case)]
        return replace(case.replace_audio(start, end, np.zeros(0)), mistakes=[Span(start, start)])

    def substitute_word(self, case: Case) -> Case:
        """Replace a long word of the transcript by another."""
        index = self._choose_long_word(case)
        return case.replace_words(index, index + 1, [self._choose_other_word(case)])

    def omit_sentence(self, case: Case) -> Case:
        """Join three sentences, and remove the middle one from the transcript."""
        middle, last = self._shuffle_other_cases(case)[:2]
        index = len(case.words)
        return case.append(middle).append(last).replace_words(index, index + len(middle.words), [])

    def add_sentence(self, case: Case) -> Case:
        """Join two sentences, and write a third between them in the transcript."""
        middle, last = self._shuffle_other_cases(case)[:2]
        index = len(case.words)
        return case.append(last).replace_words(index, index, middle.labels)

    def replace_transcript(self, case: Case) -> Case:
        """Replace the whole transcript by that of another sentence."""
        other = self._shuffle_other_cases(case)[0]
        return case.replace_words(0, len(case.words), other.labels)

    def stop_early(self, case: Case) -> Case:
        """Replace the audio of the second half of the words by a short pause."""
        stop_time = case.words[len(case.words) // 2 - 1].end
        pause = self._make_pause(case, self._rng.uniform(0, _MAX_CUT_PAUSE_SECONDS))
        shortened = case.replace_audio(stop_time, case.duration, pause)
        # TIMIT's words can overlap. One that has only begun by `stop_time` counts as not spoken.
        words = [
            word if word.end <= stop_time else Interval(stop_time, stop_time, word.label)
            for word in case.words
        ]
        return replace(shortened, words=words, mistakes=[Span(stop_time, stop_time)])

    def start_late(self, case: Case) -> Case:
        """Replace the audio of the first half of the words by a short pause."""
        start_time = case.words[len(case.words) // 2].start
        pause = self._make_pause(case, self._rng.uniform(0, _MAX_CUT_PAUSE_SECONDS))
        return replace(case.replace_audio(0, start_time, pause), mistakes=[Span(0.0, 0.0)])

    # The transcript has what looks like non-speech annotations.

    def bracket_word(self, case: Case) -> Case:
        """Put a spoken word in brackets."""
        index = int(self._rng.integers(len(case.words)))
        return case.relabel_word(index, f"({case.labels[index]})")

    def add_annotations(self, case: Case) -> Case:
        """Add a speaker label and a non-speech annotation to the transcript.

        Each goes into the label of the word after it, as neither should be a word of the result.
        """
        speaker_label = self._rng.choice(_SPEAKER_LABELS)
        annotation = self._rng.choice(_ANNOTATIONS)
        index = self._choose_word_boundary(case)
        annotated = case.relabel_word(index, f"{annotation} {case.labels[index]}")
        return annotated.relabel_word(0, f"{speaker_label} {case.labels[0]}")

    # The speech is fast or disfluent.

    def speed_up(self, case: Case) -> Case:
        """Make the speech 1.2 to 1.5 times as fast."""
        rate = self._rng.uniform(1.2, 1.5)
        words = [Interval(start / rate, end / rate, label) for start, end, label in case.words]
        return Case(conditions.change_tempo(case.samples, rate), words)

    def insert_pause(self, case: Case) -> Case:
        """Insert a pause of 0.2 to 3 s between two words."""
        time = case.words[self._choose_word_boundary(case)].start
        return case.insert_audio(time, self._make_pause(case, self._rng.uniform(0.2, 3)))

    def hold_vowel(self, case: Case) -> Case:
        """Make one vowel a second longer."""
        vowel = case.vowels[int(self._rng.integers(len(case.vowels)))]
        start, end = _find_middle_half(vowel)
        seconds = _VOWEL_EXTENSION_SECONDS + end - start
        samples = conditions.generate_held_vowel(case.get_samples(start, end), seconds, self._rng)
        held_span = Span(start, end + _VOWEL_EXTENSION_SECONDS)
        return replace(case.replace_audio(start, end, samples), unusual_spans=[held_span])

    def insert_filler(self, case: Case, is_written: bool) -> Case:
        """Insert an "uh" between two words. It is a mistake unless the transcript gets it too."""
        filler = self._make_filler(case.speaker)
        pause_before = self._make_pause(case, self._rng.uniform(0, _MAX_FILLER_PAUSE_SECONDS))
        pause_after = self._make_pause(case, self._rng.uniform(0, _MAX_FILLER_PAUSE_SECONDS))
        index = self._choose_word_boundary(case)
        time = case.words[index].start
        case = case.insert_audio(time, np.concatenate([pause_before, filler, pause_after]))

        start = time + len(pause_before) / SAMPLE_RATE
        end = start + _FILLER_SECONDS
        if not is_written:
            return replace(case, mistakes=[Span(start, end)])
        words = [*case.words[:index], Interval(start, end, "uh"), *case.words[index:]]
        return replace(case, words=words)

    def repeat_word(self, case: Case) -> Case:
        """Say a long word twice. The second copy has the true times. The mistake spans both."""
        start, end, _ = case.words[self._choose_long_word(case)]
        pause = self._make_pause(case, _REPEAT_PAUSE_SECONDS)
        first_copy = np.append(case.get_samples(start, end), pause)
        second_copy_end = 2 * end - start + _REPEAT_PAUSE_SECONDS
        mistake = Span(start, second_copy_end)
        return replace(case.insert_audio(start, first_copy), mistakes=[mistake])

    def insert_stutter(self, case: Case) -> Case:
        """Say the first 30 to 60% of a long word two or three times before the word."""
        start, end, _ = case.words[self._choose_long_word(case)]
        fragment = case.get_samples(start, start + self._rng.uniform(0.3, 0.6) * (end - start))
        attempt = np.append(fragment, self._make_pause(case, _REPEAT_PAUSE_SECONDS))
        stutter = np.tile(attempt, self._rng.integers(2, 4))
        mistake = Span(start, start + len(stutter) / SAMPLE_RATE)
        return replace(case.insert_audio(start, stutter), mistakes=[mistake])

    # The recording has other voices or sounds.

    def add_crosstalk(self, case: Case) -> Case:
        """Add another speaker at the same level, who starts a second before the last word ends."""
        other = self._shuffle_other_cases(case, prefer_same_speaker=False)[0]
        other = replace(other, samples=other.samples * case.samples.std() / other.samples.std())
        speech_end = case.words[-1].end
        silence_between = case.duration - speech_end + other.words[0].start
        overlap = min(silence_between + _CROSSTALK_SECONDS, case.duration)
        mistake = Span(speech_end - _CROSSTALK_SECONDS, speech_end)
        return replace(case.append(other, overlap), mistakes=[mistake])

    def change_level(self, case: Case) -> Case:
        """Append another speaker's sentence, made 15 to 35 dB louder or quieter."""
        other = self._shuffle_other_cases(case, prefer_same_speaker=False)[0]
        gain = self._draw_gain(15, 35)
        gain **= self._rng.choice([-1, 1])  # The power -1 makes it quieter by as many decibels.
        return case.append(replace(other, samples=gain * other.samples))

    def add_noise(self, case: Case) -> Case:
        """Add noise 5 to 15 dB below the speech."""
        noise = conditions.generate_coloured_noise(len(case.samples), self._rng)
        return _mix(case, noise, self._draw_gain(-15, -5), case.samples.std())

    def add_hum(self, case: Case) -> Case:
        """Add mains hum 10 to 25 dB below the speech."""
        hum = conditions.generate_hum(len(case.samples), self._rng)
        return _mix(case, hum, self._draw_gain(-25, -10), case.samples.std())

    def add_clicks(self, case: Case) -> Case:
        """Add a DC offset, and two clicks of ten times the highest amplitude."""
        samples = case.samples + case.samples.std() * self._rng.uniform(-1, 1)
        click_indices = self._rng.integers(len(samples), size=2)
        samples[click_indices] = 10 * np.abs(samples).max()
        return replace(case, samples=samples)

    def add_background_music(self, case: Case) -> Case:
        """Insert a pause, and add music 5 dB below the speech to the whole recording."""
        with_pause = self.insert_pause(case)
        music = conditions.generate_music(len(with_pause.samples), self._rng)
        # The gain is constant, but without this draw the later cases would get other random values.
        gain = self._draw_gain(-5, -5)
        return _mix(with_pause, music, gain, case.samples.std())

    def add_music_intro(self, case: Case) -> Case:
        """Begin with three seconds of music, up to 30 dB above the speech."""
        music = conditions.generate_music(_MUSIC_INTRO_SECONDS * SAMPLE_RATE, self._rng)
        intro = music * case.samples.std() * self._draw_gain(0, 30)
        return replace(case.insert_audio(0, intro), unusual_spans=[Span(0.0, _MUSIC_INTRO_SECONDS)])

    def surround_phrase(self, case: Case, generate_sound: SoundGenerator) -> Case:
        """Keep only the first three words, and put them in the middle of a long sound.

        The sound is 10 to 30 dB below the words, and lasts 1 to 6 s longer on each side.
        """
        words = case.words[:_PHRASE_WORDS]
        phrase = case.get_samples(0, words[-1].end)
        silence_before = np.zeros(self._rng.integers(SAMPLE_RATE, 6 * SAMPLE_RATE))
        silence_after = np.zeros(self._rng.integers(SAMPLE_RATE, 6 * SAMPLE_RATE))
        padded = replace(case, samples=np.append(phrase, silence_after), words=words)
        padded = padded.insert_audio(0, silence_before)
        sound = generate_sound(len(padded.samples), self._rng)
        return _mix(padded, sound, self._draw_gain(-30, -10), phrase.std())

    # The random choices and sounds that the edits are made of.

    def _make_pause(self, case: Case, seconds: float) -> np.ndarray:
        """Return `seconds` of noise like the case's own background."""
        return conditions.generate_background(case.samples, seconds, self._rng)

    def _make_filler(self, speaker: str) -> np.ndarray:
        """Return an "uh" that is made from one of the speaker's vowels, if possible an `ah`."""
        candidates = [
            (case, vowel)
            for case in self._cases
            if case.speaker == speaker
            for vowel in case.vowels
        ]
        # The highest priority is that of a random `ah`, or of a random vowel if there is no `ah`.
        priorities = [(vowel.label == "ah", self._rng.random()) for _, vowel in candidates]
        case, vowel = candidates[priorities.index(max(priorities))]
        vowel_samples = case.get_samples(*_find_middle_half(vowel))
        return conditions.generate_held_vowel(vowel_samples, _FILLER_SECONDS, self._rng)

    def _draw_gain(self, min_db: float, max_db: float) -> float:
        """Return an amplitude factor that is uniformly distributed in decibels."""
        return conditions.convert_db_to_gain(self._rng.uniform(min_db, max_db))

    def _shuffle_other_cases(self, case: Case, prefer_same_speaker: bool = True) -> list[Case]:
        """Return the other cases in random order.

        Those of the case's speaker come first if `prefer_same_speaker`, and otherwise last.
        """

        def draw_rank(other: Case) -> tuple[bool, float]:
            is_preferred = (other.speaker == case.speaker) == prefer_same_speaker
            return not is_preferred, self._rng.random()

        # This leaves out the case itself, which two of its words and their times identify.
        other_cases = [other for other in self._cases if other.words[1:3] != case.words[1:3]]
        return sorted(other_cases, key=draw_rank)

    def _choose_word_boundary(self, case: Case) -> int:
        """Return the index of the word after a random boundary, so never that of the first word."""
        return int(self._rng.integers(1, len(case.words)))

    def _choose_long_word(self, case: Case) -> int:
        """Return the index of a random long word, or of the longest word if none is long."""
        tokens = [self._tokenizer.list_spoken_tokens(label)[0] for label in case.labels]
        phone_counts = [len(token.first_phones) for token in tokens]
        # All long words have the same clipped count, so a random fraction chooses among them.
        tie_breakers = self._rng.random(len(phone_counts))
        return int(np.argmax(np.minimum(phone_counts, _LONG_WORD_PHONES) + tie_breakers))

    def _choose_other_word(self, case: Case) -> str:
        """Return a long word of another sentence."""
        other = self._shuffle_other_cases(case)[0]
        return other.labels[self._choose_long_word(other)]


def _find_middle_half(vowel: Interval) -> Span:
    """Return a vowel's span without its first and its last quarter."""
    quarter = (vowel.end - vowel.start) / 4
    return Span(vowel.start + quarter, vowel.end - quarter)


def _mix(case: Case, sound: np.ndarray, gain: float, speech_level: float) -> Case:
    """Add a sound to the whole recording, with a standard deviation of `gain * speech_level`."""
    return replace(case, samples=case.samples + sound * gain * speech_level / sound.std())


Edit = Callable[[Editor, Case], Case]


def _make_channel_edit(simulate: Callable[[np.ndarray], np.ndarray]) -> Edit:
    """Return an edit that changes only the waveform, and draws nothing at random."""
    return lambda _, case: replace(case, samples=simulate(case.samples))


# An edit's name is part of its random seed, so renaming an edit changes its figures.
UNEDITED = "Unedited"
NOISY_OR_DISFLUENT_EDITS: dict[str, Edit] = {
    "A vowel held 1 s longer": Editor.hold_vowel,
    'A filler, written "uh"': partial(Editor.insert_filler, is_written=True),
    "A filler, not written": partial(Editor.insert_filler, is_written=False),
    "A word said twice": Editor.repeat_word,
    "A stutter": Editor.insert_stutter,
    "A second of crosstalk": Editor.add_crosstalk,
    "Noise 5 to 15 dB below the speech": Editor.add_noise,
    "Music 5 dB below the speech": Editor.add_background_music,
    "Loud music before the speech": Editor.add_music_intro,
    "Three words in long noise": partial(
        Editor.surround_phrase, generate_sound=conditions.generate_coloured_noise
    ),
    "Three words in long music": partial(
        Editor.surround_phrase, generate_sound=conditions.generate_music
    ),
    "Telephone": _make_channel_edit(conditions.simulate_telephone),
    "Room": _make_channel_edit(conditions.simulate_room),
}
EDITS: dict[str, Edit] = {
    UNEDITED: lambda _, case: case,
    "A word missing from the text": Editor.omit_word,
    "A word added to the text": Editor.add_word,
    "A word cut from the sound": Editor.cut_word,
    "A word replaced in the text": Editor.substitute_word,
    "A sentence missing from the text": Editor.omit_sentence,
    "A sentence added to the text": Editor.add_sentence,
    "Another sentence's text": Editor.replace_transcript,
    "The recording stops half-way": Editor.stop_early,
    "The recording starts half-way": Editor.start_late,
    "A spoken word in brackets": Editor.bracket_word,
    "A speaker label and a non-speech annotation in the text": Editor.add_annotations,
    "Speech 1.2 to 1.5 times as fast": Editor.speed_up,
    "A pause of up to 3 s": Editor.insert_pause,
    "A level change of 15 to 35 dB": Editor.change_level,
    "Hum": Editor.add_hum,
    "Clicks and a DC offset": Editor.add_clicks,
    **NOISY_OR_DISFLUENT_EDITS,
}
