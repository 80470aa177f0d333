# The full TIMIT corpus. The run stops with an error if it is not found.
source: timit
