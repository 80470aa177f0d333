"""The acoustic networks, which map a batch of features to one output vector for each frame.

Start with cbhg.py or mgru.py. Their layers are in layers.py, and interface.py states what any
network must do to be trained by this project.
"""

from speech.networks.cbhg import CBHGNet
from speech.networks.interface import NetConstructor, model_constructor
from speech.networks.mgru import MinimalGRUNet

__all__ = ["CBHGNet", "MinimalGRUNet", "NetConstructor", "model_constructor"]
