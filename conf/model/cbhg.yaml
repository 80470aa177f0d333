# The published sizes. input_dim and output_dim follow from the features and the loss.
name: cbhg
prenet_sizes: [256, 128]
bank_size: 16             # Convolutions of widths 1 to this.
bank_channels: 128
projection_channels: 128
highway_layers: 4
hidden_size: 128          # Of the GRU, in each direction.
dropout: 0.2              # In the pre-net.
layer_dropout: 0.2        # Before and after each GRU.
conv_channels: []         # A 3 x 3 convolution for each entry, ahead of the pre-net.
conv_bins: null           # The frequency bins that those see in a frame. Null follows the features.
pooling: true             # Max-pooling over two frames, after the bank.
gru_layers: 1             # Each further one is added to its input.
