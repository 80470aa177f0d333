# CTC prefix beam search with a phone n-gram language model.
kind: beam
