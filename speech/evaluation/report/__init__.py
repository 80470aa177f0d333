"""report.html: one self-contained page for a run or an evaluation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib

from speech.data.corpora.utterance import Utterance
from speech.data.feature_cache import FeatureCache
from speech.evaluation.evaluator import ScoredUtterance
from speech.evaluation.report import figures
from speech.evaluation.report.timeline import timeline
from speech.evaluation.scoring import GAP
from speech.files import render_page, write_text
from speech.model.model import Model
from speech.plain_data import flatten_keys

_DIALECTS = {
    "dr1": "New England", "dr2": "Northern", "dr3": "North Midland", "dr4": "South Midland",
    "dr5": "Southern", "dr6": "New York City", "dr7": "Western", "dr8": "Moved around",
}  # fmt: skip
_SEXES = {"f": "Female", "m": "Male"}


class _PhoneErrors(NamedTuple):
    phone: str
    said: int
    substituted: float  # in percent of `said`
    deleted: float  # likewise
    inserted: int


# Users' phones are not formulas.
@matplotlib.rc_context({"text.parse_math": False})
def write_report(
    path: Path,
    results: dict[str, Any],
    outcomes: Sequence[ScoredUtterance],
    model: Model,
    cache: FeatureCache,
    metrics: Sequence[dict[str, Any]],
) -> None:
    pairs = Counter(pair for outcome in outcomes for pair in outcome.score.pairs)
    scored = dict.fromkeys(phone for pair in sorted(pairs) for phone in pair if phone != GAP)
    order = list(
        dict.fromkeys([*(p for p in model.inventory.scored_symbols if p in scored), *scored])
    )
    ranked = sorted(outcomes, key=lambda o: o.score.errors / max(len(o.score.reference), 1))
    examples = {"Best": ranked[0], "Median": ranked[len(ranked) // 2], "Worst": ranked[-1]}
    groupings: dict[str, Callable[[Utterance], str]] = {"Speaker": lambda u: u.speaker}
    if all(outcome.utterance.dialect for outcome in outcomes):  # Then the ids are TIMIT's kind.
        groupings["Sex"] = lambda u: _SEXES.get(u.speaker[0], "Unknown")
        groupings["Dialect"] = lambda u: f"{u.dialect.upper()} {_DIALECTS.get(u.dialect, '')}"
    page = render_page(
        Path(__file__).with_name("template.html"),
        results=results,
        settings=flatten_keys(results["config"]),
        curves=list(figures.learning_curves(metrics, results["step"])) if metrics else [],
        confusion=figures.confusion_matrix(pairs, order),
        by_phone=_phone_errors(pairs, order),
        confusions=[(a, b, n) for (a, b), n in pairs.most_common() if a != b and GAP not in (a, b)],
        groups={title: _group_rates(outcomes, key) for title, key in groupings.items()},
        examples=[(name, o, timeline(o.utterance, model, cache)) for name, o in examples.items()],
        posterior_rows=model.inventory.scored_symbols,
        gap=GAP,
    )
    write_text(path, page)


def _group_rates(
    outcomes: Sequence[ScoredUtterance], key: Callable[[Utterance], str]
) -> list[tuple[str, int, float]]:
    """Each group's name, reference phones and PER."""
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[key(outcome.utterance)].append(outcome.score)
    rows = []
    for name, scores in sorted(groups.items()):
        phones = sum(len(score.reference) for score in scores)
        rows.append((name, phones, 100 * sum(score.errors for score in scores) / max(phones, 1)))
    return rows


def _phone_errors(pairs: figures.Pairs, order: list[str]) -> list[_PhoneErrors]:
    """The highest rate first. A phone that no reference has comes last."""
    rows = []
    for phone in order:
        substituted = sum(pairs[phone, other] for other in order if other != phone)
        said = pairs[phone, phone] + substituted + pairs[phone, GAP]
        rates = 100 * substituted / max(said, 1), 100 * pairs[phone, GAP] / max(said, 1)
        rows.append(_PhoneErrors(phone, said, *rates, pairs[GAP, phone]))
    return sorted(rows, key=lambda r: (round(r.substituted + r.deleted, 6), r.said), reverse=True)
