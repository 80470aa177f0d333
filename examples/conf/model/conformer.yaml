name: conformer
size: 96
layers: 3
heads: 4
kernel: 9
stride: 2
dropout: 0.15
