from pathlib import Path

import layouts
import pytest

from speech.errors import format_list, get_setting_names, naming_settings, setting, suggest_name


@pytest.mark.parametrize(
    ("typed_names", "value", "expected"),
    [
        ({}, None, "`plugins`"),
        ({}, "[FILE]", "`plugins=[FILE]`"),
        ({"out": "--out"}, None, "`plugins`"),
        ({"plugins": "run.plugins"}, None, "run.plugins"),
        ({"plugins": "run.plugins"}, "[FILE]", "run.plugins=[FILE]"),
        ({"plugins": "--plugin"}, None, "--plugin"),
        ({"plugins": "--plugin"}, "FILE", "--plugin FILE"),
        ({"plugins": "--plugin"}, "[FILE]", "--plugin FILE"),
    ],
)
def test_a_setting_is_written_as_the_user_types_it(typed_names, value, expected):
    with naming_settings(typed_names):
        assert setting("plugins", value) == expected


def test_inner_setting_names_override_outer_ones_until_their_block_ends():
    outer_names = {"folder": "hydra.run.dir", "out": "--out"}
    with naming_settings(outer_names):
        with pytest.raises(KeyError), naming_settings({"folder": "hydra.sweep.dir"}):
            assert get_setting_names() == {"folder": "hydra.sweep.dir", "out": "--out"}
            raise KeyError
        assert get_setting_names() == outer_names
    assert get_setting_names() == {}


@pytest.mark.slow
def test_a_worker_process_names_a_setting_by_its_flag(speech):
    Path("words.dict").write_text("click ʘ ǀ", encoding="utf-8")
    for name in ("first", "second"):
        audio = layouts.write_audio(Path("audio", f"{name}.wav"), [0.1, -0.1] * 8000)
        audio.with_suffix(".txt").write_text("click")
    options = ["--dictionary", "words.dict", "--out", "grids", "--jobs", "2"]
    output = speech("align", "english", "audio", *options, fails=True)
    advice = "in the model's phones, such as AA AE AH AO AW AY, with --dictionary FILE."
    assert advice in output.err
    assert "`dictionary" not in output.err


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [
        ("dropout", "Did you mean loss.dropout or model.dropout?"),
        ("model.lr", "Did you mean optimizer.lr?"),
        ("optimiser.lrr", "Did you mean optimizer.lr?"),
        ("lrr", "Did you mean optimizer.lr?"),
        ("xyz", "Known names include loss.dropout, model.dropout, optimizer.lr."),
    ],
)
def test_the_closest_known_name_is_suggested(name, suggestion):
    assert suggest_name(name, ["optimizer.lr", "model.dropout", "loss.dropout"]) == suggestion


def test_a_long_list_is_cut_after_ten_items():
    assert format_list(range(10)) == "0, 1, 2, 3, 4, 5, 6, 7, 8, 9"
    assert format_list(range(11)) == "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, ..."
