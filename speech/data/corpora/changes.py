"""Find out whether a split is still the one that a run recorded.

A checkpoint's description of its corpus has two hashes of each split:

- `fingerprints` covers the audio and the reference phones. Where those come from transcripts, it
  also changes if the rules of the text front end change.
- `source_fingerprints` covers the audio, the transcripts and the dictionary. It does not depend on
  the front end.

Checkpoints of the first releases have only `fingerprints`. Those releases also had another front
end for training, which read "VIII" as "roman eight". So if such a fingerprint differs, that proves
a changed corpus only if every transcript is so simple that all releases give it the same phones.
"""

import enum
import re
from typing import Any

from speech.data.corpora.corpus import Corpus
from speech.text.dictionary import normalise_typography
from speech.text.front_end import Token, Tokenizer
from speech.text.lexicon import Lexicon

# Letters, white space and the punctuation of a sentence: no digits, signs, brackets or colons.
_SIMPLE_TEXT = re.compile(r"""(?:[^\W\d_]|[\s'"\u201c\u201d,.;!?-])*""")


class SplitChange(enum.Enum):
    """What has changed in a split since a run recorded it."""

    NOTHING = enum.auto()
    # The files are the same, but the front end gives some transcripts other phones.
    RULES = enum.auto()
    # The phones differ, and the checkpoint cannot show whether the rules or the files are why.
    RULES_OR_FILES = enum.auto()
    # The audio, the labels or the dictionary.
    FILES = enum.auto()


def find_split_change(corpus: Corpus, split: str, saved_corpus: dict[str, Any]) -> SplitChange:
    """Compare a split with `saved_corpus`, which is a checkpoint's description of its corpus."""
    if corpus.fingerprint(split) == saved_corpus["fingerprints"].get(split):
        return SplitChange.NOTHING
    if "source_fingerprints" in saved_corpus:
        saved_fingerprint = saved_corpus["source_fingerprints"].get(split)
        has_same_files = corpus.source_fingerprint(split) == saved_fingerprint
        return SplitChange.RULES if has_same_files else SplitChange.FILES

    if split not in saved_corpus["fingerprints"] or _has_same_phones_in_all_releases(corpus, split):
        return SplitChange.FILES
    if split == "train":
        speakers = {utterance.speaker for utterance in corpus.split(split)}
        if speakers != set(saved_corpus["train_speakers"]):
            return SplitChange.FILES
    return SplitChange.RULES_OR_FILES


def explain_rule_change(corpus: Corpus, split: str, change: SplitChange) -> str:
    """Return the warning for a split whose change is `RULES` or `RULES_OR_FILES`."""
    warning = (
        f"{corpus.root}: the reference phones of its {split} split differ from those at training "
        "time. This release reads some transcripts differently, such as those with numerals."
    )
    if change is SplitChange.RULES_OR_FILES:
        warning += " The checkpoint is too old to prove that the corpus itself is unchanged."
    return warning


def _has_same_phones_in_all_releases(corpus: Corpus, split: str) -> bool:
    """Return whether the split's reference phones are certain not to depend on the release."""
    if corpus.lexicon is None:
        return True
    tokenizer = Tokenizer(corpus.lexicon)
    distinct_tokens = {}  # By word and phones, so that a repeated word is checked only once.
    for utterance in corpus.split(split):
        if utterance.from_dictionary:
            transcript = normalise_typography(utterance.words or "")
            if not _SIMPLE_TEXT.fullmatch(transcript):
                return False
            for token in tokenizer.list_spoken_tokens(transcript):
                distinct_tokens[token.word, token.first_phones] = token
    return all(_is_simple_word(token, corpus.lexicon) for token in distinct_tokens.values())


def _is_simple_word(token: Token, lexicon: Lexicon) -> bool:
    """Return whether a token's phones are those of its bare word in the dictionary, or by G2P."""
    word = token.word
    pronunciations = lexicon.look_up(word)
    if pronunciations:
        return token.first_phones == pronunciations[0]
    # The first releases could give the OOV word "nothin" the phones of the entry "nothin'".
    has_entry_with_mark = any(
        lexicon.look_up(form) for form in (f"{word}'", f"'{word}", f"{word}.")
    )
    return not has_entry_with_mark and token.oov_phones == lexicon.pronounce_oov_word(word)
