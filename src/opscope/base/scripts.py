"""Running a Python script that the user names as one, as in `export.py:load`."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.machinery import SourceFileLoader
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.user_code import describe_exception

SCRIPT_PATTERN = re.compile(r"(?P<path>.+\.py)(?::(?P<function>\w*))?", re.DOTALL)


def split_script(argument: str) -> tuple[str, str | None]:
    """The path in `script.py:function`, and the function's name if there is one."""
    match = SCRIPT_PATTERN.fullmatch(argument)
    if match is None:
        return argument, None
    return match["path"], match["function"] or None


def function_in(path: str, name: str) -> Any:
    """Run a script, and return one of its functions. Call that inside `as_script`."""
    if not os.path.isfile(path):
        raise OpscopeError(f"cannot read {path}: no such file")
    with as_script(path):
        module_name = f"opscope_script_{os.path.basename(path).removesuffix('.py')}"
        loader = SourceFileLoader(module_name, os.path.abspath(path))
        spec = importlib.util.spec_from_file_location(module_name, loader.path, loader=loader)
        assert spec is not None
        script = sys.modules[module_name] = importlib.util.module_from_spec(spec)  # dataclasses look it up
        exec(
            loader.source_to_code(loader.get_data(loader.path), loader.path), vars(script)
        )  # with no stale .pyc
    if not callable(getattr(script, name, None)):
        own = [
            key
            for key, item in vars(script).items()
            if callable(item) and getattr(item, "__module__", "") == module_name
        ]
        raise OpscopeError(f"{path} has no function '{name}'. It has: {', '.join(own) or 'none'}")
    return getattr(script, name)


@contextmanager
def as_script(path: str) -> Iterator[None]:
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
