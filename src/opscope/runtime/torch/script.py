"""Getting a module from a function in a script that the user names, as in `export.py:load`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.scripts import as_script, function_in, split_script


def load_from_script(argument: str) -> tuple[Callable[..., Any], Any]:
    """Run the script and call its function. Returns the module, and its example inputs or None."""
    path, name = split_script(argument)
    if not name and os.path.isfile(path):
        raise OpscopeError(f"name the function in {path} that returns the module, as in {path}:load")
    function = function_in(path, name or "")
    returned = function
    if isinstance(function, type) or not hasattr(function, "named_modules"):  # else it is the module itself
        with as_script(path):
            returned = function()
    module, *inputs = returned if isinstance(returned, tuple | list) and returned else [returned]
    if not callable(module):
        raise OpscopeError(
            f"{argument} must return a module, or a module and its inputs, and not a {type(module).__name__}"
        )
    if not inputs:
        return module, None
    return module, inputs[0] if len(inputs) == 1 else tuple(inputs)
