"""The PyTorch modules in the names that litert-torch gives to tensors."""

from __future__ import annotations

import re

_MODULE = re.compile(r"(?:[\w<>]+\.)+(?P<cls>_*[A-Z][A-Za-z0-9]*)(?:_(?P<attribute>\w+))?")
"""A module's class with its package, and then its name in its parent: `torch.nn.modules.conv.Conv2d_stem`."""


def torch_scope(name: str) -> tuple[str, ...] | None:
    """The modules below the outermost one. None if the name is not litert-torch's.

    Unlike other converters' names, it does not end in an operator, so its last part is a module too.
    """
    modules = []
    for part in name.split("/"):
        match = _MODULE.fullmatch(part)
        if match is None:
            return None
        attribute = match["attribute"]
        if attribute is None:
            modules.append(match["cls"])
        elif attribute.isdecimal():  # the name of a ModuleList is not recorded
            modules.append(f"{match['cls']}.{attribute}")
        else:
            modules.append(attribute)
    return tuple(modules[1:])
