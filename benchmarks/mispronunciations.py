"""Measure how well `speech score` finds phones and words that were said wrong.

    python -m benchmarks.mispronunciations TIMIT_ROOT LIBRISPEECH_ROOT

The speech is that of native speakers who read correctly. The mistakes are made in the prompt, by
replacing a word with another word of CMUdict (see misreadings.py). A phone is marked if it has an
`error`. The tables have rows for whole sentences, and for single words that are cut from them.

The first table is for a word that differs from the spoken one in one phone. It gives percentages.

Changed phones marked  A vowel is replaced by another vowel, or a consonant by another consonant.
Spoken phone named     Of those that are marked, the substitutions whose `heard` is the true phone.
Right phones marked    With the true prompt. Speakers do differ from the dictionary at times.
Right words marked     The words of the true prompt that are not `correct`.
Deletions marked       The prompt's word has one phone more, and that phone is marked.
Insertions marked      The prompt's word has one phone less, and the word is not `correct`.

The second table is for mistakes of a whole word in a sentence. That word has at least four phones.

Wrong word marked      One word of the prompt is replaced by another. It is not `correct`.
Wrong word in place    Its start and end are within 100 ms of those of the word that was spoken.
Unspoken word skipped  A word is added to the prompt, and the result lists it as skipped.
Neighbour skipped      The result also skips a spoken word next to that one, which is a fault.

The model must have CMUdict's phones. LibriSpeech's word times are model-labelled by `english2`.
The results are in docs/results.md.
"""

from argparse import ArgumentParser, RawTextHelpFormatter
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.alignment import ScoredCase, generate_edited_cases, read_cases
from benchmarks.cases import Case
from benchmarks.measuring import print_table
from benchmarks.misreadings import Misreading, cut_single_words, draw_misreading
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.results import Assessment, ScoredPhone, ScoredWord
from speech.inference.score import score_pronunciation
from speech.text.inventory import OutputSymbols
from speech.text.lexicon import Lexicon

_MAX_WORD_ERROR_SECONDS = 0.1

# For each column, the count that it shows, and the count of which that is a percentage.
_PHONE_COLUMNS = {
    "Changed phones marked": ("marked_substitutions", "substitutions"),
    "Spoken phone named": ("named_substitutions", "marked_substitutions"),
    "Right phones marked": ("marked_right_phones", "right_phones"),
    "Right words marked": ("marked_right_words", "right_words"),
    "Deletions marked": ("marked_deletions", "deletions"),
    "Insertions marked": ("marked_insertions", "insertions"),
}
_WORD_COLUMNS = {
    "Wrong word marked": ("marked_wrong_words", "wrong_words"),
    "Wrong word in place": ("placed_wrong_words", "wrong_words"),
    "Unspoken word skipped": ("skipped_unspoken_words", "unspoken_words"),
    "Neighbour skipped": ("skipped_neighbours", "unspoken_words"),
}


def assess(scored: ScoredCase, words: Sequence[str], lexicon: Lexicon) -> Assessment:
    """Score a case's speech against a prompt, as `speech score` does."""
    inventory = scored.model.inventory
    symbols = OutputSymbols(inventory, inventory.scored_as)
    return score_pronunciation(scored, " ".join(words), lexicon, symbols)


def list_expected_phones(assessment: Assessment) -> list[ScoredPhone]:
    """Return the phones that the prompt asks for."""
    return [
        phone for phone in assessment.phones if isinstance(phone, ScoredPhone) and phone.expected
    ]


def _is_correct(assessment: Assessment, word_index: int) -> bool:
    word = assessment.words[word_index]
    return isinstance(word, ScoredWord) and word.correct


def _find_changed_phone(assessment: Assessment, misreading: Misreading) -> ScoredPhone:
    phones = list_expected_phones(assessment)
    word_phones = [phone for phone in phones if phone.word_index == misreading.word_index]
    return word_phones[misreading.position]


