"""The text front end: a transcript becomes tokens, each with the ways in which it may be said.

Alignment, training and adaptation all get their words and phones here. Take this transcript:

    HOST: Blorf costs $4.99.

1. non_speech.py divides it into *pieces*: ordinary text, and annotations that may not have been
   spoken, here "HOST:".
2. Each piece is split at white space into *chunks*. words.py finds the words in each chunk, and
   looks them up. Each word becomes a `Token`: "HOST", "Blorf", "costs" and "$4.99".
3. `Tokenizer._list_readings` gives each token its *readings*, the ways to say it, likeliest first.
   - "costs" is in the dictionary. It has one reading, which holds all of its pronunciations.
   - "$4.99" is normalised. normalisation.py gives its words, such as "four dollars ninety nine
     cents" and "four ninety nine", and the lexicon gives their phones: F AO1 R, D AA1 L ER0 Z, ...
   - "Blorf" is out of vocabulary (OOV), so eSpeak NG predicts B L AO1 R F (g2p.py). As it is short,
     it may also be read letter by letter. In another script than Latin, an OOV word becomes spoken
     noise (`spn`). `Token.oov_phones` holds the result, and commands list it in guessed_words.dict.
4. The phones are written as the model spells them, such as `ao` for `AO1`.

Forced alignment builds a graph from the tokens, in speech/decoding/graph.py, and the audio decides
among the readings and whether "HOST:" was said. Training also needs *reference phones*, one phone
sequence from the text alone. They are the `first_phones` of each token that `is_presumed_spoken`.

The rules of English are all in `Tokenizer._list_english_readings` and `Tokenizer._say_separator`.
Other languages differ in these ways:

- If the user names one, each word has one reading, from the dictionary or from eSpeak NG.
- In IPA, brackets enclose words, so only a sound event like [cough] is an annotation. ipa.py finds
  the words.
- A dictionary with phones outside ARPAbet, and no named language, gives spoken noise for OOV words.
"""

import re
import unicodedata
from typing import NamedTuple

from speech.errors import AlignmentError, SpeechError
from speech.text import dictionary, ipa, normalisation
from speech.text.dictionary import Pronunciation, normalise_typography
from speech.text.inventory import IPA, Inventory
from speech.text.lexicon import Lexicon
from speech.text.non_speech import (
    NOTE,
    PUNCTUATION,
    NonSpeechAnnotation,
    Piece,
    has_digit_or_annotation_character,
    is_sound_event,
    split_at_annotations,
)
from speech.text.normalisation import Phrases, Verbalisation
from speech.text.phone_sets import NOISE
from speech.text.speller import PhoneSpeller
from speech.text.words import find_words, is_in_user_dictionary, is_word_character

# The alternative pronunciations of one word or phrase. The empty one lets it be left out.
Slot = list[Pronunciation]
# One way to say a token: slots that are said in turn. An ordinary word has one slot.
Reading = list[Slot]

SPOKEN_NOISE_READINGS: list[Reading] = [[[(NOISE,)]]]  # One reading of one slot and one phone.

HESITATION = re.compile("u+h+m*|u+m+|[ae]+h+|e+r+m*")  # uh, umm, ah, erm
_HESITATION_VOWELS = ("AH1", "AA1", "AE1", "EH1", "ER1")  # A hesitation may have any of these.
_MAX_ACRONYM_LETTERS = 5  # An OOV word up to this length may also be read letter by letter.

_MAX_CHUNK_CHARACTERS = 1000
_OVERLONG_CHUNK = re.compile(rf"(?<!\S)\S{{{_MAX_CHUNK_CHARACTERS + 1}}}")
_BETWEEN_DIGIT_AND_FRACTION = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")
_DIGIT = re.compile(r"\d")
# Words in one letter case, with no other marks than apostrophes and hyphens, as in LibriSpeech.
_NORMALISED_TRANSCRIPT = re.compile(r"[A-Z'\s-]*|[a-z'\s-]*")


