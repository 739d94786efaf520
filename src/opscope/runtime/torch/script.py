"""Getting a module from a function in a script that the user names, as in `export.py:load`."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.runtime.torch.user_code import describe_exception

SCRIPT_PATTERN = re.compile(r"(?P<path>.+\.py)(?::(?P<function>\w*))?", re.DOTALL)


def load_from_script(argument: str) -> tuple[Callable[..., Any], Any]:
    """Run the script and call its function. Returns the module, and its example inputs or None."""
    match = SCRIPT_PATTERN.fullmatch(argument)
    assert match is not None
    path, name = match["path"], match["function"]
    if not os.path.isfile(path):
        raise OpscopeError(f"cannot read {path}: no such file")
    if not name:
        raise OpscopeError(f"name the function in {path} that returns the module, as in {path}:load")
    with _as_script(path):
        module_name = f"opscope_script_{os.path.basename(path).removesuffix('.py')}"
        spec = importlib.util.spec_from_file_location(module_name, os.path.abspath(path))
        assert spec is not None and spec.loader is not None
        script = sys.modules[module_name] = importlib.util.module_from_spec(spec)  # dataclasses look it up
        spec.loader.exec_module(script)
    if not callable(getattr(script, name, None)):
        own = [
            key
            for key, item in vars(script).items()
            if callable(item) and getattr(item, "__module__", "") == module_name
        ]
        raise OpscopeError(f"{path} has no function '{name}'. It has: {', '.join(own) or 'none'}")
    with _as_script(path):
        function = getattr(script, name)
        returned = (
            function if hasattr(function, "named_modules") and not isinstance(function, type) else function()
        )
    module, *inputs = returned if isinstance(returned, tuple | list) and returned else [returned]
    if not callable(module):
        raise OpscopeError(
            f"{argument} must return a module, or a module and its inputs, and not a {type(module).__name__}"
        )
    if not inputs:
        return module, None
    return module, inputs[0] if len(inputs) == 1 else tuple(inputs)


@contextmanager
def _as_script(path: str) -> Iterator[None]:
    """Let the user's code import its neighbours and see no arguments, and keep what it prints off stdout."""
    folder, argv = os.path.dirname(os.path.abspath(path)), sys.argv
    sys.path.insert(0, folder)
    sys.argv = [path]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except ModuleNotFoundError as error:
        raise OpscopeError(f"{path} needs the package '{error.name}', which is not installed") from error
    except (Exception, SystemExit) as error:
        raise OpscopeError(f"{path} raised {describe_exception(error)}") from error
    finally:
        sys.argv = argv
        sys.path.remove(folder)
