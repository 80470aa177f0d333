"""Reading recordings."""

SAMPLE_RATE = 16_000
