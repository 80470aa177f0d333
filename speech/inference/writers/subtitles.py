"""Write an alignment as subtitles, in SubRip (SRT), WebVTT or Advanced SubStation Alpha (ASS).

A cue is one subtitle: one or two lines of text, with the times at which they are shown. If the
transcript was itself a subtitle file, its cues are kept, with the times that alignment/retiming.py
gave them. Otherwise `make_cues` divides the words into new cues.
"""

import html
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from speech.inference.records import AlignmentData, Cue, Word, select_spoken, split_by_speaker
from speech.text.subtitle_files import format_timestamp

# ---- Making new cues ----

# The limits of a cue that is easy to read. It has at most two lines.
_MAX_LINE_CHARACTERS = 42
_MAX_CUE_SECONDS = 7.0
# A cue stays for long enough to be read, unless the next cue begins before that.
_MIN_READING_SECONDS = 1.0
_READING_CHARACTERS_PER_SECOND = 17
_CUE_ENDING_PAUSE_SECONDS = 0.7  # A pause of this length ends a cue, as a sentence's end does.

# A long sentence is cut where that costs least. The cost is the distance from its middle, as a
# fraction of its words. These bonuses are subtracted for a cut after a clause or in a pause.
_CLAUSE_END_BONUS = 0.25
_PAUSE_BONUS_PER_SECOND = 0.5
_ABBREVIATION_PENALTY = 1.0  # It is added after an abbreviation, and outweighs all of the above.

_MAX_ABBREVIATION_LETTERS = 6  # of an abbreviation that `_ABBREVIATION` does not know

# These patterns are for one word with its punctuation. Closing quotes or brackets may follow it.
_SENTENCE_END = re.compile(r"[.!?…]\W*$")
_CLAUSE_END = re.compile(r"[,;:—–.!?]\W*$")
_ABBREVIATION = re.compile(
    r"""
    \W*
    (?: (?: [^\W\d]{1,2} \. )+ [^\W\d]{1,2}    # with inner full stops, as U.S. or Ph.D.
      | [A-HJ-Z]                               # an initial. "I." usually ends a sentence.
      | (?! [Hh]m | [Mm]+h?m | [Ss]h+ \. | [Pp]ss )
        [B-DF-HJ-NP-TV-Zb-df-hj-np-tv-xz] [b-df-hj-np-tv-xz]+  # no vowel or y, as Sgt. Not "Hmm."
      | Adm | Apr | Aug | Ave | Capt | Co | Col | Corp | Dec | Dept | Det | Feb | Fig | Gen | Gov
      | Hon | Inc | Insp | Jan | Lieut | Maj | Messrs | Mlle | Mme | Nov | Oct | Pres | Prof | Rep
      | Rev | Sen | Sep | Sept | Supt | Univ | [Vv]ol | approx | etc
      | MRS? | MS | DR | ST | PROF | SGT       # titles in a text that is all in upper case
    )
    \.
    """,
    re.VERBOSE,
)


def make_cues(alignment: AlignmentData) -> list[Cue]:
    """Return the cues that the transcript had, or else new cues for the spoken words."""
    if alignment.cues is not None:
        return alignment.cues
    cues = []
    for speaker, speaker_alignment in split_by_speaker(alignment).items():
        sentences = _split_into_sentences(select_spoken(speaker_alignment.words))
        word_groups = [group for sentence in sentences for group in _split_to_fit(sentence)]
        for words, next_words in itertools.zip_longest(word_groups, word_groups[1:]):
            next_start = next_words[0].start if next_words else alignment.duration
            cues.append(_make_cue(words, speaker, next_start))
    return sorted(cues, key=lambda cue: cue.start)


def _make_cue(words: list[Word], speaker: str, next_start: float) -> Cue:
    """Return the cue of these words. It may stay after they end, but not after `next_start`."""
    text = "\n".join(_break_into_lines(words))
    start = words[0].start
    reading_seconds = max(_MIN_READING_SECONDS, len(text) / _READING_CHARACTERS_PER_SECOND)
    end = max(words[-1].end, min(start + reading_seconds, next_start))
    return Cue(start, end, html.escape(text, quote=False), words, speaker)


