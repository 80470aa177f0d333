"""`speech compare`, which measures the boundary errors between two sets of label files."""

import json
from pathlib import Path

import layouts


def test_known_errors_are_measured_between_timits_files_and_a_textgrid(speech):
    speaker_folder = Path("reference/dr1")
    speaker_folder.mkdir(parents=True)
    (speaker_folder / "SA1.WRD").write_text("1600 8000 she\n8000 16000 had\n")
    (speaker_folder / "SA1.PHN").write_text(
        "0 1600 h#\n1600 4800 sh\n4800 8000 iy\n8000 16000 hv\n"
    )
    Path("reference/alone.phn").write_text("0 1600 aa\n")
    Path("aligned").mkdir()
    tiers = {
        "Ann - words": [(0.11, 0.515, "She,"), (0.515, 1.1, "had")],
        "Ann - phones": [(0.1, 0.33, "ʃ"), (0.33, 0.5, "i"), (0.5, 1.0, "æ")],
    }
    layouts.write_grid("aligned/sa1.TextGrid", tiers, 1.2)

    output = speech("compare", "reference", "aligned", "--json")
    result = json.loads(output.out)
    # The labels in the reference, in the hypothesis and in pairs; the mean error in ms; and the
    # percentages within 10, 20 and 50 ms.
    assert list(result["words"].values()) == [2, 2, 2, 35.0, 25.0, 75.0, 75.0]
    assert list(result["phones"].values()) == [3, 3, 2, 15.0, 50.0, 50.0, 100.0]
    assert result["only_in_reference"] == ["alone"]
    assert "alone" in output.err
    assert "35.0 ms" in speech("compare", "reference", "aligned").out
    assert "no such folder" in speech("compare", "reference", "gone", fails=True).err


def test_two_files_are_compared_whatever_their_names(speech):
    layouts.write_grid("a.TextGrid", {"words": [(0.1, 0.5, "she")]}, 1)
    layouts.write_grid("b.TextGrid", {"words": [(0.11, 0.53, "she")]}, 1)
    result = json.loads(speech("compare", "a.TextGrid", "b.TextGrid", "--json").out)
    assert result["files"] == 1
    assert result["words"]["mean_error_ms"] == 20
    assert result["only_in_reference"] == []
    assert result["only_in_hypothesis"] == []
