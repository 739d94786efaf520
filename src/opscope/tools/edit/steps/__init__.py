"""The edits. Each finds what the user's names mean, calls a pass of `onnx_edit`, and words the change."""