class Token(NamedTuple):
    """One written word of a transcript, with the ways in which it may be said.

    Attributes:
        word: The word in lower case.
        readings: The likeliest is first. There are none for a mark that is never said.
        text: The word as the transcript has it.
        punctuated: `text` with the punctuation around it.
        oov_phones: For an OOV word, its phones from G2P or spoken noise, in the lexicon's spelling.
        non_speech: The annotation that it is part of, whose tokens may be left out together.
        spaced: Whether white space follows it. It is False for the "semi" of "semi-dark".
        line: The number of its line, counted from 0. Text that is certainly unspoken has 0.
        is_presumed_spoken: Whether the text alone suggests that it was said. See non_speech.py.
    """

    word: str
    readings: list[Reading]
    text: str = ""
    punctuated: str = ""
    oov_phones: Pronunciation = ()
    non_speech: NonSpeechAnnotation | None = None
    spaced: bool = True
    line: int = 0
    is_presumed_spoken: bool = True

    @property
    def first_phones(self) -> Pronunciation:
        """The likeliest phones: the first pronunciation of each slot of the first reading."""
        phones: Pronunciation = ()
        for slot in self.readings[0]:
            phones += slot[0]
        return phones


def tokenize(text: str, lexicon: Lexicon, inventory: Inventory) -> list[Token]:
    """Return the tokens of one transcript to align, with their readings in a model's phones."""
    return Tokenizer(lexicon, inventory).tokenize(text)


def split_into_independent_parts(text: str) -> list[str]:
    """Split a transcript into parts that give the same reference phones alone as in their context.

    The parts are its chunks, so that a caller can cache the phones of a large corpus by word. A
    transcript stays whole if it has a number or an annotation, because those need their context.
    """
    text = _clean_transcript(text)
    return [text] if has_digit_or_annotation_character(text) else text.split()


class _TranscriptStyle(NamedTuple):
    """What a whole transcript says about how to read each of its words.

    Attributes:
        in_capitals: Whether it has no lower case, so that capitals are no sign of an acronym.
        is_literal: Whether words are read only as they are written. Then a word that the dictionary
            or G2P pronounces is not also tried as an acronym, an abbreviation or a numeral.
    """

    in_capitals: bool
    is_literal: bool


class _WordReadings(NamedTuple):
    """The readings of one word, and its phones if it is OOV. `Token` describes both."""

    readings: list[Reading]
    oov_phones: Pronunciation = ()


