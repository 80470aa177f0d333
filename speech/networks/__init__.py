"""The acoustic networks, which map a batch of features to one output vector for each frame.

    cbhg.py, mgru.py   the two built-in networks. Start here.
    interface.py       what any network must do to be trained by this project, and the registry
    layers.py          the layers of the built-in networks
    frontend.py        their optional 2-D convolutions over time and frequency
    data_parallel.py   `nn.DataParallel` for networks that use the forward context

The other files only make the layers fast:

    packing.py         leaves the padding out of a batch
    products.py        multiplies matrices with the fastest library
    kernels/           a recurrent layer's loop over time
"""

from speech.networks.cbhg import CBHGNet
from speech.networks.interface import NetConstructor, model_constructor
from speech.networks.mgru import MinimalGRUNet

__all__ = ["CBHGNet", "MinimalGRUNet", "NetConstructor", "model_constructor"]
