"""Asking onnx and ONNX Runtime themselves. `parent` starts `child`, and words what that has found."""
