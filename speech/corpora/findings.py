"""What is wrong with a corpus. Readers add to it and go on, so that all is reported at once."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)  # These utterances cannot be used.
    doubts: list[str] = field(default_factory=list)  # These are used, and the results marked.
    tolerated: Counter[str] = field(default_factory=Counter)  # harmless slips, by kind
