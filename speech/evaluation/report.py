"""Write report.html: one self-contained page that shows where a model makes its errors.

This module computes the page's tables, and fills in report_template.html. report_figures.py draws
the images and lays out the example utterances. All images are embedded, so the page loads nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib

from speech.data.corpora.utterance import Utterance
from speech.data.feature_cache import FeatureCache
from speech.evaluation.evaluator import ScoredUtterance
from speech.evaluation.report_figures import (
    PairCounts,
    Timeline,
    build_timeline,
    draw_confusion_matrix,
    draw_learning_curves,
)
from speech.evaluation.scoring import GAP, Score
from speech.files import render_page, write_text
from speech.model.model import Model
from speech.plain_data import flatten_keys
from speech.text.inventory import Inventory

_TEMPLATE = Path(__file__).with_name("report_template.html")
_MAX_LISTED_CONFUSIONS = 20

# TIMIT's dialect regions, and the first letter of its speaker ids.
_DIALECT_NAMES = {
    "dr1": "New England",
    "dr2": "Northern",
    "dr3": "North Midland",
    "dr4": "South Midland",
    "dr5": "Southern",
    "dr6": "New York City",
    "dr7": "Western",
    "dr8": "Moved around",
}
_SEX_NAMES = {"f": "Female", "m": "Male"}


class _Confusion(NamedTuple):
    """How often one phone was substituted for another."""

    reference_phone: str
    hypothesis_phone: str
    occurrences: int


class _PhoneErrors(NamedTuple):
    """The errors on one phone."""

    phone: str
    reference_count: int  # How often the references have it.
    # These two are percentages of `reference_count`.
    substituted_percent: float
    deleted_percent: float
    insertion_count: int

    @property
    def error_percent(self) -> float:
        return self.substituted_percent + self.deleted_percent


class _GroupErrors(NamedTuple):
    """The PER of a group of utterances, such as one speaker's."""

    name: str
    reference_phones: int
    per: float


class _Example(NamedTuple):
    """An utterance that the page shows in full."""

    title: str
    utterance_id: str
    score: Score
    timeline: Timeline


# matplotlib would otherwise read a phone label that has dollar signs as a formula.
@matplotlib.rc_context({"text.parse_math": False})
def write_report(
    path: Path,
    results: dict[str, Any],
    scored_utterances: Sequence[ScoredUtterance],
    model: Model,
    cache: FeatureCache,
    metrics: Sequence[dict[str, Any]],
) -> None:
    """Write the report on one evaluation to `path`.

    `results` is the contents of results.json. `model` and `cache` are used to decode the example
    utterances again, to find their phones' times. `metrics` has a dict for each line of the
    training run's metrics.jsonl. If it is empty, the page has no learning curves.
    """
    pair_counts = Counter(pair for scored in scored_utterances for pair in scored.score.pairs)
    phones = _list_aligned_phones(pair_counts, model.inventory)
    page = render_page(
        _TEMPLATE,
        results=results,
        settings=flatten_keys(results["config"]),
        learning_curves=draw_learning_curves(metrics, results["step"]) if metrics else [],
        confusion_matrix=draw_confusion_matrix(pair_counts, phones),
        confusions=_list_commonest_confusions(pair_counts),
        phone_errors=_count_errors_by_phone(pair_counts, phones),
        group_tables=_build_group_tables(scored_utterances),
        examples=_build_examples(scored_utterances, model, cache),
        posteriorgram_phones=model.inventory.scored_symbols,
        gap=GAP,
    )
    write_text(path, page)


def _list_aligned_phones(pair_counts: PairCounts, inventory: Inventory) -> list[str]:
    """Return the phones that occur in the alignments, in the order in which to show them.

    The model's phones come first, in the inventory's order, which keeps similar phones together.
    The phones that only the references have follow.
    """
    aligned_phones = dict.fromkeys(phone for pair in sorted(pair_counts) for phone in pair)
    aligned_phones.pop(GAP, None)
    model_phones = [phone for phone in inventory.scored_symbols if phone in aligned_phones]
    other_phones = [phone for phone in aligned_phones if phone not in model_phones]
    return model_phones + other_phones


