# CBHG (Tacotron, arXiv 1703.10135), with the paper's sizes. The keys after `name` are arguments of
# CBHGNet in speech/networks/cbhg.py. Its input_dim and output_dim follow from the features and loss.
name: cbhg
prenet_sizes: [256, 128]
bank_size: 16             # The bank has one convolution of each width from 1 to this.
bank_channels: 128
projection_channels: 128
highway_layers: 4
hidden_size: 128          # The GRU's units in each direction.
dropout: 0.2              # Dropout in the pre-net.
layer_dropout: 0.2        # Dropout before and after each GRU.
conv_channels: []         # A 3 x 3 convolution for each entry, before the pre-net.
conv_bins: null           # Frequency bins in a frame, for those convolutions. null: as the features.
pooling: true             # Max-pooling over two frames, after the bank.
gru_layers: 1             # Each GRU after the first has a residual connection.
