# Adam, with no weight decay.
name: adam
weight_decay: 0.0
