"""Where applications import ONNX Runtime's exceptions from."""
