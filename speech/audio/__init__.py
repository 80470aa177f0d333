"""Reading recordings."""

SAMPLE_RATE = 16_000
MAX_HOURS = 24  # of a recording that is aligned, or that has to be decoded first
