"""Fitted models on disk: the model file, its columns in other files, and ONNX."""
