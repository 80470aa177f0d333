"""One reader for each corpus format.

A reader is a function that takes a ReaderContext and yields an Utterance for each labelled segment
of audio under `context.root`. It sets the id, the speaker, the audio file, and the words or the
phones. It reports a damaged file by raising CorpusError within `context.collecting_problems()`.

To add a format, write its reader and list it in READERS. librispeech.py is the shortest example.
"""

from collections.abc import Callable, Iterator

from speech.data.corpora.formats.folder import read_folder
from speech.data.corpora.formats.kaldi import read_kaldi
from speech.data.corpora.formats.librispeech import read_librispeech
from speech.data.corpora.formats.speechocean import read_speechocean
from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import Utterance

# The keys are values of `data.source`. TIMIT's reader, in timit.py, is not listed, because it has a
# second argument: the list of the corpus's files, from timit_tree.py.
READERS: dict[str, Callable[[ReaderContext], Iterator[Utterance]]] = {
    "folder": read_folder,
    "kaldi": read_kaldi,
    "librispeech": read_librispeech,
    "speechocean": read_speechocean,
}
