"""Learn a user's labelling conventions: the phone set, and how dictionary phones are transcribed.

A label is what the user wrote in a TextGrid, and a phone is one of a model's classes. For example,
a user may label in IPA where the model has ARPAbet, write a flap `dx` where the dictionary has `t`,
and write a closure `tcl` before a `t`.

The *base* model is the one that is being adapted. An *inventory* is a model's phone set. It has
*folds*, which map its phones to other symbols such as IPA, and transcription rules. These give each
dictionary phone its *variants*, the phones that may be written for it, and its *closure*, a phone
that may be written before it. A *spelling* maps each base phone to the symbol that the user would
write for it, such as `SH` to `sh` or `ʃ`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rapidfuzz.distance import Levenshtein

from speech.text import ipa
from speech.text.arpabet import is_arpabet, remove_stress
from speech.text.dictionary import Pronunciation
from speech.text.front_end import SPOKEN_NOISE_READINGS, Token, Tokenizer
from speech.text.inventory import IPA, Inventory, Transcription
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import NOISE, SILENCE, build_inventory, normalise_phone, uses_arpabet
from speech.text.syllables import remove_ipa_stress
from speech.training.adaptation.corrections import Correction

# A variant or a closure is learnt only if the user wrote it at least this many times, and for at
# least this fraction of the dictionary phone's occurrences. A rarer one is treated as a mistake.
_MIN_CONVENTION_COUNT = 2
_MIN_CONVENTION_SHARE = 0.05


@dataclass(frozen=True)
class AdaptedPhoneSet:
    """The adapted model's inventory, and the mapping from labels to its phones."""

    inventory: Inventory
    phone_by_label: Mapping[str, str]  # The keys are the user's labels and the base model's phones.

    def map_label(self, label: str) -> str:
        """Return the inventory's phone for a label, or silence if it has none."""
        phone = self.phone_by_label.get(label, label)
        if self.inventory.index(phone) is None:
            return self.inventory.pauses[0]  # The inventory's name for silence.
        return phone


def adapt_phone_set(
    labels: Collection[str], base_inventory: Inventory, lexicon: Lexicon
) -> AdaptedPhoneSet:
    """Return a phone set that holds the user's phones, given all the labels that the user wrote.

    For English, it also holds the base model's phones, in the user's spelling. For another
    language, it holds the dictionary's phones instead. If that language was named, the user's are
    enough, because any other phone is aligned as the nearest of them.
    """
    if lexicon.maps_phones:
        phone_by_label = {label: ipa.remove_prosody(label) for label in labels if label != NOISE}
        inventory = build_inventory(phone_by_label.values(), lexicon.language)
        if base_inventory.language == lexicon.language:
            inventory = replace(inventory, transcription=base_inventory.transcription)
        return AdaptedPhoneSet(inventory, phone_by_label)

    user_phone_by_label = {
        label: _remove_stress(label, base_inventory, lexicon)
        for label in labels
        if label not in (SILENCE, NOISE)
    }
    user_phones = set(user_phone_by_label.values())
    spelling = _choose_spelling(base_inventory, user_phones)
    has_new_spelling = any(phone != symbol for phone, symbol in spelling.items())

    if not lexicon.is_english:
        phones = user_phones | (lexicon.phones - {NOISE})
        inventory = _build_inventory_in_spelling(phones, base_inventory, spelling)
    elif has_new_spelling:
        # `normalise_phone` normalises Unicode, and gives all silence labels the same name.
        phones = user_phones | {normalise_phone(phone) for phone in spelling.values()}
        inventory = _build_inventory_in_spelling(phones, base_inventory, spelling)
    else:
        inventory = _extend_inventory(base_inventory, user_phones)
    return AdaptedPhoneSet(inventory, spelling | user_phone_by_label)


def _remove_stress(label: str, base_inventory: Inventory, lexicon: Lexicon) -> str:
    """Return a label without its ARPAbet stress digit or IPA stress mark.

    The user may have corrected the output of `speech align --stress`, which adds stress to the
    model's phones. A label is kept if the model has it, or the dictionary of another language does.
    """
    if label in base_inventory.phones or (not lexicon.is_english and label in lexicon.phones):
        return label
    if not is_arpabet(label):
        return remove_ipa_stress(label)
    variants = base_inventory.transcription.variants
    if label in variants:
        return variants[label][0]  # For example, a model with a schwa has AX for AH0.
    return remove_stress(label)


