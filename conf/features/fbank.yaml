kind: fbank
# Both choices take out the recording level and standardise with training-set statistics.
# `utterance` first subtracts the mean of the utterance's speech frames; `global` does not.
normalize: utterance
stack: 1                # Join this many frames into one, which lowers the frame rate.
num_mels: 40
deltas: 0               # 1 adds deltas, and 2 delta-deltas too.
preemphasis: 0.0
window_ms: 25.0
hop_ms: 10.0
dynamic_range_db: 80.0  # Mel energies are floored this far under the speech level.