def _split_into_sentences(words: Sequence[Word]) -> Iterator[list[Word]]:
    """Yield the words in runs, each of which ends with a sentence or at a long pause."""
    sentence: list[Word] = []
    for word, next_word in itertools.zip_longest(words, words[1:]):
        sentence.append(word)
        is_before_pause = next_word is None or (
            next_word.start - word.end >= _CUE_ENDING_PAUSE_SECONDS
        )
        if is_before_pause or _ends_sentence(word, next_word):
            yield sentence
            sentence = []


def _ends_sentence(word: Word, next_word: Word) -> bool:
    if not word.spaced or _is_abbreviation(word, next_word):
        return False
    return bool(_SENTENCE_END.search(word.punctuated))


def _is_abbreviation(word: Word, next_word: Word) -> bool:
    """Return whether a word ends in a full stop that belongs to the word itself."""
    if _ABBREVIATION.fullmatch(word.punctuated):
        return True
    # Other abbreviations show in the next word, as in "No. 5" or "Approx. half".
    has_full_stop = re.search(r"\w\.$", word.punctuated) is not None
    is_short = len(word.text) <= _MAX_ABBREVIATION_LETTERS
    continues_sentence = next_word.text[:1].islower() or next_word.text[:1].isdigit()
    return has_full_stop and is_short and word.text.istitle() and continues_sentence


def _split_to_fit(words: list[Word]) -> list[list[Word]]:
    """Cut the words in two, again and again, until each group fits in one cue."""
    cuts = [index for index in range(1, len(words)) if words[index - 1].spaced]
    if not cuts or _fits_in_cue(words):
        return [words]
    best_cut = min(cuts, key=lambda cut: _compute_cut_cost(words, cut))
    return _split_to_fit(words[:best_cut]) + _split_to_fit(words[best_cut:])


def _fits_in_cue(words: Sequence[Word]) -> bool:
    """Return whether the words are short enough for one cue, in characters and in time."""
    longest_line = max(len(line) for line in _break_into_lines(words))
    seconds = words[-1].end - words[0].start
    return longest_line <= _MAX_LINE_CHARACTERS and seconds <= _MAX_CUE_SECONDS


def _compute_cut_cost(words: Sequence[Word], cut: int) -> float:
    """Return the cost of a cut before `words[cut]`: its distance from the middle, less bonuses."""
    previous_word = words[cut - 1]
    cost = abs(cut / len(words) - 0.5)
    if _is_abbreviation(previous_word, words[cut]):
        cost += _ABBREVIATION_PENALTY
    elif _CLAUSE_END.search(previous_word.punctuated):
        cost -= _CLAUSE_END_BONUS
    pause_seconds = words[cut].start - previous_word.end
    return cost - _PAUSE_BONUS_PER_SECOND * pause_seconds


def _break_into_lines(words: Iterable[Word]) -> list[str]:
    """Return the words' text as one line if it fits, or else as two lines of similar length."""
    text = ""
    for word in words:
        text += word.punctuated or word.text
        if word.spaced:
            text += " "
    text = text.strip()
    spaces = [match.start() for match in re.finditer(" ", text)]
    if len(text) <= _MAX_LINE_CHARACTERS or not spaces:
        return [text]
    middle = (len(text) - 1) / 2

    def rank(space: int) -> tuple[bool, bool, float]:
        """Prefer lines that fit, then a break after no abbreviation, and then the middle."""
        is_too_long = max(space, len(text) - space - 1) > _MAX_LINE_CHARACTERS
        _, _, previous_word = text[:space].rpartition(" ")
        return is_too_long, bool(_ABBREVIATION.fullmatch(previous_word)), abs(space - middle)

    line_break = min(spaces, key=rank)
    return [text[:line_break], text[line_break + 1 :]]


# ---- Writing the cues ----

_TAG = re.compile(r"(<[^<>]*>)")  # such as <i> or </i>
_TAG_OR_ENTITY = re.compile(rf"{_TAG.pattern}|&\w+;")
_MASK = "\0"  # It stands in for a character of a tag or an entity.

# SubRip has no escapes, and ASS has them only for braces. Other text that a player would take for
# markup is broken up with a word joiner, which is an invisible character.
_WORD_JOINER = "\u2060"
_SRT_MARKUP_START = re.compile(
    r"""
      <(?=[\w/])       # a tag, such as <b> or </b>
    | \{(?=[\\\w])     # a style, such as {\an8}
    | --(?=>)          # the arrow between a cue's times
    """,
    re.VERBOSE,
)


