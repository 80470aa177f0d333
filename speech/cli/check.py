"""`speech check`: the audit that training and evaluation run."""

from argparse import Namespace

from speech.data.corpus import read_corpus
from speech.data.discovery import find_tree


def check(options: Namespace) -> int:
    corpus = read_corpus(find_tree(options.root))
    print(corpus.summary())
    print(corpus.damage_report() if corpus.problems else "No damage found.")
    return 1 if corpus.problems else 0
