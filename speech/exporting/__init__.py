"""A checkpoint as one ONNX file. All but `run` needs the extra `onnx` to be imported."""
