# RMSprop. The learning rate is halved when the dev score stops improving.
name: rmsprop
lr: 4.0e-4
weight_decay: 0.0
momentum: 0.0
schedule: plateau
