"""What ONNX's operators mean: their categories, operands, cost and quantized forms."""
