"""`speech check`: the check that training and evaluation run."""

from argparse import Namespace

from speech.corpora.corpus import read_corpus
from speech.corpora.settings import DataSettings
from speech.corpora.sources import locate_corpus


def check(options: Namespace) -> int:
    given = {key: getattr(options, key) for key in ("dictionary", "phones", "tier")}
    settings = DataSettings(options.data, str(options.root), **given)
    corpus = read_corpus(locate_corpus(settings), settings)
    print(corpus.summary())
    verdict = (
        "It can be used, but see the warnings." if corpus.findings.doubts else "No damage found."
    )
    print(corpus.damage_report() if corpus.problems else verdict)
    return 1 if corpus.problems else 0
