"""Every way in which a transcript may be spoken, as one graph with a cost for each deviation.

forced.py finds the graph's best path. So one search chooses among pronunciations, places the
pauses, and finds where the transcript is wrong. A token is a word as the transcript writes it, and
a reading is one way to say it, such as "nineteen oh five" for 1905. A path either speaks a token or
skips it. Before each token, it may also pass through a pause or a gap. This is the graph around one
token, with the costs of its arcs in nats:

                +-------- 0 -------+           +-- 0 ---> first pronunciation --+
    end of the  |                  v           |                                v   end of
    token ------+-- 4 --> pause -> (junction) -+-- 1.4 -> any other one ----------> this token
    before      |                  ^   ^       |
                +-- 30 --> gap ----+   |       +-- 25 + 5 --> (skip) -----+--> the next junction
                                       |       |                          |
       (skip) and (passage) of the ----+       +-- 100 -----> (passage) --+
       token before
                                       (skip) ----- 5 ---> the next token's (skip)
                                       (passage) -- 0 ---> the next token's (passage)

The nodes are called units. Those in brackets are epsilons, which take no time. (skip) and (passage)
both leave the token out: the first pays for each token, and the second once for any number of them.
A pause is silence. A gap holds any sound that the transcript lacks, such as other speech or music.
It is scored by a free phone loop, in which any phone may follow any other. No unit has a maximum
duration.

What skipping a word costs, and why
-----------------------------------

A word that was not spoken costs `skip_start + skip_per_token`, which is 30 nats. A run of n words
costs 25 + 5 n, but never more than `skip_passage`, 100. At the start or the end of the transcript,
any number costs `skip_edge`, 25. A non-speech annotation such as [laughter] is skipped for free.

The alternative is to squeeze the word's phones into frames that hold something else, at up to
`max_frame_penalty`, 5.7 nats, for each frame. So a skip costs as much as five or six frames that do
not fit at all. At a much higher cost, unspoken words would take frames from their neighbours. At a
much lower cost, short words that were spoken unclearly would be dropped. The values are fitted
between the two, as `Costs` describes. Most of the cost is for starting a run, so an unspoken
sentence counts as one mistake of the transcript, and not as many. If a short recording loses most
of its words, the aligner searches again with `STRICT_COSTS`, which allow no skip.

In pronunciation scoring, the transcript is a prompt that the speaker may have misread. Each token
then has one more branch, which matches any speech. So a word for which the speaker said another
one covers all of that speech. `PROMPT_COSTS` has the costs.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from speech.decoding.costs import Costs
from speech.decoding.forced import EPSILON, START, Arc, Unit
from speech.text.arpabet import remove_stress
from speech.text.dictionary import Pronunciation
from speech.text.front_end import Token
from speech.text.inventory import Inventory
from speech.text.phone_sets import NOISE, match_labels_to_phones
from speech.text.syllables import is_nucleus

NO_TOKEN = -1  # The token index of an epsilon, and of a pause or a gap between tokens.


class PhoneOrigin(NamedTuple):
    """The dictionary phone that a unit stands for. Stress and syllables are derived from it.

    Attributes:
        word_id: A number that the units of one pronunciation of one word share, and no others.
        position: The phone's position in that pronunciation. All units of one phone share it.
        dictionary_phone: The phone as the dictionary writes it, with its stress.
        is_closure: Whether the unit only precedes the phone, as a closure or a glottal stop does.
        is_nucleus: Whether the unit can be the nucleus of a syllable.
    """

    word_id: int
    position: int
    dictionary_phone: str
    is_closure: bool
    is_nucleus: bool

    @property
    def place(self) -> tuple[int, int]:
        """What all units of one dictionary phone in one word share, and no others."""
        return self.word_id, self.position


class Graph:
    """A graph for `force_align`, which is built from left to right.

    Each `add_` method takes `arcs`, the ways in which the graph so far can end. It attaches new
    units to those, and returns the ways in which the longer graph can end.

    Attributes:
        units: The nodes, each with its phone and the arcs into it.
        final_arcs: The arcs with which a path may end.
        token_by_unit: For each unit, the index of its token, or NO_TOKEN.
        origin_by_unit: The dictionary phone of each unit that has one, by the unit's index.
        other_word_units: The units that stand for other speech in the place of their token.
        first_unit_by_token: For each token, its first unit. The pause and the gap before a token
            count as its units. `build_phone_graph` adds one entry after the last token's.
        pause_class, gap_class, unreadable_class: Three classes that follow the inventory's phones
            in the scores. The last one stands for spoken noise (`spn`) in a model without that
            phone, and for another word in the place of a prompt's. Like a gap, it matches any
            sound.
    """

    def __init__(self, inventory: Inventory, costs: Costs) -> None:
        self.inventory = inventory
        self.costs = costs
        self.pause_class = len(inventory)
        self.gap_class = len(inventory) + 1
        self.unreadable_class = len(inventory) + 2
        self.units: list[Unit] = []
        self.final_arcs: list[Arc] = []
        self.token_by_unit: list[int] = []
        self.origin_by_unit: dict[int, PhoneOrigin] = {}
        self.other_word_units: set[int] = set()
        self.first_unit_by_token: list[int] = []

    def add_unit(
        self, phone: int | None, arcs: Sequence[Arc], token_index: int = NO_TOKEN, cost: float = 0.0
    ) -> list[Arc]:
        """Add a unit that `arcs` enter for an extra `cost`, and return a list of its one exit.

        Add nothing and return an empty list if no path could use the unit: if the model lacks the
        phone (None), if the cost is infinite, or if there are no arcs.
        """
        if phone is None or cost == math.inf or not arcs:
            return []
        self.units.append(Unit(phone, _add_cost(arcs, cost)))
        self.token_by_unit.append(token_index)
        return [(len(self.units) - 1, 0.0)]

    def add_optional_edge(self, arcs: Sequence[Arc]) -> list[Arc]:
        """Allow silence or a gap, before the first token or after the last."""
        silence_exits = self.add_unit(self.inventory.silence, arcs)
        gap_exits = self.add_unit(self.gap_class, arcs, cost=self.costs.edge_gap)
        return [*arcs, *silence_exits, *gap_exits]

    def add_optional_pause_or_gap(self, arcs: Sequence[Arc]) -> list[Arc]:
        """Allow a pause or a gap, between two tokens."""
        exits = list(arcs)
        if self.costs.pause_per_frame:
            exits += self.add_unit(self.pause_class, arcs, cost=self.costs.pause)
        else:
            # The earlier unit wins a tie, so the silence around an utterance is added last.
            for label in reversed(self.inventory.pauses):
                if label in self.inventory.phones:
                    exits += self.add_unit(self.inventory.index(label), arcs, cost=self.costs.pause)
        return exits + self.add_unit(self.gap_class, arcs, cost=self.costs.gap)

    def add_token(self, token: Token, arcs: Sequence[Arc], token_index: int) -> list[Arc]:
        """Add a token's readings as parallel branches."""
        exits = []
        for rank, reading in enumerate(token.readings):
            joins_exits = len(token.readings) > 1 or len(reading) > 1
            entries = self._charge_for_rank(arcs, rank)
            exits += self._add_reading(reading, entries, token_index, joins_exits)
        return exits

    def add_other_word(self, token: Token, arcs: Sequence[Arc], token_index: int) -> list[Arc]:
        """Add a branch that matches any speech in the place of a token, if the costs allow that.

        It has a unit for each of the token's phones, so those phones fit into its frames.
        """
        if token.non_speech or not token.readings or not self.costs.are_for_prompt:
            return []
        exits = _add_cost(arcs, self.costs.other_word)
        for _ in token.first_phones:
            exits = self.add_unit(self.unreadable_class, exits, token_index)
            self.other_word_units.update(unit for unit, _ in exits)
        return exits

    def _add_reading(
        self,
        reading: Sequence[Sequence[Pronunciation]],
        arcs: list[Arc],
        token_index: int,
        joins_exits: bool,
    ) -> list[Arc]:
        """Add a reading's words in a row, with an optional pause between them.

        A word with an empty pronunciation may be left out, but a path must speak at least one word.
        With `joins_exits`, an epsilon follows each word, so that few arcs enter the next one.
        """
        unspoken_exits = arcs  # Of the paths that have left out every word so far.
        spoken_exits: list[Arc] = []  # Of the paths that have spoken a word.
        for pronunciations in reading:
            pause_exits = self.add_unit(
                self.pause_class, spoken_exits, token_index, self.costs.pause
            )
            word_entries = [*unspoken_exits, *spoken_exits, *pause_exits]
            word_exits: list[Arc] = []
            for rank, pronunciation in enumerate(filter(None, pronunciations)):
                entries = self._charge_for_rank(word_entries, rank)
                word_exits += self._add_pronunciation(pronunciation, entries, token_index)
            if () in pronunciations:
                spoken_exits = word_exits + spoken_exits
            else:
                unspoken_exits = []
                spoken_exits = word_exits
            if joins_exits:
                spoken_exits = self.add_unit(EPSILON, spoken_exits)
        return spoken_exits

    def _charge_for_rank(self, arcs: Sequence[Arc], rank: int) -> list[Arc]:
        """Return the arcs into one of several alternatives, of which only the first is free."""
        return list(arcs) if rank == 0 else _add_cost(arcs, self.costs.alternative_reading)

    def _add_pronunciation(
        self, pronunciation: Pronunciation, arcs: list[Arc], token_index: int
    ) -> list[Arc]:
        """Add a word's phones in a row, in all the ways that `inventory.transcription` allows."""
        if pronunciation == (NOISE,) and NOISE not in self.inventory.phones:
            return self.add_unit(self.unreadable_class, arcs, token_index)

        transcription = self.inventory.transcription
        word_id = len(self.units)
        for position, phone in enumerate(pronunciation):
            context = _PhoneContext(pronunciation, position, word_id, token_index)
            if position == 0 and remove_stress(phone) in transcription.onsets:
                # An optional label before the word, such as a glottal stop before a vowel.
                onset = transcription.onsets[remove_stress(phone)]
                onset_cost = self.costs.variant
                arcs = arcs + self._add_label(onset, context, arcs, onset_cost, is_closure=True)
            exits = self._add_phone(context, arcs)
            next_phone = pronunciation[position + 1] if position + 1 < len(pronunciation) else None
            may_be_elided = next_phone in transcription.elided_before.get(phone, ())
            # A phone that the model lacks has no exits, and is passed over too.
            arcs = [*exits, *arcs] if may_be_elided or not exits else exits
        return arcs

    def _add_phone(self, context: "_PhoneContext", arcs: list[Arc]) -> list[Arc]:
        """Add one dictionary phone. For TIMIT, t becomes `tcl t`, `t`, `tcl`, `dx` or `q`."""
        transcription = self.inventory.transcription
        phone = context.pronunciation[context.position]
        model_phone = phone if phone in self.inventory.phones else remove_stress(phone)

        closure = transcription.closures.get(model_phone)
        previous_phone = (
            context.pronunciation[context.position - 1] if context.position > 0 else None
        )
        closure_exits = []
        if closure is not None and closure != previous_phone:  # A dictionary may list it itself.
            closure_exits = self._add_label(closure, context, arcs, is_closure=True)

        model_phone_labels = transcription.variants.get(model_phone, (model_phone,))
        usual_label, *other_labels = transcription.variants.get(phone, model_phone_labels)
        exits = self._add_label(usual_label, context, arcs + closure_exits)
        for label in other_labels:
            exits += self._add_label(label, context, arcs, self.costs.variant)
        if model_phone in transcription.unreleased:
            exits += closure_exits
        return exits

    def _add_label(
        self,
        label: str,
        context: "_PhoneContext",
        arcs: list[Arc],
        cost: float = 0.0,
        is_closure: bool = False,
    ) -> list[Arc]:
        """Add a unit for one of the model's labels, and record which dictionary phone it is for."""
        exits = self.add_unit(self.inventory.index(label), arcs, context.token_index, cost)
        phone = context.pronunciation[context.position]
        # A `ModelPhone`, a string from speech/text/speller.py, remembers the dictionary's spelling.
        dictionary_phone = getattr(phone, "dictionary_phone", phone)
        position = context.position
        while getattr(context.pronunciation[position], "continues", False):
            position -= 1
        # A variant can make a consonant syllabic, as `el` does for `l`.
        is_syllabic = is_nucleus(dictionary_phone) or (label != phone and is_nucleus(label))
        for unit, _ in exits:
            self.origin_by_unit[unit] = PhoneOrigin(
                context.word_id, position, dictionary_phone, is_closure, is_syllabic
            )
        return exits


