"""One reader for each corpus format. A reader is a function from a Reading to Utterances."""

from collections.abc import Callable, Iterator

from speech.data.corpora.formats.folder import read_folder
from speech.data.corpora.formats.kaldi import read_kaldi
from speech.data.corpora.formats.librispeech import read_librispeech
from speech.data.corpora.formats.speechocean import read_speechocean
from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import Utterance

# By the name that `source` gives. TIMIT's reader is apart, as it is found by searching.
READERS: dict[str, Callable[[ReaderContext], Iterator[Utterance]]] = {
    "folder": read_folder,
    "kaldi": read_kaldi,
    "librispeech": read_librispeech,
    "speechocean": read_speechocean,
}
