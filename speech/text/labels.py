"""Checking TIMIT's .phn files, whose times are 16 kHz samples, against their audio."""

from collections import Counter
from dataclasses import dataclass, field

from speech.errors import suggest_name
from speech.text.label_files import Line, parse_lines
from speech.text.timit import PAUSES, PHONES

TOLERANCE = 800  # A gap, overlap or overrun of up to 50 ms is tolerated.
MAX_UNLABELLED_EDGE = 8000  # Beside a pause any length is fine: it is more of the pause.

_MAX_TIME = 2**53  # Up to here, a float holds every whole number.
_KNOWN = {phone: phone for phone in PHONES}  # Its values save a new string for every label.


@dataclass
class Labels:
    phones: list[str] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    tolerated: Counter[str] = field(default_factory=Counter)


def parse_labels(
    text: str, source: str, samples: int | None = None, pause_may_overrun: bool = True
) -> Labels:
    """Parse every line, and check the times against audio of `samples` when that is known."""
    lines, labels, follows = parse_lines(text), Labels(), False
    for line in lines:
        try:
            start, end, phone = _checked(line)
            if follows and start != labels.ends[-1]:
                _check_gap(labels, start, phone)
        except ValueError as error:
            labels.problems.append(f"{source}:{line.number}: {error}")
            follows = False  # The hole that this line leaves is no fault of the next.
            continue
        labels.phones.append(phone)
        labels.starts.append(start)
        labels.ends.append(end)
        follows = True
    if not labels.problems and not labels.phones:
        labels.problems.append(f"{source}: empty, with no labels. Copy it again from its source.")
    if labels.problems or samples is None:
        return labels
    if misfit := _misfit(labels, samples, pause_may_overrun):
        labels.problems.append(
            f"{source}:{lines[-1].number}: {misfit}. Check that the file is whole, belongs to this "
            "audio, and counts 16 kHz samples."
        )
    return labels


def _checked(line: Line) -> tuple[int, int, str]:
    _, fields, times = line
    if len(fields) != 3 or times is None:
        raise ValueError(f"expected 'start end phone', found {' '.join(fields)[:60]!r}.")
    if (phone := _KNOWN.get(fields[2].lower())) is None:
        raise ValueError(
            f"unknown phone {fields[2][:20]!r}. {suggest_name(fields[2].lower(), PHONES)}"
        )
    for text, time in zip(fields, times, strict=False):
        if not (time < _MAX_TIME and time.is_integer()):
            raise ValueError(
                f"{text[:20]!r} is not a time. Give whole 16 kHz samples, not seconds."
            )
    start, end = map(int, times)
    if end < start:
        raise ValueError(f"times run backwards, from {start} to {end}. Correct the line.")
    return start, end, phone


def _check_gap(labels: Labels, start: int, phone: str) -> None:
    gap = start - labels.ends[-1]
    if start < labels.starts[-1] or gap < -TOLERANCE:
        raise ValueError(
            f"times run backwards: it starts at {start}, and the line before ends at "
            f"{labels.ends[-1]}. Correct the times or the order."
        )
    if gap > TOLERANCE and not {phone, labels.phones[-1]}.intersection(PAUSES):
        raise ValueError(f"the {gap} samples before it have no label. Add the missing line.")
    labels.tolerated["gaps" if gap > 0 else "overlaps"] += 1


def _misfit(labels: Labels, samples: int, pause_may_overrun: bool) -> str | None:
    start, end = labels.starts[0], labels.ends[-1]
    # Speech that opens with h# and stops without it has lost its last lines.
    cut_short = labels.phones[-1] not in PAUSES and samples - end > MAX_UNLABELLED_EDGE
    # Audio is often trimmed after it was labelled, which harms nothing inside the last pause.
    trimmed = pause_may_overrun and len(labels.phones) > 1 and labels.phones[-1] in PAUSES
    overruns = (labels.starts[-1] if trimmed else end) > samples + TOLERANCE
    if overruns or cut_short or end < samples / 2 - TOLERANCE:
        return f"the labels end at {end}, which does not fit audio of {samples} samples"
    if start > MAX_UNLABELLED_EDGE and labels.phones[0] not in PAUSES:
        return f"the labels start only at {start}, which does not fit the audio"
    if end != samples:
        labels.tolerated["overruns" if end > samples else "early ends"] += 1
    if end > samples + TOLERANCE:
        labels.ends[-1] = max(samples, labels.starts[-1])
    return None
