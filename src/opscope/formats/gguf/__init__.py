"""GGUF, as llama.cpp stores a model's weights: one file, or several parts."""

from opscope.formats.format import Format

FORMAT = Format(
    titles={"gguf": "GGUF"},
    has_magic_bytes=True,
    conversion_advice="It has no graph to run. `opscope diff` compares its weights with another file's",
)
