"""`speech check`: the check that training and evaluation run."""

from argparse import Namespace

from speech.corpora.corpus import read_corpus
from speech.corpora.formats.timit_tree import find_tree


def check(options: Namespace) -> int:
    corpus = read_corpus(find_tree(options.root))
    print(corpus.summary())
    verdict = (
        "It can be used, but see the warnings." if corpus.findings.doubts else "No damage found."
    )
    print(corpus.damage_report() if corpus.problems else verdict)
    return 1 if corpus.problems else 0
