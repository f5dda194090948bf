"""Scores a row at a time, here or in ONNX. A table model needs no Arrow for it."""