def _choose_spelling(base_inventory: Inventory, user_phones: set[str]) -> dict[str, str]:
    """Return the spelling, from base phone to symbol, that matches most of the user's phones.

    ARPAbet phones may stay as they are, or become lower case, upper case or IPA. A tie goes to the
    earlier of these.
    """
    phones = base_inventory.phones
    spellings = [{phone: phone for phone in phones}]
    if uses_arpabet(base_inventory):
        spellings += [
            {phone: phone.lower() for phone in phones},
            {phone: phone.upper() for phone in phones},
            {phone: normalise_phone(base_inventory.fold(phone, IPA) or phone) for phone in phones},
        ]
    return max(spellings, key=lambda spelling: len(user_phones.intersection(spelling.values())))


def _extend_inventory(base_inventory: Inventory, user_phones: Iterable[str]) -> Inventory:
    """Return the base inventory with the user's phones added. Its folds and pauses are kept."""
    combined = build_inventory([*base_inventory.phones, *user_phones])
    phones = combined.phones
    if SILENCE not in base_inventory.phones:  # The base model has another name for silence.
        phones = tuple(phone for phone in phones if phone != SILENCE)
    ipa_by_phone = combined.folds[IPA] | base_inventory.folds[IPA]
    return replace(base_inventory, phones=phones, folds=base_inventory.folds | {IPA: ipa_by_phone})


def _build_inventory_in_spelling(
    phones: Iterable[str], base_inventory: Inventory, spelling: Mapping[str, str]
) -> Inventory:
    """Return a new inventory of `phones`, in which each renamed base phone keeps its IPA symbol."""
    inventory = build_inventory(phones)
    ipa_by_phone = dict(inventory.folds[IPA])
    for base_phone, symbol in spelling.items():
        ipa_by_phone[symbol] = base_inventory.fold(base_phone, IPA)
    return replace(inventory, folds={IPA: ipa_by_phone})


def learn_transcription(
    corrections: Sequence[Correction], inventory: Inventory, lexicon: Lexicon
) -> Transcription:
    """Return the inventory's transcription rules, extended with those that the user follows.

    Each word's dictionary phones are aligned with the user's phones by edit distance. A phone that
    the user often writes in place of a dictionary phone becomes a variant of it. The phone that
    the user most often inserts before a dictionary phone becomes its closure. The aligner can then
    choose these. For a named language, only one label is learnt for each phone. Every correction
    must have phones, already mapped to those of `inventory`.
    """
    base_rules = inventory.transcription
    if lexicon.language == IPA:  # The transcripts already have the user's phones.
        return base_rules
    if lexicon.maps_phones:
        spellings = _learn_spellings(corrections, inventory, lexicon)
        return replace(base_rules, spellings=base_rules.spellings | spellings)
    counts = _TranscriptionCounts()
    for dictionary_phones, user_phones in _pair_pronunciations(corrections, inventory, lexicon):
        counts.add_word(dictionary_phones, user_phones, inventory)

    closures = {}
    for phone, insertion_counts in counts.inserted_before.items():
        frequent_insertions = _select_frequent(insertion_counts, counts.written_as[phone].total())
        if frequent_insertions:
            closures[phone] = frequent_insertions[0]

    variants = {}
    for phone, variant_counts in counts.written_as.items():
        user_variants = _select_frequent(variant_counts, variant_counts.total())
        base_variants = base_rules.variants.get(phone, (phone,))
        phone_variants = list(dict.fromkeys([*user_variants, *base_variants]))
        # Only the first variant may follow a closure, so the closure itself must not be first.
        if closures.get(phone) in phone_variants:
            phone_variants.remove(closures[phone])
            phone_variants.append(closures[phone])
        variants[phone] = tuple(phone_variants)

    return replace(
        base_rules, variants=base_rules.variants | variants, closures=base_rules.closures | closures
    )


