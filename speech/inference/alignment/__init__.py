"""Forced alignment: frame scores and a transcript's graph in, words, phones and doubts out."""
