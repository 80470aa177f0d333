"""Every way that a transcript may be spoken, as one graph.

Between two tokens there may be a pause or a gap, which holds any sound that the transcript lacks.
A token is one of its readings, or is skipped. An aside may be passed by for nothing.
Phones may last any time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from speech.decoding.forced import EPSILON, START, Arc, Unit
from speech.text.arpabet import remove_stress
from speech.text.dictionary import Pronunciation
from speech.text.front_end import Token
from speech.text.inventory import Inventory
from speech.text.phone_sets import NOISE, match_labels_to_phones
from speech.text.syllables import is_nucleus

NO_TOKEN = -1


@dataclass(frozen=True)
class Costs:
    """In nats, at 100 frames a second. `python -m benchmarks.fit_costs` fits them."""

    variant: float = 1.0  # A transcriber's habit, such as a flap.
    other_reading: float = 1.4  # Any reading or pronunciation but the first.
    non_speech: float = 12.0  # What looks like a note, a label or a time was spoken.
    pause: float = 4.0
    pause_frame: float = 0.1  # A long pause is better taken as a gap.
    gap: float = 30.0
    edge_gap: float = 15.0  # One before or after all tokens. A short word would else move there.
    gap_phone: float = 11.0  # What a gap holds is recognised freely, at this much for each phone
    gap_frame: float = 0.98  # and this much for each frame that is not silent.
    skip: float = 25.0  # Tokens in a row that were not spoken,
    skip_token: float = 5.0  # and each of them, unless they begin or end the transcript.
    skip_passage: float = 100.0  # Any number of them.
    worst_frame: float = 5.7  # No frame counts more than this against a phone.
    sound_frames: float = 7.5  # A sound that is held counts as this many frames,
    held_frame: float = 0.03  # and this much for each one that it lasts.
    loud_silence: float = 14.0  # For a frame of silence that is as loud as the speech.
    # A stretch is in doubt where the free loop leads by this, beyond so much for each frame.
    doubt: float = 40.0
    doubt_frame: float = 0.7
    doubt_length: float = 40.0  # So is a phone of more frames.


# For a transcript that is taken at its word.
STRICT_COSTS = Costs(gap=math.inf, edge_gap=math.inf, skip=math.inf, pause_frame=0.0)


class PhoneOrigin(NamedTuple):
    """Which `phone` of the dictionary a unit stands for, at which `place` in a pronunciation."""

    word: int  # It differs from one pronunciation to the next.
    place: int
    phone: str
    is_closure: bool
    is_nucleus: bool


class Graph:
    """For each unit: its token, and for a transcript of phones the label that it was given as.

    Three classes follow the inventory's: a pause, a gap, and the speech of an unreadable token.
    """

    def __init__(self, inventory: Inventory, costs: Costs) -> None:
        self.inventory, self.costs = inventory, costs
        self.pause, self.gap, self.unreadable = (len(inventory) + index for index in range(3))
        self.units: list[Unit] = []
        self.tokens: list[int] = []
        self.origins: dict[int, PhoneOrigin] = {}
        self.finals: list[Arc] = []
        self.first_units: list[int] = []  # of each token, with what may come before it

    def add(
        self, phone: int | None, after: Sequence[Arc], token: int = NO_TOKEN, cost: float = 0.0
    ) -> list[Arc]:
        """The way out of the new unit. There is none for a phone that the model lacks."""
        if phone is None or cost == math.inf or not after:
            return []
        self.units.append(Unit(phone, [(unit, own + cost) for unit, own in after]))
        self.tokens.append(token)
        return [(len(self.units) - 1, 0.0)]

    def add_edge(self, after: Sequence[Arc]) -> list[Arc]:
        """What may come before the first token, or after the last."""
        silence = self.add(self.inventory.silence, after)
        return [*after, *silence, *self.add(self.gap, after, cost=self.costs.edge_gap)]

    def add_between(self, after: Sequence[Arc]) -> list[Arc]:
        inventory, costs, ways = self.inventory, self.costs, list(after)
        pauses = [inventory.index(p) for p in reversed(inventory.pauses) if p in inventory.phones]
        for pause in [self.pause] if costs.pause_frame else pauses:
            ways += self.add(pause, after, cost=costs.pause)
        return ways + self.add(self.gap, after, cost=costs.gap)

    def add_token(self, token: Token, after: Sequence[Arc], place: int) -> list[Arc]:
        ways = []
        for number, reading in enumerate(token.readings):
            unbegun = self._priced(after, number)
            begun: list[Arc] = []
            for word in reading:  # One that may be left out has an empty pronunciation.
                starts = [*unbegun, *begun, *self.add(self.pause, begun, place, self.costs.pause)]
                said = [
                    end
                    for other, phones in enumerate(filter(None, word))
                    for end in self._add_phones(phones, self._priced(starts, other), place)
                ]
                unbegun, begun = (unbegun, said + begun) if () in word else ([], said)
                if len(token.readings) > 1 or len(reading) > 1:  # It keeps the arcs few.
                    begun = self.add(EPSILON, begun)
            ways += begun
        return ways

    def _priced(self, arcs: Sequence[Arc], choice: int) -> list[Arc]:
        return [(unit, cost + self.costs.other_reading * bool(choice)) for unit, cost in arcs]

    def _add_phones(self, phones: Pronunciation, ends: Sequence[Arc], place: int) -> Sequence[Arc]:
        inventory, habits, word = self.inventory, self.inventory.transcription, len(self.units)

        def add(
            phone: str | None, after: Sequence[Arc], cost: float = 0.0, is_closure: bool = False
        ) -> list[Arc]:
            for unit, _ in (ways := self.add(inventory.index(phone or ""), after, place, cost)):
                written = getattr(stressed, "written", stressed)
                is_peak = is_nucleus(written) or (phone != stressed and is_nucleus(phone or ""))
                self.origins[unit] = PhoneOrigin(word, index, written, is_closure, is_peak)
            return ways

        if phones == (NOISE,) and NOISE not in inventory.phones:
            return self.add(self.unreadable, ends, place)
        for index, stressed in enumerate(phones):
            plain = remove_stress(stressed)
            if not index:
                ends = [*ends, *add(habits.onsets.get(plain), ends, self.costs.variant, True)]
            phone = stressed if stressed in inventory.phones else plain
            usual, *others = habits.variants.get(stressed, habits.variants.get(phone, (phone,)))
            closure = habits.closures.get(phone)
            closed = [] if closure in phones[index - 1 : index] else add(closure, ends, 0.0, True)
            reached = add(usual, [*ends, *closed])
            for other in others:
                reached += add(other, ends, self.costs.variant)
            if phone in habits.unreleased:
                reached += closed
            elided = any(
                p in habits.elided_before.get(stressed, ()) for p in phones[index + 1 :][:1]
            )
            ends = [*reached, *ends] if elided or not reached else reached
        return ends


def build_word_graph(tokens: Sequence[Token], inventory: Inventory, costs: Costs) -> Graph:
    """Readings are in the inventory's spelling."""
    graph, early_ends = Graph(inventory, costs), []
    skip: list[Arc] = []
    passage: list[Arc] = []
    bypass: list[Arc] = []
    ends: list[Arc] = [(START, 0.0)]
    for place, token in enumerate(tokens):
        graph.first_units.append(len(graph.units))
        ends = graph.add_between(ends) if place else graph.add_edge(ends)
        same_aside = (
            bool(place and token.non_speech) and token.non_speech == tokens[place - 1].non_speech
        )
        if costs.skip < math.inf or token.non_speech or bypass:
            ends = graph.add(EPSILON, [*ends, *skip, *passage, *bypass * (not same_aside)])
        if costs.skip < math.inf:
            ((here, _),) = ends
            skip = graph.add(EPSILON, [(here, costs.skip), *skip], cost=costs.skip_token)
            opening = costs.skip_passage if place else costs.skip
            passage = graph.add(EPSILON, [(here, opening), *passage])
            early_ends.append((here, costs.skip))
        if not same_aside:
            bypass = ends if token.non_speech else []
            ends = [(unit, costs.non_speech) for unit, _ in bypass] or ends
        ends = graph.add_token(token, ends, place)
    graph.finals = [*graph.add_edge([*ends, *bypass]), *early_ends]
    return graph


def build_phone_graph(labels: Sequence[str], inventory: Inventory, costs: Costs) -> Graph:
    """Exactly `labels`, each as a token. A gap may follow a pause."""
    known, graph = match_labels_to_phones(labels, inventory), Graph(inventory, costs)
    ends: list[Arc] = [(START, 0.0)]
    is_pause = [known[label][0] in inventory.pauses for label in labels]
    for place, label in enumerate([*labels, None]):
        graph.first_units.append(len(graph.units))
        if any(is_pause[max(place - 1, 0) : place or 1]):
            ends += graph.add(graph.gap, ends, cost=costs.gap)
        elif not place or label is None:
            ends = graph.add_edge(ends)
        if label is not None:  # One that the model's fold deletes is taken as silence.
            phones = [i for p in known[label] if (i := inventory.index(p)) is not None]
            ends = [end for i in phones or [inventory.silence] for end in graph.add(i, ends, place)]
    graph.finals = ends
    return graph
