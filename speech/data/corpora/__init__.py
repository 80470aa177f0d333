"""Turn a folder of recordings and labels into checked utterances in train, dev and test splits.

    location = locate_corpus(settings)
    corpus = open_corpus(location, settings)
    corpus.split("train")  # a list of Utterance

A corpus goes through these steps, in this order. `read_corpus` in corpus.py runs steps 2 to 6.

1. Locate (sources.py). Find the folder that the `data.*` settings name, and detect its format.
   A free corpus may be downloaded (download.py), or synthetic speech generated (synthetic.py).
2. Read (formats/). The reader of that format yields an `Utterance` (utterance.py) for each
   labelled segment of audio. reading.py holds what all readers share.
3. Check (checking.py). Decode each utterance once, to find damage and to hash its samples.
   Damage is anything that makes an utterance unusable, such as a missing or unreadable file.
   `FileIndex` (reading.py) caches the result, so that the next run need not decode the file again.
4. Add phones (reference_phones.py). Words become phones in the same text front end that alignment
   uses, speech/text/front_end.py.
5. Split (splits.py). Make speaker-disjoint train, dev and test splits, or one fold of a k-fold
   cross-validation. That file also lists the speakers of the standard splits.
6. Remove data leakage, which is audio that occurs in two splits (checking.py). Then build the phone
   inventory from the training split (reference_phones.py).
7. Combine (combining.py). Add the corpora in `data.others` to the training split.

In TIMIT's format, the reader does step 3 itself, and step 4 is not needed: the labels are already
TIMIT's 61 phones. settings.py describes every `data.*` setting, and changes.py finds out whether a
corpus has changed since a run used it. This package imports no torch.
"""
