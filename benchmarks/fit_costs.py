"""Fit the alignment graph's costs on train and dev speakers: python -m benchmarks.fit_costs ROOT...

It prints the values for `speech.decoding.graph.Costs`.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from benchmarks.alignment import Scored, edited, judge, print_counts, read_cases
from benchmarks.edits import KINDS
from speech.decoding.graph import Costs
from speech.inference.acoustic_model import ModelSource
from speech.text.lexicon import Lexicon

_UNEDITED_SHARE = 5  # Most speech is right, so it has as many cases as this many other kinds.
# The cases have too little of what these price: a transcriber's habits, a whole passage, the long
# vowels of expressive reading, and steady sounds that last for seconds.
_NOT_FITTED = ("variant", "skip_passage", "drawn_out_frames", "edge_gap", "effective_frames_slope")


def loss(counts: Counter[str]) -> float:
    """For one case, in places to mend. An error that no doubt points to counts most."""
    hidden = counts["lost"] - counts["lost_in_doubt"] + counts["faults"] - counts["reported"]
    rough = 0.05 * (counts["edges"] - counts["within_20"])
    return min(hidden, 2) + counts["false_alarms"] + 0.5 * counts["spoilt"] + rough


def descend(costs: Costs, measure: Callable[[Costs], float], factors: list[float]) -> Costs:
    """One cost at a time, up or down, for as long as that helps."""
    for factor in factors:
        for name in (name for name in asdict(costs) if name not in _NOT_FITTED):
            for step in (factor, 1 / factor):
                while True:
                    tried = replace(costs, **{name: float(f"{getattr(costs, name) * step:.2g}")})
                    if measure(tried) >= measure(costs):
                        break
                    costs = tried
            print(f"{measure(costs):.1f} with {name} at {getattr(costs, name)}", flush=True)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timit", type=Path, help="its train and dev speakers are used")
    parser.add_argument("others", type=Path, nargs="*", help="only their dev speakers are")
    parser.add_argument("--checkpoint", default="english")
    parser.add_argument("--count", type=int, default=20, help="of each kind; others give a quarter")
    parser.add_argument("--factors", type=float, nargs="*", default=[1.5, 1.2])
    options = parser.parse_args()
    model, lexicon = ModelSource(options.checkpoint).load(), Lexicon()
    cases = {kind: list[Scored]() for kind in KINDS}
    for root in [options.timit, *options.others]:
        utterances = read_cases(root, ["dev", *["train"] * (root == options.timit)], model)
        for kind, own in cases.items():
            count = options.count // (1 if root == options.timit else 4)
            count *= _UNEDITED_SHARE if kind == "Unedited" else 1
            own += (Scored(model, case) for case in edited(utterances, kind, count, seed=1))

    def judged(costs: Costs, kind: str) -> list[Counter[str]]:
        return [judge(own.case, own.align(costs, lexicon)) for own in cases[kind]]

    @cache
    def measure(costs: Costs) -> float:
        return sum(loss(counts) for kind in cases for counts in judged(costs, kind))

    best = descend(Costs(), measure, options.factors)
    print_counts({kind: sum(judged(best, kind), Counter()) for kind in cases})
    print(best)


if __name__ == "__main__":
    main()
