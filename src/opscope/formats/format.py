"""What a format's folder provides: a `FORMAT` in its `__init__.py`, and a `reader` module.

Every command imports each `FORMAT` for its options, so an `__init__.py` must import nothing heavy.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from opscope.base.source import Source
from opscope.graph.model import Model

ReadOptions = Mapping[str, Any]
"""The user's values for a format's options, by name. An option that was not given is absent."""


class ReadOption(NamedTuple):
    """An option of a format's reader. It becomes a keyword of `opscope.load`, and a flag."""

    name: str
    """As Python spells it: `layer_info` is the flag `--layer-info`."""
    metavar: str | None
    """What the help calls its value. None for a switch, which takes no value."""
    help: str
    many: bool = False
    """Whether it takes a list."""
    aliases: Sequence[str] = ()
    """The flags that other tools have for it."""
    per_model: bool = False
    """Whether it names a file that belongs to one model. A command that reads two does not offer it."""
    warn_if_unused: bool = True
    """Whether giving it for a model of another format is worth a warning."""
    is_rare: bool = False
    """Then only the manual has it, and not the help."""


SIGNATURE = ReadOption("signature", "NAME", "of a SavedModel or a TFLite model (default: the main one)")


class Format(NamedTuple):
    """What is known of a format without importing its reader."""

    titles: Mapping[str, str]
    """The name that reports show for each `Model.format` that the reader sets."""
    options: Sequence[ReadOption] = ()
    has_magic_bytes: bool = False
    """Whether `sniff` is certain. If so, it is also asked about files that `unsupported.py` describes."""
    locate: Callable[[str], str | None] | None = None
    """Given any path, returns the main file if the path is a folder or prefix of this format, else None."""
    conversion_advice: str = "Use the ONNX file that it was made from, if there is one"
    """How to get an ONNX model, for the commands that need one."""
    aliases: Sequence[str] = ()
    """The model types that other tools have for it."""


class Reader(Protocol):
    """The functions of a format's `reader` module. `head` is the first 8 kB of the source."""

    def sniff(self, source: Source, head: bytes) -> bool:
        """Whether the content is of this format, whole or damaged."""

    def read(self, source: Source, head: bytes, options: ReadOptions) -> Model:
        """Read a file's structure, and leave its weights where they are."""

    def read_object(self, live: object, options: ReadOptions) -> Model | None:
        """Read a framework's object in memory. Returns None if it is not of this format."""
