"""Fit a model's costs of alignment, so that a user has the fewest places to correct.

    python -m benchmarks.fit_costs TIMIT_ROOT [OTHER_ROOT ...] --checkpoint MODEL --out FITTED.pt

The costs are the fields of `speech.decoding.costs.Costs`, such as the penalty for skipping a word.
The script makes and judges edited cases as `python -m benchmarks.alignment` does, whose `--help`
defines doubts, lost words and false alarms. It lowers the cases' summed `compute_loss` by
coordinate descent from the model's current costs.

It prints the loss after each cost, and then the alignment benchmark's table for these cases. Last
it prints the fitted values. With `--out`, it also writes a copy of the checkpoint that holds them.

It needs TIMIT or its open sample, and uses no test speaker. docs/how-alignment-works.md has the
command.
"""

from argparse import ArgumentParser, RawTextHelpFormatter
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cache
from pathlib import Path

from benchmarks.alignment import (
    ScoredCase,
    generate_edited_cases,
    judge_alignment,
    print_counts,
    read_cases,
)
from benchmarks.edits import EDITS, UNEDITED
from speech.decoding.costs import Costs
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.model.checkpoint import load_checkpoint, save_checkpoint
from speech.text.lexicon import Lexicon

# These costs keep their values, because the cases have too little of what they are for: a
# transcriber's habits, a skipped passage, the long vowels of expressive reading, and steady sounds
# that last for seconds. Only scoring uses `other_word`. The comments in `Costs` explain each.
UNFITTED_COSTS = (
    "variant",
    "skip_passage",
    "drawn_out_frames",
    "edge_gap",
    "effective_frames_slope",
    "other_word",
)

_SEED = 1
_UNEDITED_COUNT_FACTOR = 5  # Most transcripts are right, so there are more unedited cases.
_OTHER_CORPUS_DIVISOR = 4  # Each further corpus gives a quarter as many cases as TIMIT.

# The terms of the loss. Its unit is one error that no doubt points to, or one false alarm.
_MAX_UNREPORTED_ERRORS = 2  # One case counts for at most this many errors without a doubt.
_LOST_WORD_LOSS = 0.5  # For a case with any lost word, even if a doubt points to it.
_IMPRECISE_BOUNDARY_LOSS = 0.05  # For each word boundary that is over 20 ms off.


def compute_loss(counts: Counter[str]) -> float:
    """Return a weighted sum of one case's errors, from the counts of `judge_alignment`."""
    unreported_lost_words = counts["lost_words"] - counts["lost_words_in_doubt"]
    unreported_mistakes = counts["mistakes"] - counts["reported"]
    imprecise_boundaries = counts["boundaries"] - counts["within_20_ms"]
    return (
        min(unreported_lost_words + unreported_mistakes, _MAX_UNREPORTED_ERRORS)
        + counts["false_alarms"]
        + _LOST_WORD_LOSS * counts["cases_with_lost_word"]
        + _IMPRECISE_BOUNDARY_LOSS * imprecise_boundaries
    )


def fit_by_coordinate_descent(
    costs: Costs, measure_loss: Callable[[Costs], float], factors: Sequence[float]
) -> Costs:
    """Multiply or divide one cost at a time by each factor, for as long as the loss falls."""
    fitted_names = [field.name for field in fields(Costs) if field.name not in UNFITTED_COSTS]
    for factor in factors:
        for name in fitted_names:
            for step in (factor, 1 / factor):
                candidate = _scale_cost(costs, name, step)
                while measure_loss(candidate) < measure_loss(costs):
                    costs = candidate
                    candidate = _scale_cost(costs, name, step)
            print(f"{measure_loss(costs):.1f} with {name} at {getattr(costs, name)}", flush=True)
    return costs


def _scale_cost(costs: Costs, name: str, factor: float) -> Costs:
    """Return the costs with one of them multiplied, and rounded to two significant digits."""
    value = getattr(costs, name) * factor
    return replace(costs, **{name: float(f"{value:.2g}")})


def make_scored_cases(
    model: AcousticModel, timit_root: Path, other_roots: Sequence[Path], count: int
) -> dict[str, list[ScoredCase]]:
    """Return the cases of each edit, with the model's outputs. TIMIT gives `count` of each."""
    sources = [(timit_root, ["dev", "train"], count)]
    sources += [(root, ["dev"], count // _OTHER_CORPUS_DIVISOR) for root in other_roots]
    cases_by_edit: dict[str, list[ScoredCase]] = {name: [] for name in EDITS}
    for root, splits, count_per_edit in sources:
        unedited_cases = read_cases(root, splits, model)
        for edit_name, scored_cases in cases_by_edit.items():
            count_factor = _UNEDITED_COUNT_FACTOR if edit_name == UNEDITED else 1
            for case in generate_edited_cases(
                unedited_cases, edit_name, count_factor * count_per_edit, _SEED
            ):
                scored_cases.append(ScoredCase(model, case))
    return cases_by_edit


def main() -> None:
    """Fit the costs, and print them with their table."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("timit", type=Path, help="its train and dev speakers are used")
    parser.add_argument(
        "others", type=Path, nargs="*", help="more corpora, of which only the dev speakers are used"
    )
    parser.add_argument("--checkpoint", default="english", help="the model that aligns the cases")
    parser.add_argument("--out", type=Path, help="the new checkpoint file, with the fitted costs")
    parser.add_argument(
        "--count",
        type=int,
        default=20,
        help="TIMIT's cases of each edit; another corpus gives a quarter as many",
    )
    parser.add_argument(
        "--factors",
        type=float,
        nargs="*",
        default=[1.5, 1.2],
        help="for each pass over the costs, the factor by which a step changes a cost",
    )
    options = parser.parse_args()

    model = ModelSource(options.checkpoint).load()
    lexicon = Lexicon()
    cases_by_edit = make_scored_cases(model, options.timit, options.others, options.count)

    def judge_edit(edit_name: str, costs: Costs) -> list[Counter[str]]:
        scored_cases = cases_by_edit[edit_name]
        return [
            judge_alignment(scored.case, scored.align(costs, lexicon)) for scored in scored_cases
        ]

    @cache
    def measure_loss(costs: Costs) -> float:
        return sum(compute_loss(counts) for name in EDITS for counts in judge_edit(name, costs))

    fitted_costs = fit_by_coordinate_descent(model.costs, measure_loss, options.factors)
    print_counts({name: sum(judge_edit(name, fitted_costs), Counter()) for name in EDITS})
    print(fitted_costs)
    if options.out:
        checkpoint = load_checkpoint(options.checkpoint)
        save_checkpoint({**checkpoint, "costs": fitted_costs.list_changes()}, options.out)


if __name__ == "__main__":
    main()