class _PhoneContext(NamedTuple):
    """The position in a pronunciation for which units are being added."""

    pronunciation: Pronunciation
    position: int
    word_id: int
    token_index: int


def _add_cost(arcs: Sequence[Arc], extra_cost: float) -> list[Arc]:
    """Return the arcs with `extra_cost` added to each."""
    return [(source, cost + extra_cost) for source, cost in arcs]


def build_word_graph(tokens: Sequence[Token], inventory: Inventory, costs: Costs) -> Graph:
    """Return the graph in the module's docstring. The readings must use the inventory's phones."""
    graph = Graph(inventory, costs)
    may_skip = costs.skip_start < math.inf
    arcs: list[Arc] = [(START, 0.0)]
    # Three kinds of path can reach a junction without speaking the token before it.
    skip_exits: list[Arc] = []
    passage_exits: list[Arc] = []
    annotation_bypass: list[Arc] = []  # From the junction at which an annotation began.

    early_finals: list[Arc] = []  # These skip the whole rest of the transcript.

    for index, token in enumerate(tokens):
        graph.first_unit_by_token.append(len(graph.units))
        is_first = index == 0
        arcs = graph.add_optional_edge(arcs) if is_first else graph.add_optional_pause_or_gap(arcs)

        # The tokens of one annotation are bypassed together, so the bypass ends after the last.
        previous_annotation = None if is_first else tokens[index - 1].non_speech
        continues_annotation = bool(token.non_speech) and token.non_speech == previous_annotation
        if may_skip or token.non_speech or annotation_bypass:
            junction_entries = [*arcs, *skip_exits, *passage_exits]
            if not continues_annotation:
                junction_entries += annotation_bypass
            arcs = graph.add_unit(EPSILON, junction_entries)

        if may_skip:
            skip_entries = _add_cost(arcs, costs.skip_start) + skip_exits
            skip_exits = graph.add_unit(EPSILON, skip_entries, cost=costs.skip_per_token)
            # Skipping the beginning of the transcript costs the same as skipping its end.
            passage_cost = costs.skip_edge if is_first else costs.skip_passage
            passage_exits = graph.add_unit(EPSILON, _add_cost(arcs, passage_cost) + passage_exits)
            early_finals += _add_cost(arcs, costs.skip_edge)

        if not token.non_speech:
            annotation_bypass = []
        elif not continues_annotation:
            annotation_bypass = arcs
            arcs = _add_cost(arcs, costs.spoken_annotation)
        arcs = graph.add_token(token, arcs, index) + graph.add_other_word(token, arcs, index)

    if costs.are_for_prompt:  # Its last words are skipped one by one, like any others.
        arcs += skip_exits
    graph.final_arcs = graph.add_optional_edge(arcs + annotation_bypass) + early_finals
    return graph


