"""The phones that she writes, and how she writes what the dictionary says."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from rapidfuzz.distance import Levenshtein

from speech.text.arpabet import is_arpabet, unstressed
from speech.text.inventory import IPA, Inventory, Transcription
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import NOISE, SILENCE, canonical, own_inventory, uses_arpabet
from speech.text.syllables import MARKS
from speech.training.adaptation.corrections import Correction

_HABIT_SHARE, _HABIT_COUNT = 0.05, 2  # What is written less often for a phone is taken for a slip.


def her_inventory(
    labels: Collection[str], old: Inventory, lexicon: Lexicon
) -> tuple[Inventory, Callable[[str], str]]:
    """The model's phones as she spells them, and her own. With the phone of any label."""
    hers = {*labels} - {SILENCE, NOISE}
    english = [label for label in hers if is_arpabet(label)]
    spellings = [{phone: phone for phone in old.phones}]
    if uses_arpabet(old):
        spellings += [{p: case(p) for p in old.phones} for case in (str.lower, str.upper)]
        spellings.append({p: canonical(old.fold(p, IPA) or p) for p in old.phones})

    def bare(label: str) -> str:
        """The model's own labels may have come back with the stress that it was asked to write."""
        if label in old.phones or label in lexicon.phones:
            return label
        usual = old.transcription.variants.get(label, [unstressed(label)])[0]
        return usual if label in english else label.lstrip("".join(MARKS))

    best = max(spellings, key=lambda own: len({*own.values()} & {*map(bare, hers)}))
    if best is spellings[0] and lexicon.is_english:
        grown = own_inventory([*old.phones, *map(bare, hers)])
        phones = tuple(p for p in grown.phones if p != SILENCE or p in old.phones)
        inventory = replace(
            old, phones=phones, folds=old.folds | {IPA: grown.folds[IPA] | old.folds[IPA]}
        )
    else:
        known = map(canonical, best.values()) if lexicon.is_english else lexicon.phones - {NOISE}
        grown = own_inventory([*known, *map(bare, hers)])
        in_ipa = {new: old.fold(phone, IPA) for phone, new in best.items()}
        inventory = replace(grown, folds={IPA: grown.folds[IPA] | in_ipa})

    def phone_of(label: str) -> str:
        own = bare(label) if label in hers else best.get(label, label)
        return own if inventory.index(own) is not None else inventory.pauses[0]

    return inventory, phone_of


def her_habits(
    corrections: Sequence[Correction], inventory: Inventory, lexicon: Lexicon
) -> Transcription:
    """What she writes in place of each of the dictionary's phones, and what before it."""
    old = inventory.transcription
    instead, before = (
        defaultdict[str, Counter[str]](Counter),
        defaultdict[str, Counter[str]](Counter),
    )

    def usual(phones: Sequence[str]) -> list[str]:
        return [old.variants.get(phone, [phone])[0] for phone in phones]

    for correction in corrections:
        for word in correction.words:
            entries, written = (
                lexicon.pronounce_for(word.label, inventory),
                correction.phones_in(word),
            )
            if len(entries) != 1:
                continue
            said = min(entries[0][1], key=lambda own: Levenshtein.distance(usual(own), written))
            for kind, first, end, at, stop in Levenshtein.opcodes(usual(said), written).as_list():
                if kind == "insert" and first < len(said):
                    before[str(said[first])][written[stop - 1]] += 1
                elif kind in ("equal", "replace"):
                    for phone, own in zip(said[first:end], written[at:stop], strict=True):
                        instead[str(phone)][own] += 1

    def common(counts: Counter[str], phone: str) -> list[str]:
        least = max(_HABIT_COUNT, _HABIT_SHARE * instead[phone].total())
        return [own for own, count in counts.most_common() if count >= least]

    closures = {p: found[0] for p, counts in before.items() if (found := common(counts, p))}
    variants = {}
    for phone, counts in instead.items():
        ways = dict.fromkeys([*common(counts, phone), *old.variants.get(phone, [phone])])
        # Only the first variant can follow a closure, so the closure alone must not be first.
        variants[phone] = tuple(sorted(ways, key=lambda own: own == closures.get(phone)))
    return replace(old, variants=old.variants | variants, closures=old.closures | closures)
