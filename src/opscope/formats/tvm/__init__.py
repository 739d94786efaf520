"""TVM: Relay and Relax as text and as JSON, the graph executor's JSON, parameters, and live modules."""

from opscope.formats.format import Format, ReadOption

FORMAT = Format(
    titles={"tvm": "TVM"},
    options=[ReadOption("params", "FILE", "a TVM module's .params (default: beside it)", per_model=True)],
    conversion_advice="Export the original model to ONNX; `opscope run --backend tvm` runs that through TVM",
)
