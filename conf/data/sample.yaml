# The open sample, downloaded if no copy is found.
source: sample
