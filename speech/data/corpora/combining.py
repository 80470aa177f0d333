"""Train on several corpora: add the speech in `data.others` to the training split.

The "first corpus" is the one that `data.source` and `data.root` name. It provides the dev and test
splits, and the other corpora's phones are converted to its symbols.
"""

from contextlib import AbstractContextManager
from dataclasses import replace

from speech.data.corpora.checking import report_duplicate_audio
from speech.data.corpora.corpus import Corpus, CorpusLocation
from speech.data.corpora.reading import CorpusFindings
from speech.data.corpora.reference_phones import collect_phones, find_utterance_with_phone
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus, open_corpus
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError, format_list, naming_settings
from speech.text.inventory import Inventory
from speech.text.phone_sets import (
    add_schwa,
    build_inventory,
    find_phones_for_label,
    normalise_phone,
)
from speech.text.timit import timit_inventory


def locate_other_corpus(settings: DataSettings, name: str) -> CorpusLocation:
    """Return where the corpus `data.others.NAME` is."""
    with _name_source_setting_in_errors(name):
        return locate_corpus(settings.of_other(name))


def add_other_corpora(corpus: Corpus, settings: DataSettings) -> Corpus:
    """Return the corpus with the speech of `settings.others` added to its training split."""
    for name in settings.others:
        corpus = _add_corpus(corpus, settings, name)
    return corpus


def _add_corpus(corpus: Corpus, settings: DataSettings, name: str) -> Corpus:
    """Return the corpus with the speech of `settings.others[name]` added.

    Raise CorpusError if it shares audio with the dev or test split. Its OOV words are added to
    `corpus.lexicon` in place.
    """
    other_settings = settings.others[name]
    location = locate_other_corpus(settings, name)
    with _name_source_setting_in_errors(name):
        other_corpus = open_corpus(
            location, settings.of_other(name), whole=other_settings.split == "all"
        )

    # The corpus's name as a prefix keeps the ids unique across corpora.
    added_utterances = [
        replace(utterance, id=f"{name}/{utterance.id}", weight=other_settings.weight)
        for utterance in _respell_phones(other_corpus.split(other_settings.split), corpus.inventory)
    ]
    splits = {**corpus.splits, "train": corpus.split("train") + added_utterances}

    findings = CorpusFindings()
    leaked_digests = report_duplicate_audio(splits, findings)
    if leaked_digests:
        raise CorpusError(
            f"{other_corpus.root}: shares audio with the dev or test split of {corpus.root}, so "
            f"leave it out of data.others.\n  {findings.problems[0]}"
        )

    # A run saves the out-of-vocabulary (OOV) words of all its corpora in one file.
    if corpus.lexicon and other_corpus.lexicon:
        corpus.lexicon.oov_pronunciations.update(other_corpus.lexicon.oov_pronunciations)
    return replace(
        corpus,
        splits=splits,
        inventory=_extend_inventory(corpus.inventory, added_utterances, settings),
        lexicon=corpus.lexicon or other_corpus.lexicon,
        split_notes=[*corpus.split_notes, f"the training set also has the corpus '{name}'"],
    )


def _name_source_setting_in_errors(name: str) -> AbstractContextManager[None]:
    """Return a context in which error messages say `data.others.NAME.source=`, not `data=`."""
    return naming_settings({"data": f"data.others.{name}.source"})


def _respell_phones(utterances: list[Utterance], inventory: Inventory) -> list[Utterance]:
    """Return the utterances with each phone replaced by the inventory's symbol for it.

    The two may differ in letter case, stress mark or alphabet (ARPAbet or IPA), as `AA1` and `aa`
    do. A phone that the inventory lacks is only normalised, by `normalise_phone`.
    """
    spelling_by_phone = {}
    for phone in collect_phones(utterances):
        matches = find_phones_for_label(phone, inventory)
        spelling_by_phone[phone] = matches[0] if matches else normalise_phone(phone)
    return [
        replace(utterance, phones=tuple([spelling_by_phone[phone] for phone in utterance.phones]))
        for utterance in utterances
    ]


def _extend_inventory(
    inventory: Inventory, utterances: list[Utterance], settings: DataSettings
) -> Inventory:
    """Return the phone inventory with the utterances' new phones added.

    TIMIT's inventory and one that `data.phones` lists are fixed, so there a new phone is an error.
    """
    phones = collect_phones(utterances)
    new_phones = sorted(phone for phone in phones if not find_phones_for_label(phone, inventory))
    if not new_phones:
        return inventory
    if settings.phones or inventory is timit_inventory():
        example = find_utterance_with_phone(utterances, new_phones[0])
        raise CorpusError(
            f"{example.place}: its corpus has phones that {settings.phones or 'TIMIT'} lacks: "
            f"{format_list(new_phones)}. Relabel them, or make it the first corpus, with no "
            "data.phones."
        )
    extended_inventory = build_inventory([*inventory.phones, *new_phones], inventory.language)
    return add_schwa(extended_inventory) if settings.schwa else extended_inventory
