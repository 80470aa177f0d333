"""Several corpora as one. The first gives the phone set, and the dev and test splits."""

from dataclasses import replace

from speech.data.corpora.checking import without_leaks
from speech.data.corpora.corpus import Corpus
from speech.data.corpora.reading import CorpusFindings
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus, open_corpus
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError, format_list, setting
from speech.text.inventory import Inventory
from speech.text.phone_sets import canonical, own_inventory, phones_of, with_schwa
from speech.text.timit import timit_inventory


def add_other_corpora(corpus: Corpus, settings: DataSettings) -> Corpus:
    """With the speech of `settings.others` added to its training set."""
    for name, other in settings.others.items():
        own, whole = settings.of_other(name), other.split == "all"
        added = open_corpus(locate_corpus(own), own, whole)
        utterances = _respelt(added.split(other.split), corpus.inventory)
        weighted = [replace(u, id=f"{name}/{u.id}", weight=other.weight) for u in utterances]
        splits, findings = (
            {**corpus.splits, "train": corpus.split("train") + weighted},
            CorpusFindings(),
        )
        without_leaks(splits, findings)
        if findings.problems:
            raise CorpusError(
                f"{added.root}: shares audio with the dev or test split of {corpus.root}, so leave "
                f"it out of data.others.\n  {findings.problems[0]}"
            )
        if corpus.lexicon and added.lexicon:
            corpus.lexicon.guesses |= added.lexicon.guesses
        corpus = replace(
            corpus,
            splits=splits,
            inventory=_grown(corpus.inventory, utterances, settings),
            lexicon=corpus.lexicon or added.lexicon,
            split_notes=[*corpus.split_notes, f"the training set also has the corpus '{name}'"],
        )
    return corpus


def _respelt(utterances: list[Utterance], inventory: Inventory) -> list[Utterance]:
    labels = {label for utterance in utterances for label in utterance.phones}
    own = {label: (phones_of(label, inventory) or [canonical(label)])[0] for label in labels}
    return [replace(u, phones=tuple(map(own.__getitem__, u.phones))) for u in utterances]


def _grown(inventory: Inventory, utterances: list[Utterance], settings: DataSettings) -> Inventory:
    labels = {label for utterance in utterances for label in utterance.phones}
    new = sorted(label for label in labels if not phones_of(label, inventory))
    if new and (settings.phones or inventory is timit_inventory()):
        example = next(utterance for utterance in utterances if new[0] in utterance.phones)
        raise CorpusError(
            f"{example.place}: its corpus has phones that {settings.phones or 'TIMIT'} lacks: "
            f"{format_list(new)}. Relabel them, or make it the first corpus, with no "
            f"{setting('phones')}."
        )
    if not new:
        return inventory
    grown = own_inventory([*inventory.phones, *new])
    return with_schwa(grown) if settings.schwa else grown