class Tokenizer:
    """Turns transcripts into tokens. Use one for a whole corpus, as it caches each chunk's tokens.

    Tokens share their lists with the cache, so do not change them. Several threads may use one
    tokenizer: a cache entry is stored only when it is complete, and depends only on its key.

    Args:
        inventory: The model's phones, in which the readings are written. With None, they stay in
            the lexicon's phones.
    """

    def __init__(self, lexicon: Lexicon, inventory: Inventory | None = None) -> None:
        self._lexicon = lexicon
        self._speller = None if inventory is None else PhoneSpeller(lexicon, inventory)
        # A chunk's tokens also depend on any number before it, as in "5 m", and on the style.
        self._cache: dict[tuple[str, str, _TranscriptStyle], list[Token]] = {}

    def tokenize(self, text: str) -> list[Token]:
        """Return the tokens of a transcript to align. They hold every letter and digit of it."""
        text = _clean_transcript(text, keeps_typography=self._lexicon.maps_phones)
        if self._lexicon.language == IPA:
            return self._tokenize_ipa(text)
        style = _TranscriptStyle(in_capitals=text.isupper(), is_literal=False)
        tokens: list[Token] = []
        for piece in split_at_annotations(text):
            preceding_word = tokens[-1].word if tokens else ""
            piece_tokens = self._tokenize_piece(piece, preceding_word, style)
            # A mark that is never said is shown with the word before it, as in "Well ...".
            if _is_silent_mark(piece, piece_tokens) and tokens and tokens[-1].line == piece.line:
                punctuated = f"{tokens[-1].punctuated} {piece.text}"
                tokens[-1] = tokens[-1]._replace(punctuated=punctuated)
            tokens += piece_tokens
        return tokens

    def tokenize_for_training(self, text: str) -> list[Token]:
        """Return the tokens that can be said in a training transcript.

        Training's forced alignment can skip an annotation, but no other token. So the result
        differs from that of `tokenize`:

        - Tokens without a reading are left out. So are those that are presumed unspoken, if they
          cannot be pronounced.
        - The spoken and the unspoken parts of an annotation are separate annotations.
        - A transcript in one letter case, without digits or punctuation, is taken literally,
          because its author has normalised it. LibriSpeech's "MIX" is never the number 1009. Only
          what the dictionary lacks, such as "VIII", is still normalised.
        """
        if self._lexicon.language == IPA:
            return [token for token in self.tokenize(text) if token.readings]
        text = _clean_transcript(text, keeps_typography=self._lexicon.maps_phones)
        pieces = split_at_annotations(text)
        style = _choose_training_style(pieces)
        tokens: list[Token] = []
        last_spoken_word = ""  # So "GUEST 2: 250 men" does not hold the number "2 250".
        for piece in pieces:
            if piece.annotation is not None:
                # Equal annotations are skipped together, so each piece gets one with its own text.
                piece_annotation = piece.annotation._replace(text=piece.text)
                piece = piece._replace(annotation=piece_annotation)
            try:
                piece_tokens = self._tokenize_piece(piece, last_spoken_word, style)
            except SpeechError:  # The model lacks one of the phones, or G2P is not installed.
                if piece.is_presumed_spoken:
                    raise
                continue
            if piece.is_presumed_spoken and piece_tokens:
                last_spoken_word = piece_tokens[-1].word
            tokens += [token for token in piece_tokens if token.readings]
        return tokens

    def list_spoken_tokens(self, text: str) -> list[Token]:
        """Return the tokens of a training transcript that are presumed spoken."""
        return [token for token in self.tokenize_for_training(text) if token.is_presumed_spoken]

    def _tokenize_ipa(self, text: str) -> list[Token]:
        """Return the tokens of a transcript in IPA, or of one whose words the dictionary has."""
        tokens = []
        for line_number, line in enumerate(text.splitlines()):
            for index, word in enumerate(ipa.split_words(line, is_word=self._look_up_ipa_word)):
                if is_sound_event(word.punctuated):
                    note = NonSpeechAnnotation(line_number, index, word.punctuated, NOTE, False)
                    tokens.append(Token(word.text, [], non_speech=note, is_presumed_spoken=False))
                else:
                    tokens.append(self._read_ipa_word(word)._replace(line=line_number))
        return tokens

    def _look_up_ipa_word(self, text: str) -> list[Pronunciation]:
        return self._lexicon.look_up(normalise_typography(text).lower())

    def _read_ipa_word(self, word: ipa.Word) -> Token:
        """Return a word's token, with the dictionary's phones or else those that it spells."""
        pronunciations = self._look_up_ipa_word(word.text)
        oov_phones: Pronunciation = ()
        if not pronunciations:
            pronunciations = [ipa.split_phones(word.spaced_text, word.is_spaced)]
            if self._lexicon.user_entries:  # Then the word may be in the language's spelling.
                oov_phones = pronunciations[0]
        readings = self._read_as_written(word.text, pronunciations)
        return Token(word.text.lower(), readings, word.text, word.punctuated, oov_phones)

    def _tokenize_piece(
        self, piece: Piece, preceding_word: str, style: _TranscriptStyle
    ) -> list[Token]:
        """Return the tokens of a piece of ordinary text, or of an annotation."""
        annotation = piece.annotation
        if annotation is not None and not annotation.may_be_spoken:
            return [Token(piece.text, [], non_speech=annotation, is_presumed_spoken=False)]

        tokens: list[Token] = []
        for chunk in piece.text.split():
            preceding_number = preceding_word if _DIGIT.search(preceding_word) else ""
            key = (preceding_number, chunk, style)
            if key not in self._cache:
                self._cache[key] = self._tokenize_chunk(chunk, preceding_number, style)
            tokens += self._cache[key]
            preceding_word = tokens[-1].word

        if annotation is None and piece.line == 0:  # The cached tokens have these values already.
            return tokens
        return [
            token._replace(
                non_speech=annotation, line=piece.line, is_presumed_spoken=piece.is_presumed_spoken
            )
            for token in tokens
        ]

    def _tokenize_chunk(
        self, chunk: str, preceding_number: str, style: _TranscriptStyle
    ) -> list[Token]:
        """Return a token for each word of a chunk. Punctuation stays with the word before it."""
        words = find_words(chunk, self._lexicon)
        tokens = []
        for index, word in enumerate(words):
            is_first = index == 0
            is_last = index == len(words) - 1
            written = chunk[word.start : word.end]
            preceding_text = preceding_number if is_first else chunk[: word.start].lower()
            readings, oov_phones = self._list_readings(
                written, word.pronunciations, preceding_text, style
            )

            if not is_first and not style.is_literal and readings != SPOKEN_NOISE_READINGS:
                separator = chunk[words[index - 1].end : word.start]
                separator_slots = self._say_separator(separator, written)
                readings = [separator_slots + reading for reading in readings]

            start = 0 if is_first else word.start
            end = len(chunk) if is_last else words[index + 1].start
            punctuated = chunk[start:end]
            lower_case = self._lexicon.to_lower_case(written)
            tokens.append(
                Token(lower_case, readings, written, punctuated, oov_phones, spaced=is_last)
            )
        return tokens

    def _list_readings(
        self,
        written: str,
        pronunciations: list[Pronunciation],
        preceding_text: str,
        style: _TranscriptStyle,
    ) -> _WordReadings:
        """Return the readings of one word. `pronunciations` are the dictionary's, if it has any.

        `preceding_text` is the part of the chunk before the word, as the "km/" of "km/h". For a
        chunk's first word, it is the word before if that has a digit, and is otherwise empty.
        """
        word = written.lower()
        if pronunciations and style.is_literal:
            return _WordReadings(self._read_as_written(word, pronunciations))
        if self._lexicon.is_english and _is_in_latin_script(word):
            return self._list_english_readings(written, pronunciations, preceding_text, style)
        if not pronunciations and self._lexicon.maps_phones:
            return self._predict_reading(written)
        if not pronunciations and _has_letter_or_digit(word):
            return _WordReadings(SPOKEN_NOISE_READINGS, oov_phones=(NOISE,))
        return _WordReadings(self._read_as_written(word, pronunciations))

    def _predict_reading(self, written: str) -> _WordReadings:
        """Return the reading that eSpeak NG gives a word of another language than English."""
        if not any(map(is_word_character, written)):
            return _WordReadings([])
        # The letter case is kept, because the lower case of "I" depends on the language.
        oov_phones = self._lexicon.pronounce_oov_word(normalise_typography(written))
        return _WordReadings(self._read_as_written(written, [oov_phones]), oov_phones)

    def _list_english_readings(
        self,
        written: str,
        pronunciations: list[Pronunciation],
        preceding_text: str,
        style: _TranscriptStyle,
    ) -> _WordReadings:
        """Return a word's reading from the dictionary or G2P, and then those from normalisation."""
        word = written.lower()
        verbalisations = normalisation.verbalise(written, preceding_text, style.in_capitals)

        oov_phones: Pronunciation = ()
        may_be_word = normalisation.may_be_said_as_word(written, preceding_text)
        is_only_normalised = bool(verbalisations) and not may_be_word  # "$5" needs no G2P.
        is_oov = not pronunciations and not is_only_normalised and _has_letter_or_digit(word)
        if is_oov:
            oov_phones = self._lexicon.pronounce_oov_word(word)
            pronunciations = [oov_phones]
            if style.is_literal:
                return _WordReadings(self._read_as_written(word, pronunciations), oov_phones)
            if len(word) <= _MAX_ACRONYM_LETTERS:
                verbalisations.append(normalisation.spell_out(word))

        if is_in_user_dictionary(word, self._lexicon):
            if any(character.isdigit() for character in word):
                verbalisations = []  # The user has said how this number is read.
        elif HESITATION.fullmatch(word):
            ending = ("M",) if word.endswith("m") else ()
            pronunciations = [*pronunciations, *((vowel, *ending) for vowel in _HESITATION_VOWELS)]

        readings = self._read_as_written(word, pronunciations)
        if pronunciations != [(NOISE,)]:  # A word that is spoken noise gets no other reading.
            for verbalisation in _separate_phrases(verbalisations):
                reading = [self._pronounce_slot(phrases) for phrases in verbalisation]
                can_spell_each_slot = all(reading)
                if can_spell_each_slot and reading not in readings:
                    readings.append(reading)
        return _WordReadings(readings, oov_phones)

    def _say_separator(self, separator: str, next_word: str) -> list[Slot]:
        """Return an optional slot for the sign between two words, as in "km/h" and "10-20"."""
        is_plain_hyphen = separator == "-" and not next_word[0].isdigit()
        if not separator or is_plain_hyphen or not self._lexicon.is_english:
            return []
        return [self._pronounce_slot(normalisation.say_optional_sign(separator))]

    def _read_as_written(self, word: str, pronunciations: list[Pronunciation]) -> list[Reading]:
        """Return the one reading that holds a word's own pronunciations, or none if it has none.

        Raise AlignmentError if the model's phones can spell none of them.
        """
        if not pronunciations:
            return []
        if pronunciations == [(NOISE,)]:
            return SPOKEN_NOISE_READINGS
        if self._speller is not None:
            pronunciations = self._speller.spell_word(word, pronunciations)
        return [[pronunciations]]

    def _pronounce_slot(self, phrases: Phrases) -> Slot:
        """Return the distinct pronunciations of the phrases, as far as the model can spell them."""
        pronunciations = []
        for phrase in phrases:
            pronunciations += self._lexicon.pronounce_phrase(phrase)
        if self._speller is not None:
            return self._speller.spell(pronunciations)
        return list(dict.fromkeys(pronunciations))


