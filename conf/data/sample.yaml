# The freely available sample of TIMIT. It is downloaded if no copy is found.
source: sample
