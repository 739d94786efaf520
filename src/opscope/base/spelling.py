"""Options in messages, in the spelling of whoever reads them.

A message names an option as Python does, in backticks and with its equals sign: `force=True`,
`mask='attention_mask'`, or `input_shapes=` for no value in particular. The command line rewrites those.
"""

from __future__ import annotations

import re

OPTION = re.compile(r"`([a-z][a-z0-9_]*)=(?:'(.*?)'|([\w.]*))`")
_SINGULAR_FLAGS = {"names": "name", "ops": "op", "modules": "module", "overlays": "overlay"}


def flag_of(argument: str) -> str:
    """The flag for a public function's argument: `--input-shapes` for `input_shapes`."""
    return "--" + _SINGULAR_FLAGS.get(argument, argument).replace("_", "-")


def with_flags(message: str) -> str:
    """Rewrite the options in a message as the command line spells them."""
    return OPTION.sub(_as_flag, message)


def _as_flag(option: re.Match[str]) -> str:
    name, string, other = option.groups()
    flag = flag_of(name)
    if other in ("", "True"):
        return flag
    if other is not None:
        return f"{flag} {other}"
    if re.fullmatch(r"[\w.-]+", string):
        return f"{flag} {string}"
    return f"{flag} '{string}'"
