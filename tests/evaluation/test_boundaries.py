"""`speech compare`, which measures the boundary errors between two sets of label files."""

import json
from pathlib import Path

import layouts
import pytest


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


def write_two_files():
    """Write two folders in which T is 40 ms late in one file, and all else is 0 or 10 ms late."""
    for folder in ("reference", "aligned"):
        Path(folder).mkdir()
    words = [(0.1, 0.5, "a")]
    reference = {"words": words, "phones": [(0.1, 0.2, "AH0"), (0.3, 0.4, "T"), (0.5, 0.6, "DX")]}
    aligned = {"words": words, "phones": [(0.11, 0.21, "ə"), (0.34, 0.44, "t")]}
    layouts.write_grid("reference/z.TextGrid", reference, 1)
    layouts.write_grid("aligned/z.TextGrid", aligned, 1)
    layouts.write_grid("reference/a.TextGrid", {"phones": [(0.1, 0.2, "AH1")]}, 1)
    layouts.write_grid("aligned/a.TextGrid", {"phones": [(0.1, 0.2, "AH")]}, 1)


def read_last_table(printed):
    """Return the words of each row of the last table, without its headings."""
    return [line.split() for line in printed.split("\n\n")[-1].splitlines()[2:]]


def test_the_errors_of_each_phone_are_listed_worst_first(speech):
    write_two_files()
    command = ("compare", "reference", "aligned", "--by", "phone")
    assert read_last_table(speech(*command).out) == [
        "T 1 of 1 40.0 ms 0.0% 0.0% 100.0%".split(),
        "AH 2 of 2 5.0 ms 100.0% 100.0% 100.0%".split(),
        "DX 0 of 1".split(),
    ]
    by_phone = json.loads(speech(*command, "--json").out)["by_phone"]
    assert [measures["mean_error_ms"] for measures in by_phone.values()] == [40, 5, None]


def test_the_errors_of_each_file_are_listed_worst_first(speech):
    write_two_files()
    command = ("compare", "reference", "aligned", "--by", "file")
    assert read_last_table(speech(*command).out) == [
        "z words 1 of 1 0.0 ms 100.0% 100.0% 100.0%".split(),
        "z phones 2 of 3 25.0 ms 50.0% 50.0% 100.0%".split(),
        "a phones 1 of 1 0.0 ms 100.0% 100.0% 100.0%".split(),
    ]
    by_file = json.loads(speech(*command, "--json").out)["by_file"]
    assert by_file["a"]["words"] is None
    assert by_file["z"]["phones"]["mean_error_ms"] == 25


def test_errors_by_phone_need_phone_tiers(speech):
    layouts.write_grid("a.TextGrid", {"words": [(0.1, 0.5, "she")]}, 1)
    output = speech("compare", "a.TextGrid", "a.TextGrid", "--by", "phone", fails=True)
    assert "no phones in common" in output.err


@pytest.mark.parametrize(
    ("reference", "hypothesis", "paired"),
    [
        ("B AH0 T ER0 IY1", "B AX T AXR IY", 5),
        ("b ə t ɚ ˈi", "B AH0 T ER0 IY1", 5),
        ("b ˈʌ t ɚ ˌi", "b ʌ t ɚ i", 5),
        ("B AH1 ɾ ER0 IY1", "b ah t axr iy", 4),
        ("B AH1 T", "P AE1 D", 0),
    ],
)
def test_phones_are_paired_in_any_spelling_and_stress(speech, reference, hypothesis, paired):
    for name, labels in (("a.TextGrid", reference), ("b.TextGrid", hypothesis)):
        phones = [(index, index + 1, label) for index, label in enumerate(labels.split())]
        layouts.write_grid(name, {"words": [(0, 5, "buttery")], "phones": phones}, 5)
    result = json.loads(speech("compare", "a.TextGrid", "b.TextGrid", "--json").out)
    assert result["phones"]["paired"] == paired


def test_each_speaker_is_compared_with_the_same_speaker(speech):
    ann, bo = [(0.1, 0.5, "yes")], [(0.2, 0.6, "yes")]
    layouts.write_grid("a.TextGrid", {"Ann - words": ann, "Bo - words": bo}, 1)
    layouts.write_grid("b.TextGrid", {"Bo - words": ann, "Ann - words": bo}, 1)
    result = json.loads(speech("compare", "a.TextGrid", "b.TextGrid", "--json").out)
    assert result["words"]["mean_error_ms"] == 100


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "she", "holds no .TextGrid"),
        ("b.wrd", "0 1600 she", "no label files of the same name"),
        ("a.wrd", "she", "has no times"),
        ("a.wrd", "0 1600 he", "no words or phones in common"),
    ],
)
def test_folders_that_cannot_be_compared_are_explained(speech, name, content, message):
    for folder in ("reference", "aligned"):
        Path(folder).mkdir()
    Path("reference/a.wrd").write_text("0 1600 she")
    Path("aligned", name).write_text(content)
    assert message in speech("compare", "reference", "aligned", fails=True).err
