"""What blame can do only for ONNX models: give reasons, find bad fusions, repair, save a repro."""
