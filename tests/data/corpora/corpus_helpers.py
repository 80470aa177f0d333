"""Short ways to read a corpus and look at it, for the tests in this folder."""

from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus


def read_timit_format(root):
    return read_corpus(find_timit_tree(root))


def read_any_format(root, source="auto", **settings):
    data_settings = DataSettings(source, str(root), **settings)
    return read_corpus(locate_corpus(data_settings), data_settings)


def list_utterances(corpus):
    """Return the utterances of the train, dev and test splits."""
    return corpus.splits["train"] + corpus.splits["dev"] + corpus.splits["test"]


def count_utterances(corpus):
    return {name: len(utterances) for name, utterances in corpus.splits.items()}
