"""Trained models outside the pipeline: in another program, and as ONNX graphs."""
