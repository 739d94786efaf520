"""ONNX: binary files, the three text forms, and a ModelProto in memory."""

from opscope.formats.format import Format, ReadOption

FORMAT = Format(
    titles={"onnx": "ONNX"},
    options=[
        ReadOption(
            "external_data_dir",
            "DIR",
            "where the external data files are (default: beside the model)",
            aliases=["--load-external-data", "--ext"],
        ),
        ReadOption("ignore_external_data", None, "do not look for external data", warn_if_unused=False),
    ],
)
