name: adamw
lr: 2.0e-3
weight_decay: 0.05    # Not on biases or normalisation gains.
momentum: 0.9         # Adam's first beta.
schedule: cosine      # cosine, plateau or constant
warmup_epochs: 1.0
final_lr_ratio: 0.02  # Where the cosine ends.
plateau_patience: 1   # Halve the rate after this many evaluations with no better dev score.
