kind: focal
states: 3
gamma: 1.0  # 0 is plain cross-entropy.
