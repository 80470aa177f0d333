"""`speech export`: write a checkpoint as one ONNX file, which maps samples to phone posteriors.

    export.py       Builds the file, checks it against the checkpoint, and writes it. Start here.
    tracing.py      What torch's exporter traces: the features, the posteriors and a custom network
    networks.py     The built-in networks, which torch cannot trace, written in ONNX operators
    graph.py        A short notation for ONNX graphs, which the other three files use

speech/inference/onnx_model.py runs such a file. Only export.py can be imported without the optional
extra `onnx`.

The package is named `exporting` because `speech.export` is the public function. Importing a package
named `export` would replace that attribute.
"""
