# The minimal GRU, or Li-GRU (arXiv 1710.00641). The keys after `name` are arguments of MinimalGRUNet
# in speech/networks/mgru.py. Its input_dim and output_dim follow from the features and the loss.
name: mgru
hidden_size: 256
num_layers: 4
activation: relu        # The candidate state's activation: relu or tanh.
layer_norm: false       # Layer normalisation of the recurrent product.
bidirectional: true
share_directions: true  # Both directions use the same weights.
dropout: 0.2            # Dropout of the candidate state, with one mask for all time steps.
layer_dropout: 0.1      # Dropout between layers.
conv_channels: []       # A 3 x 3 convolution for each entry, before the recurrent layers.
conv_bins: null         # Frequency bins in a frame, for those convolutions. null: as in the features.
group_frames: 1         # Frames in one recurrent step. There is still one output for each frame.
backend: auto           # The implementation of the recurrence: auto, fused or portable.