def _clean_transcript(text: str, keeps_typography: bool = False) -> str:
    """Return a transcript in plain typography. Raise AlignmentError if a chunk is far too long.

    With `keeps_typography`, only its Unicode form changes. Plain typography would turn ʰ into h.
    """
    overlong_chunk = len(text) > _MAX_CHUNK_CHARACTERS and _OVERLONG_CHUNK.search(text)
    if overlong_chunk:
        raise AlignmentError(
            f"the transcript has over {_MAX_CHUNK_CHARACTERS:,} characters without a space, from "
            f"{overlong_chunk[0][:20]!r} on. Put spaces between its words."
        )
    if keeps_typography:
        return unicodedata.normalize("NFC", text)
    if not text.isascii():
        # `normalise_typography` writes ½ as 1/2, so without a space 1½ would become 11/2.
        text = _BETWEEN_DIGIT_AND_FRACTION.sub(" ", text)
    return normalise_typography(text)


def _choose_training_style(pieces: list[Piece]) -> _TranscriptStyle:
    """Return the style of a training transcript, judged by what is presumed spoken."""
    spoken_text = " ".join(piece.text for piece in pieces if piece.is_presumed_spoken)
    is_normalised = bool(_NORMALISED_TRANSCRIPT.fullmatch(spoken_text))
    # Further readings need the optional extra `align`, which has CMUdict. Training with a complete
    # dictionary must work without it.
    is_literal = is_normalised or not dictionary.has_cmudict()
    return _TranscriptStyle(in_capitals=spoken_text.isupper(), is_literal=is_literal)


def _separate_phrases(verbalisations: list[Verbalisation]) -> list[Verbalisation]:
    """Give each word its own slot, in those verbalisations that have only one slot.

    Each phrase of that slot becomes a verbalisation. So [["twenty one", "two one"]] becomes
    [["twenty"], ["one"]] and [["two"], ["one"]].

    A word that is alone in its slot may have any of its pronunciations, and a pause before it.
    """
    separated = []
    for slots in verbalisations:
        if len(slots) == 1:
            separated += [[[word] for word in phrase.split()] for phrase in slots[0]]
        else:
            separated.append(slots)
    return separated


def _is_silent_mark(piece: Piece, tokens: list[Token]) -> bool:
    is_punctuation = piece.annotation is not None and piece.annotation.reason == PUNCTUATION
    return is_punctuation and not any(token.readings for token in tokens)


def _is_in_latin_script(word: str) -> bool:
    """Return whether all letters are Latin. The Greek mu of micrometres is allowed too."""
    letters = set(filter(str.isalpha, word)) - {"\N{GREEK SMALL LETTER MU}"}
    return word.isascii() or all("LATIN" in unicodedata.name(letter, "") for letter in letters)


def _has_letter_or_digit(word: str) -> bool:
    return any(character.isalnum() for character in word)
