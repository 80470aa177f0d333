"""A format is a function from an Annotation to text. Listing it here offers it to the commands."""

from collections.abc import Callable

from speech.inference.results import Annotation
from speech.inference.writers.json_line import as_json
from speech.inference.writers.lines import as_ctm, as_phn, as_text
from speech.inference.writers.table import as_csv
from speech.inference.writers.textgrid import as_textgrid

FORMATS: dict[str, tuple[str, Callable[[Annotation], str]]] = {
    "text": (".txt", as_text),
    "json": (".json", as_json),
    "ctm": (".ctm", as_ctm),
    "phn": (".phn", as_phn),
    "textgrid": (".TextGrid", as_textgrid),
    "csv": (".csv", as_csv),
}