def build_phone_graph(labels: Sequence[str], inventory: Inventory, costs: Costs) -> Graph:
    """Return a graph that speaks each of `labels`, as a token of its own, and skips none.

    Sound that the labels lack may lie before them, after them, or after a pause among them.
    """
    phones_by_label = match_labels_to_phones(labels, inventory)
    is_pause = [phones_by_label[label][0] in inventory.pauses for label in labels]
    graph = Graph(inventory, costs)

    def add_optional_gap(arcs: list[Arc]) -> list[Arc]:
        return arcs + graph.add_unit(graph.gap_class, arcs, cost=costs.gap)

    # An edge that is labelled as a pause needs no other silence, which would take the label's time.
    graph.first_unit_by_token.append(0)
    arcs: list[Arc] = [(START, 0.0)]
    arcs = add_optional_gap(arcs) if is_pause[0] else graph.add_optional_edge(arcs)
    for index, label in enumerate(labels):
        exits = []
        for phone in _list_classes(phones_by_label[label], inventory):
            exits += graph.add_unit(phone, arcs, index)
        graph.first_unit_by_token.append(len(graph.units))
        arcs = add_optional_gap(exits) if is_pause[index] else exits
    graph.final_arcs = arcs if is_pause[-1] else graph.add_optional_edge(arcs)
    return graph


def _list_classes(phones: Sequence[str], inventory: Inventory) -> list[int]:
    """Return the phones' classes. If the model has a class for none, return that of silence."""
    classes = [inventory.index(phone) for phone in phones]
    return [index for index in classes if index is not None] or [inventory.silence]
