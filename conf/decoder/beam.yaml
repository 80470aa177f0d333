# CTC prefix beam search with a phone n-gram.
kind: beam
