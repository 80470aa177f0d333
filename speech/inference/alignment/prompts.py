"""Revise the best path for a prompt, which the speaker may have misread.

A speaker may say another word in the place of one of the prompt's. The search then takes a branch
of the graph that matches any speech (see decoding/graph.py). Scoring needs the times of the
prompt's own phones, so that speech is divided among them. A speaker may also say nothing. If the
search has placed a word in the silence, that word is taken out.
"""

import itertools
from collections.abc import Sequence
from operator import attrgetter

from speech.decoding.forced import START, Arc, force_align
from speech.decoding.graph import NO_TOKEN, Graph
from speech.decoding.posteriors import log_with_floor
from speech.inference.acoustic_model import AcousticModel
from speech.inference.alignment.emissions import EXTRA_CLASS_COUNT, Emissions, list_pause_classes
from speech.inference.alignment.segments import AlignedPath, PathUnit, list_path_units
from speech.text.front_end import Token


def revise_path(
    path: AlignedPath, tokens: Sequence[Token], emissions: Emissions, model: AcousticModel
) -> AlignedPath:
    """Return the path with phones for each word that was misread, and without silent words."""
    path = _align_misread_words(path, tokens, emissions, model)
    return _remove_silent_words(path, emissions)


def _align_misread_words(
    path: AlignedPath, tokens: Sequence[Token], emissions: Emissions, model: AcousticModel
) -> AlignedPath:
    """Align the phones of each word to the other speech that the path has in its place.

    Consecutive words are aligned together, as the path's boundaries between them are arbitrary.
    """
    min_durations = model.decoder.durations(others=EXTRA_CLASS_COUNT)
    units = []
    column_by_frame = path.column_by_frame.copy()
    for is_other_word, group in itertools.groupby(path.units, attrgetter("is_other_word")):
        run = list(group)
        if not is_other_word:
            units += run
            continue
        token_indices = sorted({unit.token_index for unit in run})
        graph = Graph(model.inventory, path.graph.costs)
        arcs: list[Arc] = [(START, 0.0)]
        for graph_token, token_index in enumerate(token_indices):
            arcs = graph.add_token(tokens[token_index], arcs, graph_token)

        frames = slice(run[0].start, run[-1].end)
        scores = emissions.scores[frames]
        best_path = force_align(scores, graph.units, arcs, min_durations, model.head.states)
        assert best_path is not None, "The run has a unit for each phone of its tokens."
        units += list_path_units(best_path, graph, token_indices, frames.start)
        column_by_frame[frames] = best_path.column_by_frame
    return AlignedPath(path.graph, units, column_by_frame)


def _remove_silent_words(path: AlignedPath, emissions: Emissions) -> AlignedPath:
    """Replace a word by a pause if all of its units are silent. Adjacent pauses become one."""
    units: list[PathUnit] = []
    for token_index, group in itertools.groupby(path.units, attrgetter("token_index")):
        run = list(group)
        if token_index != NO_TOKEN:
            if not all(_is_silent(unit, emissions) for unit in run):
                units += run
                continue
            pause = PathUnit(
                path.graph.pause_class, NO_TOKEN, None, False, run[0].start, run[-1].end
            )
            run = [pause]
        for unit in run:
            if units and units[-1].token_index == NO_TOKEN:
                units[-1] = units[-1]._replace(end=unit.end)
            else:
                units.append(unit)
    return path._replace(units=units)


def _is_silent(unit: PathUnit, emissions: Emissions) -> bool:
    """Return whether a pause is the likeliest class in the unit's frames."""
    log_posteriors = log_with_floor(emissions.posteriors[unit.start : unit.end])
    return log_posteriors.mean(axis=0).argmax() in list_pause_classes(emissions.inventory)
