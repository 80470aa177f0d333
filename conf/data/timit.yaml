# The full corpus, or an error.
source: timit
