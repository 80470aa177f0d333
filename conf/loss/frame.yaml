kind: frame
phones: 61  # 61, 48 or 39. Scoring always folds to 39.
states: 3   # Classes for each phone, which share its time equally.
label_smoothing: 0.1
