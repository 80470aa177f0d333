"""Importing plugins, and checking the options of a network or a head."""

from pathlib import Path

import pytest

from speech.errors import ConfigError
from speech.plugins import check_options, import_plugins


def build_network(size: int, widths: list[int] = (), folder: Path | None = None):
    """Only the signature is used."""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sise": 1}, "sise is not an option of cbhg. Did you mean size?"),
        ({}, "size needs a value for cbhg."),
        ({"size": 1.5}, "size must be a whole number, not 1.5"),
        ({"size": 1, "widths": 3}, "widths must be a list in brackets, not 3"),
    ],
)
def test_invalid_options_are_refused_by_name(options, message):
    with pytest.raises(ConfigError) as error:
        check_options(build_network, options, "cbhg")
    assert str(error.value) == message


def test_options_without_a_plain_annotation_are_left_to_the_function():
    def takes_any_option(size: "UndefinedType", **options: int):  # noqa: F821
        """Only the signature is used."""

    check_options(build_network, {"size": 1, "folder": object()}, "cbhg")
    check_options(takes_any_option, {"size": "large", "colour": "red"}, "cbhg")


def test_a_plugin_runs_once_and_can_be_imported_again_after_it_failed(capsys):
    plugin = Path("plugin.py")
    plugin.write_text("1 / 0")
    with pytest.raises(ZeroDivisionError):
        import_plugins([plugin])
    plugin.write_text("print('imported')")
    import_plugins([plugin, plugin.resolve()])
    assert capsys.readouterr().out == "imported\n"
