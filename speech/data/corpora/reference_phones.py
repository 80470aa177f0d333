"""Give each utterance its reference phones, and the corpus its phone inventory.

The reference phones are what a model is trained on and scored against. An utterance gets them in
one of three ways:

- Its label file held phones. They are kept.
- Its transcript is written in the phones that `data.phones` lists. It is split at white space.
- Its transcript is words. The text front end (speech/text/front_end.py) turns it into tokens, as it
  does for alignment. Each token that is presumed spoken gives the phones of its first reading, so
  "VIII" is "eight", and "[laughter]" is nothing. An out-of-vocabulary (OOV) word is pronounced by
  G2P in English or in `data.language`, and otherwise becomes NOISE (spoken noise, `spn`).

A phone's "spelling" is the symbol that a corpus uses for it: `aa`, `AA` and `AA1` are one phone.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from speech.data.corpora.reading import CorpusFindings
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.utterance import Utterance
from speech.errors import AlignmentError, CorpusError
from speech.files import expand_path
from speech.text import ipa
from speech.text.arpabet import CMUDICT_PHONES, SCHWA_BY_UNSTRESSED_VOWEL, remove_stress
from speech.text.front_end import Tokenizer, split_into_independent_parts
from speech.text.inventory import Inventory
from speech.text.languages import parse_language
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import (
    NOISE,
    SILENCE,
    add_schwa,
    build_inventory,
    normalise_phone,
    read_phone_list,
    spell_english_phone,
)

# A corpus is transcribed in phones if `data.phones` lists more than this fraction of the labels in
# its first transcripts.
_MIN_LISTED_LABEL_FRACTION = 0.9
_TRANSCRIPTS_TO_INSPECT = 200
_MAX_PHONES_IN_MESSAGE = 20


class _Reference(NamedTuple):
    """The reference phones of some text, and how many of its words are OOV."""

    phones: tuple[str, ...]
    oov_word_count: int


class PhoneLabeller:
    """Finds the reference phones of one corpus's utterances, and builds its phone inventory.

    Attributes:
        lexicon: None if no transcript of the corpus is written in words. The labeller adds the
            corpus's OOV words to its `oov_pronunciations`.
        listed_phones: The phones that `data.phones` lists, if any.
    """

    def __init__(self, utterances: Sequence[Utterance], settings: DataSettings) -> None:
        self._settings = settings
        self._language = parse_language(settings.language)

        # The inventory that the user has listed in `data.phones`.
        self._listed_inventory: Inventory | None = None
        self.listed_phones: tuple[str, ...] = ()
        if settings.phones:
            self._listed_inventory = build_inventory(read_phone_list(expand_path(settings.phones)))
            self.listed_phones = self._listed_inventory.phones

        self.lexicon = self._load_lexicon(utterances)
        self._tokenizer = Tokenizer(self.lexicon) if self.lexicon else None

        # The lexicon's English phones are spelt as `data.phones` or else the label files spell
        # them, so that one sound does not become two classes, such as `aa` and `AA1`.
        self._spelling_inventory = self._listed_inventory
        phones_in_label_files = collect_phones(utterances)
        if self._spelling_inventory is None and phones_in_label_files:
            self._spelling_inventory = build_inventory(phones_in_label_files)

        # A large corpus has millions of words, so each phone and each part of a transcript, which
        # is usually one word, is converted only once.
        self._spelling_by_phone: dict[str, str] = {}
        self._reference_by_part: dict[str, _Reference] = {}

    def add_phones(
        self, utterances: Sequence[Utterance], findings: CorpusFindings
    ) -> list[Utterance]:
        """Return the utterances with their phones. Report and omit those that have no phones."""
        labelled_utterances = []
        for utterance in utterances:
            if not utterance.phones:
                try:
                    utterance = self._convert_transcript(utterance)
                except AlignmentError as error:  # The front end refuses the text.
                    findings.problems.append(f"{utterance.place}: {error}")
                    continue
            if utterance.phones:
                labelled_utterances.append(utterance)
            elif utterance.words and utterance.words.strip():
                # The transcript holds only non-speech annotations, such as [noise].
                findings.tolerated["utterances without a word, which are left out"] += 1
            else:
                findings.problems.append(
                    f"{utterance.place}: its transcript is empty. Write in it what is said."
                )
        return labelled_utterances

    def build_inventory(self, training_utterances: Sequence[Utterance]) -> Inventory:
        """Return the phone inventory: the output classes of a model of this corpus."""
        phones = collect_phones(training_utterances)
        if self._listed_inventory is not None:
            unlisted_phones = phones - {NOISE, *self._listed_inventory.phones}
            self._refuse_unlisted_phones(sorted(unlisted_phones), training_utterances)
            phones.update(self._listed_inventory.phones)
        elif self.lexicon is not None and not self.lexicon.maps_phones:
            # The model must be able to align words that the training split does not have. In a
            # named language, it aligns their other phones as its nearest ones.
            lexicon_phones = set(self.lexicon.phones) - {NOISE}
            if self.lexicon.is_english:
                lexicon_phones.update(CMUDICT_PHONES)
            phones.update(self._spell_phone(phone) for phone in lexicon_phones)
        inventory = build_inventory(phones, self._language)
        return add_schwa(inventory) if self._settings.schwa else inventory

    def _load_lexicon(self, utterances: Sequence[Utterance]) -> Lexicon | None:
        """Return the lexicon of the dictionary and language, or None if there are no words."""
        transcripts = [
            utterance.words
            for utterance in utterances
            if utterance.words is not None and not utterance.phones
        ]
        if not transcripts:
            return None
        if self._settings.dictionary:
            return Lexicon(expand_path(self._settings.dictionary), language=self._language)
        listed_inventory = self._listed_inventory
        if listed_inventory is not None and _are_written_in_phones(transcripts, listed_inventory):
            return None
        return Lexicon(language=self._language)

    def _convert_transcript(self, utterance: Utterance) -> Utterance:
        """Return the utterance with the phones of its transcript."""
        transcript = utterance.words or ""
        if self.lexicon is None:
            return replace(utterance, phones=tuple(map(normalise_phone, transcript.split())))

        phones: list[str] = []
        oov_word_count = 0
        # In IPA, a space need not end a word.
        parts = (
            [transcript] if self.lexicon.maps_phones else split_into_independent_parts(transcript)
        )
        for part in parts:
            reference = self._reference_by_part.get(part)
            if reference is None:
                reference = self._build_reference(part)
                if len(parts) > 1:  # A whole transcript seldom occurs again.
                    self._reference_by_part[part] = reference
            phones += reference.phones
            oov_word_count += reference.oov_word_count
        return replace(
            utterance, phones=tuple(phones), from_dictionary=True, oov_word_count=oov_word_count
        )

    def _build_reference(self, text: str) -> _Reference:
        """Return the phones of the first readings in `text`, and record its OOV words."""
        assert self.lexicon is not None and self._tokenizer is not None
        phones: list[str] = []
        oov_word_count = 0
        for token in self._tokenizer.list_spoken_tokens(text):
            phones += map(self._spell_phone, token.first_phones)
            if token.oov_phones:
                self.lexicon.oov_pronunciations[token.word] = token.oov_phones
                oov_word_count += 1
        return _Reference(tuple(phones), oov_word_count)

    def _spell_phone(self, phone: str) -> str:
        """Return the corpus's symbol for one of the lexicon's phones."""
        if phone not in self._spelling_by_phone:
            self._spelling_by_phone[phone] = self._choose_spelling(phone)
        return self._spelling_by_phone[phone]

    def _choose_spelling(self, phone: str) -> str:
        """Return an English phone as the corpus's labels or `data.phones` spell it.

        If they lack it, return it in upper case without stress. With `data.schwa`, AH0 and ER0
        become AX and AXR. Those of `data.language` lose their stress and tone, and any others are
        unchanged.
        """
        if self.lexicon is not None and self.lexicon.maps_phones:
            return ipa.remove_prosody(phone)
        if self.lexicon is None or not self.lexicon.is_english or phone in (NOISE, SILENCE):
            return phone
        if self._settings.schwa and phone.upper() in SCHWA_BY_UNSTRESSED_VOWEL:
            return SCHWA_BY_UNSTRESSED_VOWEL[phone.upper()]
        if self._spelling_inventory is not None:
            spelling = spell_english_phone(phone, self._spelling_inventory)
            if spelling:
                return spelling
        return remove_stress(phone).upper()

    def _refuse_unlisted_phones(
        self, unlisted_phones: list[str], utterances: Sequence[Utterance]
    ) -> None:
        """Raise CorpusError if there are training phones that `data.phones` does not list."""
        if unlisted_phones:
            example = find_utterance_with_phone(utterances, unlisted_phones[0])
            raise CorpusError(
                f"{self._settings.phones}: lacks phones of the training set: "
                f"{' '.join(unlisted_phones[:_MAX_PHONES_IN_MESSAGE])}. {example.place} has the "
                "first. Add them."
            )


def collect_phones(utterances: Iterable[Utterance]) -> set[str]:
    """Return every phone that occurs in the utterances."""
    phones: set[str] = set()
    for utterance in utterances:
        phones.update(utterance.phones)
    return phones


def find_utterance_with_phone(utterances: Iterable[Utterance], phone: str) -> Utterance:
    """Return the first utterance that has the phone, as an example for an error message."""
    return next(utterance for utterance in utterances if phone in utterance.phones)


def _are_written_in_phones(transcripts: Sequence[str], inventory: Inventory) -> bool:
    """Return whether nearly all labels in the transcripts are phones of the inventory."""
    labels = " ".join(transcripts[:_TRANSCRIPTS_TO_INSPECT]).split()
    phone_count = sum(normalise_phone(label) in inventory.phones for label in labels)
    return phone_count > _MIN_LISTED_LABEL_FRACTION * len(labels)
