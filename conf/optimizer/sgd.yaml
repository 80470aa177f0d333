# SGD with momentum.
name: sgd
lr: 0.05
weight_decay: 1.0e-4
