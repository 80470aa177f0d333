# input_dim and output_dim follow from the features and the loss.
name: mgru
hidden_size: 256
num_layers: 4
activation: relu        # or tanh
layer_norm: false       # Over the recurrent product.
bidirectional: true
share_directions: true  # Both directions use the same weights.
dropout: 0.2            # On the candidate state, fixed over time.
layer_dropout: 0.1      # Between layers.
conv_channels: []       # A 3 x 3 convolution for each entry, ahead of the recurrent layers.
conv_bins: null         # The frequency bins that those see in a frame. Null follows the features.
group_frames: 1         # The layers take this many frames at a step. Outputs stay one a frame.
backend: auto           # The recurrence: auto, fused or portable.
