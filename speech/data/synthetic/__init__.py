"""A corpus of generated speech, for running and testing with no licence and no network."""

from speech.data.synthetic.layout import SyntheticSettings, generate_corpus

__all__ = ["SyntheticSettings", "generate_corpus"]
