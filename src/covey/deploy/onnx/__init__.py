"""An agent's step as an ONNX model."""
