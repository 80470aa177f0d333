"""The two further steps of aligning a prompt, which the speaker may have misread.

A speaker may say another word in the place of one of the prompt's. The search then takes the word's
substitute, which matches any speech (see decoding/graph.py), and `align_substituted_words` divides
that speech among the word's phones. A speaker may also say nothing. If the search has placed a word
in the silence, `remove_silent_words` takes it out.
"""

from collections.abc import Sequence

import numpy as np

from speech.audio.vad import find_runs
from speech.decoding.forced import START, Arc, force_align
from speech.decoding.graph import NO_TOKEN, Graph
from speech.inference.acoustic_model import AcousticModel
from speech.inference.alignment.emissions import EXTRA_CLASS_COUNT, Emissions, list_pause_classes
from speech.inference.alignment.segments import AlignedPath, Segments, replace_with_silence
from speech.text.front_end import Token

# A segment is silent if the mean posterior of the pauses is above this.
_MIN_SILENT_POSTERIOR = 0.5


def align_substituted_words(
    path: AlignedPath, tokens: Sequence[Token], emissions: Emissions, model: AcousticModel
) -> AlignedPath:
    """Return the path with the phones of each substituted word in the frames of its substitute.

    Consecutive substitutes are aligned together, as the boundaries between them are arbitrary.
    """
    ends = np.append(path.starts[1:], len(path.column_by_frame))
    parts = []
    next_unit = 0
    for first_unit, end_unit in find_runs(path.is_substitute):
        graph = Graph(model.inventory, path.graph.costs)
        arcs: list[Arc] = [(START, 0.0)]
        for token_index in np.unique(path.token_indices[first_unit:end_unit]).tolist():
            arcs = graph.add_token(tokens[token_index], arcs, token_index)
        start_frame = path.starts[first_unit]
        scores = emissions.scores[start_frame : ends[end_unit - 1]]
        min_durations = model.decoder.durations(others=EXTRA_CLASS_COUNT)
        best_path = force_align(scores, graph.units, arcs, min_durations, model.head.states)
        assert best_path is not None, "A substitute has a unit for each phone of its token."
        words = AlignedPath.describe(best_path, graph)

        parts.append(_select_units(path, next_unit, first_unit))
        parts.append(words._replace(starts=start_frame + words.starts))
        next_unit = end_unit
    parts.append(_select_units(path, next_unit, len(path.starts)))
    return _join_paths(parts)


def _select_units(path: AlignedPath, first_unit: int, end_unit: int) -> AlignedPath:
    """Return a part of a path, which may be empty. Its starts still count from the same frame."""
    units = slice(first_unit, end_unit)
    start_frame, end_frame = (
        path.starts[unit] if unit < len(path.starts) else len(path.column_by_frame)
        for unit in (first_unit, end_unit)
    )
    return AlignedPath(
        path.graph,
        path.classes[units],
        path.origins[units],
        path.token_indices[units],
        path.is_substitute[units],
        path.starts[units],
        path.column_by_frame[start_frame:end_frame],
    )


def _join_paths(parts: Sequence[AlignedPath]) -> AlignedPath:
    """Return consecutive parts of a path as one."""
    return AlignedPath(
        parts[0].graph,
        np.concatenate([part.classes for part in parts]),
        [origin for part in parts for origin in part.origins],
        np.concatenate([part.token_indices for part in parts]),
        np.concatenate([part.is_substitute for part in parts]),
        np.concatenate([part.starts for part in parts]),
        np.concatenate([part.column_by_frame for part in parts]),
    )


def remove_silent_words(segments: Segments, emissions: Emissions) -> Segments:
    """Replace a word with silence if the model hears a pause in every one of its segments."""
    pause_classes = list_pause_classes(emissions.inventory)
    audible_tokens = {NO_TOKEN}
    for token_index, start, end in zip(
        segments.token_indices.tolist(), segments.starts, segments.ends, strict=True
    ):
        if token_index not in audible_tokens:
            pause_posteriors = emissions.posteriors[start:end][:, pause_classes].sum(axis=1)
            if pause_posteriors.mean() <= _MIN_SILENT_POSTERIOR:
                audible_tokens.add(token_index)
    is_silent = ~np.isin(segments.token_indices, list(audible_tokens))
    return replace_with_silence(segments, is_silent, emissions.inventory.silence)
