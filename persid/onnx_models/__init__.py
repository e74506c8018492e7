"""Pretrained networks on ONNX Runtime: their weights files, graphs and inference sessions."""