def _learn_spellings(
    corrections: Sequence[Correction], inventory: Inventory, lexicon: Lexicon
) -> dict[str, str]:
    """Return the label that the user usually writes for each phone of another language.

    One occurrence is enough for a phone that she never writes herself.
    """
    tokenizer = Tokenizer(lexicon)
    counts = _TranscriptionCounts()
    for correction in corrections:
        for word in correction.words:
            tokens = tokenizer.list_spoken_tokens(word.label)
            phones = [ipa.remove_prosody(phone) for token in tokens for phone in token.first_phones]
            counts.add_word(phones, correction.list_phones_in(word), inventory)

    spellings = {}
    for phone, label_counts in counts.written_as.items():
        ((label, count),) = label_counts.most_common(1)
        if phone != NOISE and (count >= _MIN_CONVENTION_COUNT or phone not in inventory.phones):
            spellings[phone] = label
    return spellings


class _TranscriptionCounts:
    """For each dictionary phone, how often the user wrote each phone for it, and just before it."""

    def __init__(self) -> None:
        self.written_as: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.inserted_before: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add_word(
        self, dictionary_phones: Sequence[str], user_phones: Sequence[str], inventory: Inventory
    ) -> None:
        """Align a word's two pronunciations by edit distance, and count what the user wrote."""
        expected_phones = _apply_usual_variants(dictionary_phones, inventory)
        # An edit turns dictionary_phones[src_start:src_end] into user_phones[dest_start:dest_end].
        for edit in Levenshtein.opcodes(expected_phones, user_phones):
            written_phones = user_phones[edit.dest_start : edit.dest_end]
            if edit.tag == "insert" and edit.src_start < len(dictionary_phones):
                next_phone = dictionary_phones[edit.src_start]
                self.inserted_before[next_phone][written_phones[-1]] += 1
            elif edit.tag in ("equal", "replace"):
                source_phones = dictionary_phones[edit.src_start : edit.src_end]
                for phone, written_phone in zip(source_phones, written_phones, strict=True):
                    self.written_as[phone][written_phone] += 1


def _select_frequent(counts: Counter[str], occurrence_count: int) -> list[str]:
    """Return the phones that are frequent enough to be conventions, with the most frequent first.

    `counts` belongs to one dictionary phone, which the user transcribed `occurrence_count` times.
    """
    min_count = max(_MIN_CONVENTION_COUNT, _MIN_CONVENTION_SHARE * occurrence_count)
    return [phone for phone, count in counts.most_common() if count >= min_count]


def _pair_pronunciations(
    corrections: Sequence[Correction], inventory: Inventory, lexicon: Lexicon
) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each word's closest dictionary pronunciation, and the phones that the user wrote."""
    tokenizer = Tokenizer(lexicon, inventory)
    for correction in corrections:
        for word in correction.words:
            tokens = tokenizer.list_spoken_tokens(word.label)
            if len(tokens) != 1 or tokens[0].readings == SPOKEN_NOISE_READINGS:
                continue  # The label is not exactly one word with known phones.
            pronunciations = _list_pronunciations(tokens[0])
            user_phones = correction.list_phones_in(word)
            distances = [
                Levenshtein.distance(_apply_usual_variants(pronunciation, inventory), user_phones)
                for pronunciation in pronunciations
            ]
            closest = pronunciations[distances.index(min(distances))]
            # The lexicon may return a subclass of str, but a checkpoint can hold only a plain str.
            yield [str(phone) for phone in closest], user_phones


def _list_pronunciations(token: Token) -> list[Pronunciation]:
    """Return a token's pronunciations. A reading of several words gives only its likeliest one.

    text/front_end.py defines a token's readings, and their slots.
    """
    pronunciations = []
    for reading in token.readings:
        if len(reading) == 1:
            pronunciations += reading[0]
        else:
            pronunciations.append(tuple(phone for slot in reading for phone in slot[0]))
    return pronunciations


def _apply_usual_variants(dictionary_phones: Sequence[str], inventory: Inventory) -> list[str]:
    """Replace each dictionary phone that has variants with its usual (first) variant."""
    variants = inventory.transcription.variants
    return [variants[phone][0] if phone in variants else phone for phone in dictionary_phones]