def _list_commonest_confusions(pair_counts: PairCounts) -> list[_Confusion]:
    """Return the most frequent substitutions, starting with the commonest."""
    confusions = []
    for (reference_phone, hypothesis_phone), occurrences in pair_counts.most_common():
        if reference_phone != hypothesis_phone and GAP not in (reference_phone, hypothesis_phone):
            confusions.append(_Confusion(reference_phone, hypothesis_phone, occurrences))
    return confusions[:_MAX_LISTED_CONFUSIONS]


def _count_errors_by_phone(pair_counts: PairCounts, phones: Sequence[str]) -> list[_PhoneErrors]:
    """Return each phone's errors, with the highest error rate first.

    Of phones with the same rate, the more frequent one is first. A phone that was only ever
    inserted is therefore last.
    """
    rows = []
    for phone in phones:
        substitutions = sum(pair_counts[phone, other] for other in phones if other != phone)
        deletions = pair_counts[phone, GAP]
        reference_count = pair_counts[phone, phone] + substitutions + deletions
        row = _PhoneErrors(
            phone=phone,
            reference_count=reference_count,
            substituted_percent=100 * substitutions / max(reference_count, 1),
            deleted_percent=100 * deletions / max(reference_count, 1),
            insertion_count=pair_counts[GAP, phone],
        )
        rows.append(row)
    # Rounding makes equal rates compare as equal, in spite of floating point.
    rows.sort(key=lambda row: (round(row.error_percent, 6), row.reference_count), reverse=True)
    return rows


def _build_group_tables(
    scored_utterances: Sequence[ScoredUtterance],
) -> dict[str, list[_GroupErrors]]:
    """Return tables of the PER by speaker, and for TIMIT by sex and dialect, keyed by title.

    The speaker with the highest PER is first. The other tables are short, and sorted by name.
    """
    speakers = _compute_group_errors(scored_utterances, _get_speaker)
    tables = {"Speaker": sorted(speakers, key=lambda speaker: speaker.per, reverse=True)}
    # Only a corpus in TIMIT's layout has dialects, and its speaker ids give the sex.
    if all(scored.utterance.dialect for scored in scored_utterances):
        tables["Sex"] = _compute_group_errors(scored_utterances, _get_sex)
        tables["Dialect"] = _compute_group_errors(scored_utterances, _get_dialect)
    return tables


def _get_speaker(utterance: Utterance) -> str:
    return utterance.speaker


def _get_sex(utterance: Utterance) -> str:
    return _SEX_NAMES.get(utterance.speaker[0], "Unknown")


def _get_dialect(utterance: Utterance) -> str:
    return f"{utterance.dialect.upper()} {_DIALECT_NAMES.get(utterance.dialect, '')}"


def _compute_group_errors(
    scored_utterances: Sequence[ScoredUtterance], get_group_name: Callable[[Utterance], str]
) -> list[_GroupErrors]:
    """Group the utterances by `get_group_name`, and return each group's PER, sorted by name."""
    scores_by_group = defaultdict(list)
    for scored in scored_utterances:
        scores_by_group[get_group_name(scored.utterance)].append(scored.score)

    rows = []
    for name, scores in sorted(scores_by_group.items()):
        reference_phones = sum(len(score.reference) for score in scores)
        errors = sum(score.errors for score in scores)
        rows.append(_GroupErrors(name, reference_phones, 100 * errors / max(reference_phones, 1)))
    return rows


def _build_examples(
    scored_utterances: Sequence[ScoredUtterance], model: Model, cache: FeatureCache
) -> list[_Example]:
    """Return the utterances with the lowest, the median and the highest PER."""

    def compute_error_rate(scored: ScoredUtterance) -> float:
        return scored.score.errors / max(len(scored.score.reference), 1)

    ranked = sorted(scored_utterances, key=compute_error_rate)
    scored_by_title = {"Best": ranked[0], "Median": ranked[len(ranked) // 2], "Worst": ranked[-1]}
    examples = []
    for title, scored in scored_by_title.items():
        timeline = build_timeline(scored.utterance, model, cache)
        examples.append(_Example(title, scored.utterance.id, scored.score, timeline))
    return examples
