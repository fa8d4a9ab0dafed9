"""Export to ONNX, in float64 and with no approximation."""
