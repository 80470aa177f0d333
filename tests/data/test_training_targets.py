"""An utterance's phone labels become a class for each frame."""

from dataclasses import replace

import numpy as np
import pytest
from training_sets import read_training_utterances

from speech.audio import SAMPLE_RATE
from speech.data.targets import make_targets
from speech.text.timit import timit_inventory
from speech.training.run_setup import create_head

FRAME_CENTRES = 160.0 * np.arange(12)


@pytest.fixture
def utterance(corpus_root):
    """Return an utterance with a glottal stop, a repeated phone and a gap between two phones."""
    times = np.array([[0, 300], [300, 500], [500, 900], [1000, 1600]]) / SAMPLE_RATE
    template = read_training_utterances(corpus_root)[0]
    return replace(template, phones=("h#", "q", "ix", "ix"), times=times)


@pytest.mark.parametrize(
    ("phone_count", "expected_phones"),
    [(61, ["h#"] * 2 + ["q"] * 2 + ["ix"] * 8), (39, ["sil"] * 2 + ["ih"] * 10)],
)
def test_frame_labels_follow_the_phone_times(utterance, phone_count, expected_phones):
    inventory = timit_inventory(phone_count)
    labels = make_targets(utterance, inventory).at(FRAME_CENTRES)
    assert [inventory.phones[label] for label in labels] == expected_phones


def test_a_repeated_phone_stays_two_phones(utterance):
    targets = make_targets(utterance, timit_inventory(39))
    states = targets.at(FRAME_CENTRES, states=2) % 2
    assert states.tolist() == [0, 1, 0, 0, 0, 1, 1, 0, 0, 1, 1, 1]
    # CTC needs a frame for each of the three phones, and a blank between the two equal ones.
    assert create_head({"kind": "ctc"}).fewest_frames(targets.phones) == 4
