"""torch.export's `.pt2` archives. Only their JSON and raw weights are read, and nothing is unpickled."""

from opscope.formats.format import Format

FORMAT = Format(
    titles={"pt2": "torch.export"},
    has_magic_bytes=True,
    conversion_advice='Convert it with: torch.onnx.export(torch.export.load(FILE), f="model.onnx")',
)