def format_srt(alignment: AlignmentData) -> str:
    """Return the alignment as SubRip subtitles."""
    if alignment.retimed_file and alignment.retimed_file.suffix == ".srt":
        return alignment.retimed_file.text
    blocks = []
    for number, cue in enumerate(make_cues(alignment), start=1):
        times = _format_cue_times(cue, ".srt")
        blocks.append(f"{number}\n{times}\n{_to_srt_markup(cue.text)}\n\n")
    return "".join(blocks)


def format_vtt(alignment: AlignmentData) -> str:
    """Return the alignment as WebVTT subtitles, with the speakers and the time of each word."""
    if alignment.retimed_file and alignment.retimed_file.suffix == ".vtt":
        return alignment.retimed_file.text
    blocks = ["WEBVTT\n"]
    for cue in make_cues(alignment):
        voice_tag = ""
        if cue.speaker:
            name = " ".join(cue.speaker.split())
            voice_tag = f"<v {html.escape(name, quote=False)}>"
        times = _format_cue_times(cue, ".vtt")
        blocks.append(f"{times}\n{voice_tag}{_insert_word_times(cue)}\n")
    return "\n".join(blocks)


def format_ass(alignment: AlignmentData) -> str:
    """Return the alignment as ASS subtitles in a default style, with the speakers."""
    if alignment.retimed_file and alignment.retimed_file.suffix == ".ass":
        return alignment.retimed_file.text
    import pysubs2  # Every command imports the writers, and few need this library.

    file = pysubs2.SSAFile()
    for cue in make_cues(alignment):
        event = pysubs2.SSAEvent(
            start=round(1000 * max(cue.start, 0)),
            end=round(1000 * max(cue.end, 0)),
            text=_to_ass_markup(cue.text),
            name=" ".join(cue.speaker.replace(",", " ").split()),  # A comma would end the field.
        )
        file.append(event)
    return file.to_string("ass")


def _to_srt_markup(text: str) -> str:
    """Convert a cue's text from WebVTT's markup to SubRip's, which has the same tags."""
    pieces = []
    for piece in _TAG.split(text):
        if not _TAG.fullmatch(piece):
            piece = _SRT_MARKUP_START.sub(rf"\g<0>{_WORD_JOINER}", html.unescape(piece))
        pieces.append(piece)
    return "".join(pieces)


def _to_ass_markup(text: str) -> str:
    r"""Convert a cue's text from WebVTT's markup to ASS's, as from <i> to {\i1}."""
    text = text.replace("\\", f"\\{_WORD_JOINER}").replace("{", r"\{").replace("}", r"\}")
    text = re.sub(r"<(\w)>", r"{\\\g<1>1}", text)
    text = re.sub(r"</(\w)>", r"{\\\g<1>0}", text)
    return html.unescape(text).replace("\n", r"\N")


def _insert_word_times(cue: Cue) -> str:
    """Return the cue's text with timestamps, as in `she <00:00:01.300>had`.

    A word that starts together with the cue gets none.
    """
    # Words are searched in a copy of the same length, so that none is found inside the markup.
    masked_text = _TAG_OR_ENTITY.sub(lambda markup: _MASK * len(markup[0]), cue.text)
    pieces = []
    copied_until = 0
    search_from = 0
    for word in cue.words:
        match = _find_word(word.text, masked_text, search_from)
        if match is None:
            continue
        if word.start > cue.start:
            pieces.append(cue.text[copied_until : match.start()])
            pieces.append(f"<{format_timestamp(word.start, '.vtt')}>")
            copied_until = match.start()
        search_from = match.end()
    pieces.append(cue.text[copied_until:])
    return "".join(pieces)


def _find_word(word: str, masked_text: str, search_from: int) -> re.Match[str] | None:
    """Find a word by its letters and digits, together with any opening quotes or brackets."""
    letter_runs = re.findall(r"\w+", word)
    if not letter_runs:
        return None
    opening_punctuation = rf"(?<!\S)[^\w\s{_MASK}]+"
    letters = r"\W+".join(letter_runs)
    return re.compile(rf"(?:{opening_punctuation})?\b{letters}").search(masked_text, search_from)


def _format_cue_times(cue: Cue, suffix: str) -> str:
    """Return a timing line. A time below 0, which a cue that was not moved may have, becomes 0."""
    start, end = (format_timestamp(max(time, 0), suffix) for time in (cue.start, cue.end))
    return f"{start} --> {end}"
