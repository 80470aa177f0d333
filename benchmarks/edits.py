"""Random edits to real speech and its text, each with its right alignment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from librosa.effects import time_stretch
from numpy import ndarray

from benchmarks import conditions
from speech.audio import SAMPLE_RATE
from speech.text.front_end import Tokenizer
from speech.text.label_files import Interval
from speech.text.lexicon import Lexicon

Span = tuple[float, float]


@dataclass(frozen=True)
class Case:
    """`words` is the transcript, in which one that was not said has no length.

    A doubt should touch each of the `faults`, and may touch the `oddities`.
    """

    samples: ndarray
    words: list[Interval]
    vowels: Sequence[Interval] = ()
    speaker: str = ""
    faults: Sequence[Span] = ()
    oddities: Sequence[Span] = ()

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    def sound(self, start: float, end: float) -> ndarray:
        return self.samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]

    def spliced(self, start: float, end: float, sound: ndarray) -> "Case":
        """With `sound` in place of a stretch. A word that holds the stretch grows with it."""
        shift = len(sound) / SAMPLE_RATE - (end - start)
        words = [
            Interval(
                word.start + shift if word.start >= end else min(word.start, start),
                word.end + shift if word.end > end else min(word.end, start),
                word.label,
            )
            for word in self.words
        ]
        parts = self.sound(0, start), sound, self.sound(end, self.seconds)
        return replace(self, samples=np.concatenate(parts), words=words)

    def then(self, other: "Case", overlap: float = 0.0) -> "Case":
        later = other.spliced(0, 0, np.zeros(len(self.samples) - round(overlap * SAMPLE_RATE)))
        size = max(len(self.samples), len(later.samples))
        samples = sum(np.pad(own.samples, (0, size - len(own.samples))) for own in (self, later))
        return replace(self, samples=np.asarray(samples), words=self.words + later.words)

    def rewritten(self, first: int, end: int, labels: Sequence[str]) -> "Case":
        """With `labels`, which nobody said, in place of these words."""
        own = self.words[first:end]
        fault = (own[0].start, own[-1].end) if own else (self.words[first - 1].end,) * 2
        new = [Interval(fault[0], fault[0], label) for label in labels]
        return replace(self, words=[*self.words[:first], *new, *self.words[end:]], faults=[fault])


class Editor:
    """Each method that takes a case is one kind of edit."""

    def __init__(self, utterances: Sequence[Case], seed: int) -> None:
        self._all, self._rng = utterances, np.random.default_rng(seed)
        self._tokenizer = Tokenizer(Lexicon())

    def word_missing(self, case: Case) -> Case:
        return case.rewritten(place := self._long_word(case), place + 1, [])

    def word_added(self, case: Case) -> Case:
        return case.rewritten(place := self._gap(case), place, [self._other_word(case)])

    def word_cut(self, case: Case) -> Case:
        start, end, _ = case.words[self._long_word(case)]
        return replace(case.spliced(start, end, np.zeros(0)), faults=[(start, start)])

    def word_swapped(self, case: Case) -> Case:
        return case.rewritten(place := self._long_word(case), place + 1, [self._other_word(case)])

    def sentence_missing(self, case: Case) -> Case:
        middle, last = self._others(case, 2)
        first = len(case.words)
        return case.then(middle).then(last).rewritten(first, first + len(middle.words), [])

    def sentence_added(self, case: Case) -> Case:
        middle, last = self._others(case, 2)
        labels = [word.label for word in middle.words]
        return case.then(last).rewritten(len(case.words), len(case.words), labels)

    def wrong_text(self, case: Case) -> Case:
        return case.rewritten(0, len(case.words), [w.label for w in self._others(case)[0].words])

    def stops_early(self, case: Case) -> Case:
        at = case.words[len(case.words) // 2 - 1].end
        quiet = self._quiet(case, self._rng.uniform(0, 0.5))
        words = [word if word.end <= at else Interval(at, at, word.label) for word in case.words]
        return replace(case.spliced(at, case.seconds, quiet), words=words, faults=[(at, at)])

    def starts_late(self, case: Case) -> Case:
        quiet = self._quiet(case, self._rng.uniform(0, 0.5))
        late = case.spliced(0, case.words[len(case.words) // 2].start, quiet)
        return replace(late, faults=[(0.0, 0.0)])

    def spoken_aside(self, case: Case) -> Case:
        start, end, label = case.words[place := self._rng.integers(len(case.words))]
        words = [*case.words[:place], Interval(start, end, f"({label})"), *case.words[place + 1 :]]
        return replace(case, words=words)

    def unspoken_asides(self, case: Case) -> Case:
        label = self._rng.choice(["A:", "B:", "Q:", "Ann:", "HOST:", "Speaker 2:", "0 46797", "3."])
        note = self._rng.choice(["[laughs]", "(um)", "<unk>", "{cough}", "(pause)", "[?]", "[sic]"])
        words = case.words.copy()
        for place, form in ((self._gap(case), f"{note} {{}}"), (0, f"{label} {{}}")):
            words[place] = words[place]._replace(label=form.replace("{}", words[place].label))
        return replace(case, words=words)

    def fast(self, case: Case) -> Case:
        rate = self._rng.uniform(1.2, 1.5)
        samples = time_stretch(case.samples, rate=rate, n_fft=256)
        return Case(samples, [Interval(a / rate, b / rate, label) for a, b, label in case.words])

    def held_vowel(self, case: Case) -> Case:
        start, end, _ = case.vowels[int(self._rng.integers(len(case.vowels)))]
        start, end = start + (end - start) / 4, end - (end - start) / 4
        held = case.spliced(start, end, self._held(case.sound(start, end), 1 + end - start))
        return replace(held, oddities=[(start, end + 1)])

    def pause(self, case: Case) -> Case:
        at = case.words[self._gap(case)].start
        return case.spliced(at, at, self._quiet(case, self._rng.uniform(0.2, 3)))

    def filler(self, case: Case, written: bool = True) -> Case:
        own = [other for other in self._all if other.speaker == case.speaker]
        vowels = [(other, vowel) for other in own for vowel in other.vowels]
        source, (start, end, _) = max(
            vowels, key=lambda p: (p[1].label == "ah", self._rng.random())
        )
        sound = self._held(source.sound(start + (end - start) / 4, end - (end - start) / 4), 0.5)
        before, after = (self._quiet(case, self._rng.uniform(0, 0.2)) for _ in range(2))
        at = case.words[place := self._gap(case)].start
        case = case.spliced(at, at, np.concatenate([before, sound, after]))
        said = Interval(at := at + len(before) / SAMPLE_RATE, at + 0.5, "uh")
        words = [*case.words[:place], *[said] * written, *case.words[place:]]
        return replace(case, words=words, faults=[said[:2]] * (not written))

    def repeat(self, case: Case) -> Case:
        """Either of the two may be taken for the word."""
        start, end, _ = case.words[self._long_word(case)]
        sound = np.append(case.sound(start, end), self._quiet(case, 0.1))
        return replace(case.spliced(start, start, sound), faults=[(start, 2 * end - start + 0.1)])

    def stutter(self, case: Case) -> Case:
        start, end, _ = case.words[self._long_word(case)]
        beginning = case.sound(start, start + self._rng.uniform(0.3, 0.6) * (end - start))
        sound = np.tile(np.append(beginning, self._quiet(case, 0.1)), self._rng.integers(2, 4))
        fault = start, start + len(sound) / SAMPLE_RATE
        return replace(case.spliced(start, start, sound), faults=[fault])

    def crosstalk(self, case: Case) -> Case:
        other, end = self._others(case, same_speaker=False)[0], case.words[-1].end
        other = replace(other, samples=other.samples * case.samples.std() / other.samples.std())
        overlap = min(case.seconds - end + other.words[0].start + 1, case.seconds)
        return replace(case.then(other, overlap), faults=[(end - 1, end)])

    def level_change(self, case: Case) -> Case:
        other, gain = self._others(case, same_speaker=False)[0], self._gain(15, 35)
        gain **= self._rng.choice([-1, 1])
        return case.then(replace(other, samples=gain * other.samples))

    def noise(self, case: Case) -> Case:
        return self._under(case, self._noise(len(case.samples)), self._gain(-15, -5))

    def music_bed(self, case: Case) -> Case:
        both = self.pause(case)
        return self._under(both, self.music(len(both.samples)), self._gain(-5, -5), case)

    def music_intro(self, case: Case) -> Case:
        sound = self.music(48_000) * case.samples.std() * self._gain(0, 30)
        return replace(case.spliced(0, 0, sound), oddities=[(0.0, 3.0)])

    def phrase_in(self, case: Case, music: bool) -> Case:
        phrase = replace(case, samples=case.sound(0, case.words[:3][-1].end), words=case.words[:3])
        before, after = (np.zeros(self._rng.integers(16_000, 96_000)) for _ in range(2))
        late = replace(phrase, samples=np.append(phrase.samples, after)).spliced(0, 0, before)
        sound = (self.music if music else self._noise)(len(late.samples))
        return self._under(late, sound, self._gain(-30, -10), phrase)

    def hum(self, case: Case) -> Case:
        hertz = self._rng.choice([50, 60]) + self._rng.uniform(-0.1, 0.1)
        turns = 2 * np.pi * hertz * np.arange(len(case.samples)) / SAMPLE_RATE
        sound = np.sum(
            [np.sin(k * turns + k) * self._rng.uniform(0.5, 1) / k for k in range(1, 8)], 0
        )
        return replace(self._under(case, sound, self._gain(-25, -10)), oddities=())

    def clicks(self, case: Case) -> Case:
        samples = case.samples + case.samples.std() * self._rng.uniform(-1, 1)
        samples[self._rng.integers(len(samples), size=2)] = 10 * np.abs(samples).max()
        return replace(case, samples=samples)

    def _gain(self, low: float, high: float) -> float:
        return 10 ** (self._rng.uniform(low, high) / 20)

    def _under(self, case: Case, sound: ndarray, gain: float, speech: Case | None = None) -> Case:
        sound = sound * gain * (speech or case).samples.std() / sound.std()
        return replace(case, samples=case.samples + sound)

    def _others(self, case: Case, count: int = 1, same_speaker: bool = True) -> list[Case]:
        ranked = sorted(
            (other for other in self._all if other.words[1:3] != case.words[1:3]),
            key=lambda other: ((other.speaker == case.speaker) != same_speaker, self._rng.random()),
        )
        return ranked[:count]

    def _gap(self, case: Case) -> int:
        return int(self._rng.integers(1, len(case.words)))

    def _long_word(self, case: Case) -> int:
        """Any one of four phones or more, or else the longest."""
        tokens = [self._tokenizer.list_spoken_tokens(word.label)[0] for word in case.words]
        lengths = [len(token.first_phones) for token in tokens]
        return int((np.minimum(lengths, 4) + self._rng.random(len(lengths))).argmax())

    def _other_word(self, case: Case) -> str:
        return (other := self._others(case)[0]).words[self._long_word(other)].label

    def _quiet(self, case: Case, seconds: float) -> ndarray:
        """Noise with the spectrum of the recording's softest 64 ms."""
        blocks = case.samples[: len(case.samples) // 1024 * 1024].reshape(-1, 1024)
        softest, count = blocks[blocks.std(1).argmin()], round(seconds * SAMPLE_RATE)
        noise = self._rng.standard_normal(count + 2048)
        return np.convolve(noise, (softest - softest.mean()) / 32, "valid")[:count]

    def _held(self, vowel: ndarray, seconds: float) -> ndarray:
        """By repeating one period of its pitch, or with a phase vocoder."""
        count = round(seconds * SAMPLE_RATE)
        if self._rng.random() < 0.5:
            vowel = time_stretch(vowel, rate=len(vowel) / count, n_fft=256)
            return np.resize(vowel, count)
        period = 40 + np.correlate(vowel, vowel, "full")[len(vowel) + 39 :][:230].argmax()
        return np.resize(vowel[(len(vowel) - period) // 2 :][:period], count)

    def _noise(self, count: int) -> ndarray:
        """From white to brown."""
        hertz = np.fft.rfftfreq(count, 1 / SAMPLE_RATE).clip(min=50)
        spectrum = np.fft.rfft(self._rng.standard_normal(count))
        return np.fft.irfft(spectrum / hertz ** self._rng.uniform(0, 1), count)

    def music(self, count: int) -> ndarray:
        """Chords that fade, of one timbre."""
        times = np.arange(length := self._rng.integers(4000, 16_000)) / SAMPLE_RATE
        harmonics, chords = np.arange(1, self._rng.integers(2, 9)), []
        for root in self._rng.integers(-18, 8, 1 + count // length):
            notes = 440 * 2 ** ((root + np.array([0, self._rng.integers(3, 5), 7])) / 12)
            tones = np.sin(2 * np.pi * times[:, None, None] * np.outer(notes, harmonics))
            chords.append((tones / harmonics).sum((1, 2)) * np.linspace(1, 0.3, length))
        return (music := np.concatenate(chords)[:count]) / music.std()


def _through(line: Callable[[ndarray], ndarray]) -> Callable[[Editor, Case], Case]:
    return lambda _, case: replace(case, samples=line(case.samples))


KINDS: dict[str, Callable[[Editor, Case], Case]] = {
    "Unedited": lambda _, case: case,
    "A word missing from the text": Editor.word_missing,
    "A word added to the text": Editor.word_added,
    "A word cut from the sound": Editor.word_cut,
    "A word swapped": Editor.word_swapped,
    "A sentence missing from the text": Editor.sentence_missing,
    "A sentence added to the text": Editor.sentence_added,
    "Another sentence's text": Editor.wrong_text,
    "Stops half-way": Editor.stops_early,
    "Starts half-way": Editor.starts_late,
    "A spoken word in brackets": Editor.spoken_aside,
    "A label and a note": Editor.unspoken_asides,
    "1.2 to 1.5 times as fast": Editor.fast,
    "A pause of up to 3 s": Editor.pause,
    "A level change of 15 to 35 dB": Editor.level_change,
    "Hum": Editor.hum,
    "Clicks and an offset": Editor.clicks,
}
NOISY_OR_DISFLUENT: dict[str, Callable[[Editor, Case], Case]] = {
    "A vowel held 1 s longer": Editor.held_vowel,
    'A filler, written "uh"': Editor.filler,
    "A filler, not written": lambda editor, case: editor.filler(case, written=False),
    "A word said twice": Editor.repeat,
    "A stutter": Editor.stutter,
    "A second of crosstalk": Editor.crosstalk,
    "Noise 5 to 15 dB down": Editor.noise,
    "Music 5 dB down": Editor.music_bed,
    "Loud music first": Editor.music_intro,
    "Three words in long noise": lambda editor, case: editor.phrase_in(case, music=False),
    "Three words in long music": lambda editor, case: editor.phrase_in(case, music=True),
    "Telephone": _through(conditions.telephone),
    "Room": _through(conditions.room),
}
KINDS |= NOISY_OR_DISFLUENT