def count_phone_verdicts(
    scored: ScoredCase, change_count: int, lexicon: Lexicon, rng: np.random.Generator
) -> Counter[str]:
    """Return one case's counts for the first table, with `change_count` substitutions."""
    words = scored.case.labels
    assessment = assess(scored, words, lexicon)
    right_phones = list_expected_phones(assessment)
    counts = Counter(
        right_phones=len(right_phones),
        marked_right_phones=sum(phone.error is not None for phone in right_phones),
        right_words=len(words),
        marked_right_words=sum(not _is_correct(assessment, index) for index in range(len(words))),
    )
    for _ in range(change_count):
        if misreading := draw_misreading(words, "substitution", rng):
            phone = _find_changed_phone(assess(scored, misreading.words, lexicon), misreading)
            is_named = phone.error == "substitution" and phone.heard == misreading.spoken_phone
            counts["substitutions"] += 1
            counts["marked_substitutions"] += phone.error is not None
            counts["named_substitutions"] += is_named
    if misreading := draw_misreading(words, "deletion", rng):
        phone = _find_changed_phone(assess(scored, misreading.words, lexicon), misreading)
        counts["deletions"] += 1
        counts["marked_deletions"] += phone.error is not None
    if misreading := draw_misreading(words, "insertion", rng):
        assessment = assess(scored, misreading.words, lexicon)
        counts["insertions"] += 1
        counts["marked_insertions"] += not _is_correct(assessment, misreading.word_index)
    return counts


def count_word_verdicts(
    model: AcousticModel, cases: Sequence[Case], count: int, lexicon: Lexicon, seed: int
) -> Counter[str]:
    """Return the counts for the second table, from `count` prompts with each kind of mistake."""
    counts = Counter(wrong_words=count, unspoken_words=count)
    for case in generate_edited_cases(cases, "A word replaced in the text", count, seed):
        assessment = assess(ScoredCase(model, case), case.labels, lexicon)
        index = _find_unspoken_word(case)
        word = assessment.words[index]
        (spoken,) = case.mistakes
        time_error = max(abs(word.start - spoken.start), abs(word.end - spoken.end))
        counts["marked_wrong_words"] += not _is_correct(assessment, index)
        counts["placed_wrong_words"] += bool(time_error <= _MAX_WORD_ERROR_SECONDS)
    for case in generate_edited_cases(cases, "A word added to the text", count, seed):
        assessment = assess(ScoredCase(model, case), case.labels, lexicon)
        index = _find_unspoken_word(case)
        is_skipped = [word.start == word.end for word in assessment.words]
        counts["skipped_unspoken_words"] += is_skipped[index]
        counts["skipped_neighbours"] += is_skipped[index - 1] or is_skipped[index + 1]
    return counts


def _find_unspoken_word(case: Case) -> int:
    """Return the index of the word that an edit has put into the prompt."""
    return next(index for index, word in enumerate(case.words) if word.start == word.end)


def print_percentages(
    columns: Mapping[str, tuple[str, str]], counts_by_row: Mapping[str, Counter[str]]
) -> None:
    """Print one of the two tables."""
    rows = [
        [
            name,
            *(
                f"{100 * counts[part] / max(counts[whole], 1):.1f}"
                for part, whole in columns.values()
            ),
        ]
        for name, counts in counts_by_row.items()
    ]
    print_table(["Speech", *columns], rows)


def main() -> None:
    """Print the two tables."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("roots", type=Path, nargs="+", help="the folders of the corpora")
    parser.add_argument("--checkpoint", default="english2", help="the model to measure")
    parser.add_argument("--split", nargs="+", default=["test"])
    parser.add_argument(
        "--count", type=int, default=600, help="roughly the changed phones in a row"
    )
    parser.add_argument("--word-count", type=int, default=100, help="the prompts of each kind")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    model = ModelSource(options.checkpoint).load()
    timing_model = ModelSource("english2").load()  # So every model gets the same cases.
    lexicon = Lexicon()
    phone_counts = {}
    word_counts = {}
    for root in options.roots:
        rng = np.random.default_rng(options.seed)
        sentences = read_cases(root, options.split, timing_model)
        single_words = cut_single_words(sentences, options.count, rng)
        for kind, cases in (("sentences", sentences), ("single words", single_words)):
            counts = Counter[str]()
            changes_per_case = max(round(options.count / len(cases)), 1)
            for case in cases:
                counts += count_phone_verdicts(
                    ScoredCase(model, case), changes_per_case, lexicon, rng
                )
            phone_counts[f"{root.name}, {kind}"] = counts
        word_counts[root.name] = count_word_verdicts(
            model, sentences, options.word_count, lexicon, options.seed
        )
    print_percentages(_PHONE_COLUMNS, phone_counts)
    print_percentages(_WORD_COLUMNS, word_counts)


if __name__ == "__main__":
    main()
