"""Reading .phn files: `start end phone` on each line, with times in 16 kHz samples."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from speech.errors import suggest
from speech.files import read_text
from speech.phones import PAUSES, PHONES

TOLERANCE = 800  # A gap, overlap or overrun of up to 50 ms is untidy, not damaged.
MAX_UNLABELLED_EDGE = 8000  # Beside a pause any length is fine: it is more of the pause.

_MAX_TIME = 2**53  # Up to here, a float holds every whole number.
_KNOWN = {phone: phone for phone in PHONES}  # Its values save a new string for every label.


@dataclass
class Labels:
    phones: list[str] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    untidy: Counter[str] = field(default_factory=Counter)


def read_labels(path: Path, samples: int | None) -> Labels:
    return parse_labels(read_text(path), str(path), samples)


def parse_labels(text: str, source: str, samples: int | None = None) -> Labels:
    """Parse every line, and check the times against audio of `samples` when that is known."""
    rows = [line.split() for line in text.splitlines()]
    labels = _parse_tidy(rows) or _parse_each(rows, source)
    if not labels.problems and not labels.phones:
        labels.problems.append(f"{source}: empty, with no labels. Copy it again from its source.")
    elif not labels.problems and samples is not None and (misfit := _misfit(labels, samples)):
        last_line = max(number for number, fields in enumerate(rows, 1) if fields)
        labels.problems.append(
            f"{source}:{last_line}: {misfit}. Check that the file is whole, belongs to this "
            "audio, and counts 16 kHz samples."
        )
    return labels


def _parse_tidy(rows: list[list[str]]) -> Labels | None:
    """The usual file, whose phones abut, column by column. Every start-up reads thousands."""
    try:
        first, second, names = zip(*rows, strict=True)
        edges, phones = list(map(int, (first[0], *second))), [_KNOWN[name] for name in names]
    except (ValueError, KeyError):
        return None
    in_order = edges == sorted(edges) and edges[0] >= 0 and edges[-1] < _MAX_TIME
    return Labels(phones, edges[:-1], edges[1:]) if in_order and first[1:] == second[:-1] else None


def _parse_each(rows: list[list[str]], source: str) -> Labels:
    labels, follows = Labels(), False
    for number, fields in enumerate(rows, 1):
        if not fields:
            continue
        try:
            start, end, phone = _parse_line(fields)
            if follows and start != labels.ends[-1]:
                _check_gap(labels, start, phone)
        except ValueError as error:
            labels.problems.append(f"{source}:{number}: {error}")
            follows = False  # The hole that this line leaves is no fault of the next.
            continue
        labels.phones.append(phone)
        labels.starts.append(start)
        labels.ends.append(end)
        follows = True
    return labels


def _parse_line(fields: list[str]) -> tuple[int, int, str]:
    if len(fields) != 3:
        raise ValueError(f"expected 'start end phone', found {' '.join(fields)[:60]!r}.")
    phone = _KNOWN.get(fields[2].lower())
    if phone is None:
        raise ValueError(f"unknown phone {fields[2][:20]!r}. {suggest(fields[2].lower(), PHONES)}")
    start, end = _parse_time(fields[0]), _parse_time(fields[1])
    if end < start:
        raise ValueError(f"times run backwards, from {start} to {end}. Correct the line.")
    return start, end, phone


def _parse_time(text: str) -> int:
    try:
        time = float(text)
    except ValueError:
        time = -1.0
    if not (0 <= time < _MAX_TIME and time.is_integer()):
        raise ValueError(f"{text[:20]!r} is not a time. Give whole 16 kHz samples, not seconds.")
    return int(time)


def _check_gap(labels: Labels, start: int, phone: str) -> None:
    gap = start - labels.ends[-1]
    if start < labels.starts[-1] or gap < -TOLERANCE:
        raise ValueError(
            f"times run backwards: it starts at {start}, and the line before ends at "
            f"{labels.ends[-1]}. Correct the times or the order."
        )
    if gap > TOLERANCE and not PAUSES & {phone, labels.phones[-1]}:
        raise ValueError(f"the {gap} samples before it have no label. Add the missing line.")
    labels.untidy["gaps" if gap > 0 else "overlaps"] += 1


def _misfit(labels: Labels, samples: int) -> str | None:
    start, end = labels.starts[0], labels.ends[-1]
    # Speech that opens with h# and stops without it has lost its last lines.
    cut_short = labels.phones[-1] not in PAUSES and samples - end > MAX_UNLABELLED_EDGE
    if end > samples + TOLERANCE or cut_short or end < samples / 2 - TOLERANCE:
        return f"the labels end at {end}, which does not fit audio of {samples} samples"
    if start > MAX_UNLABELLED_EDGE and labels.phones[0] not in PAUSES:
        return f"the labels start only at {start}, which does not fit the audio"
    if end != samples:
        labels.untidy["overruns" if end > samples else "early ends"] += 1
    return None
