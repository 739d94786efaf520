"""Leaving a module, and the random generators, as they were found."""

from __future__ import annotations

import copy
import functools
import random
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_CONTAINERS = (dict, OrderedDict, defaultdict, list, deque, set, torch.Generator)


def modules_in(function: Any) -> dict[str, torch.nn.Module]:
    """The modules that a callable is or refers to, with all their parts, by the names that reports use."""
    roots = _roots(function, depth=3)
    modules: dict[str, torch.nn.Module] = {}
    for name, root in roots.items():
        prefix = name if len(roots) > 1 else ""
        modules |= dict(root.named_modules(prefix=prefix))
    return modules


def _roots(function: Any, depth: int) -> dict[str, torch.nn.Module]:
    if isinstance(function, torch.nn.Module):
        return {"": function}
    named: dict[str, Any] = {}
    if isinstance(function, functools.partial):
        named = {"func": function.func, **function.keywords}
        named |= {str(at): argument for at, argument in enumerate(function.args)}
    elif hasattr(function, "__self__"):
        named = {"self": function.__self__}
    elif code := getattr(function, "__code__", None):
        named = {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
        named |= {
            name: cell.cell_contents for name, cell in zip(code.co_freevars, function.__closure__ or ())
        }
    elif hasattr(function, "__dict__") and not isinstance(function, type | type(torch)):
        named = vars(function)
    roots: dict[str, torch.nn.Module] = {}
    for name, item in named.items() if depth else ():
        roots |= {inner or str(name): root for inner, root in _roots(item, depth - 1).items()}
    return roots


def written_tensors(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The arguments that an ATen operator changes in place."""
    schema = operator._schema
    if not schema.is_mutable:
        return []
    given = dict(zip((argument.name for argument in schema.arguments), args)) | kwargs
    written = [
        given.get(argument.name)
        for argument in schema.arguments
        if argument.alias_info is not None and argument.alias_info.is_write
    ]
    return [tensor for tensor in tree_leaves(written) if isinstance(tensor, torch.Tensor)]


def storage_of(tensor: torch.Tensor) -> int:
    """What views of one tensor have in common. 0 for a tensor with no plain storage."""
    if (
        tensor.layout != torch.strided
        or tensor.is_nested
        or type(tensor) not in (torch.Tensor, torch.nn.Parameter)
    ):
        return 0
    return int(tensor.untyped_storage().data_ptr())


class ModuleState:
    """Runs modules so that nothing of a run remains in them."""

    def __init__(self, modules: dict[str, torch.nn.Module]) -> None:
        self.modules = modules
        self.changed: dict[str, None] = {}
        """The names of the buffers, parameters and attributes that a run has changed."""
        self._written_parameters: dict[str, torch.Tensor] | None = None

    def named_tensors(self, parameters: bool) -> dict[str, torch.Tensor]:
        """The parameters, or else the buffers and the attributes that are tensors."""
        tensors = {}
        for path, module in self.modules.items():
            own = (
                module._parameters.items()
                if parameters
                else [*module._buffers.items(), *vars(module).items()]
            )
            for name, tensor in own:
                if isinstance(tensor, torch.Tensor) and not torch.nn.parameter.is_lazy(tensor):
                    tensors[f"{path}.{name}".lstrip(".")] = tensor
        return tensors

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Run without gradients, and afterwards undo all changes, also after an error."""
        attributes = {path: _Snapshot(vars(module)) for path, module in self.modules.items()}
        storages = {
            name: (tensor, tensor.data) for name, tensor in self.named_tensors(parameters=True).items()
        }
        tensors = self.named_tensors(parameters=False) | (self._written_parameters or {})
        copies = {name: (tensor, tensor.detach().clone()) for name, tensor in tensors.items()}
        python_state, numpy_state = random.getstate(), np.random.get_state()
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
        had_fast_path = torch.backends.mha.get_fastpath_enabled()
        # That path returns zeros at padded positions. No export does, and nor does training.
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            with torch.no_grad(), torch.random.fork_rng(devices), self._watching_parameters(copies):
                yield
        finally:
            torch.backends.mha.set_fastpath_enabled(had_fast_path)
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            for name, (parameter, data) in storages.items():
                if storage_of(parameter) != storage_of(data):  # `.data` was assigned to
                    parameter.data = data
                    self.changed[name] = None
            self._restore(attributes, copies)

    @contextmanager
    def _watching_parameters(self, copies: dict[str, tuple[torch.Tensor, torch.Tensor]]) -> Iterator[None]:
        """In the first run, find the few parameters that a run changes. The rest then need no copy."""
        if self._written_parameters is not None:
            yield
            return
        parameters = self.named_tensors(parameters=True)
        with _CopyBeforeWrite(parameters, copies):
            yield
        self._written_parameters = {name: tensor for name, tensor in parameters.items() if name in copies}

    def _restore(
        self,
        attributes: dict[str, _Snapshot],
        copies: dict[str, tuple[torch.Tensor, torch.Tensor]],
    ) -> None:
        with torch.no_grad():
            for name, (tensor, saved) in copies.items():
                if tensor.shape != saved.shape:
                    tensor.data = saved
                elif storage_of(tensor) and not tensor.is_meta and not _are_equal(tensor, saved):
                    tensor.data.copy_(saved)
                else:
                    continue
                self.changed[name] = None
        for path, snapshot in attributes.items():
            for name in snapshot.restore():
                self.changed[f"{path}.{name}".lstrip(".")] = None


class _Snapshot:
    """What a container holds, and so on for those inside it. Tensors are not copied."""

    def __init__(self, container: Any, depth: int = 4) -> None:
        self._container = container
        self._content: Any = (
            container.get_state() if isinstance(container, torch.Generator) else copy.copy(container)
        )
        items = container.values() if isinstance(container, dict) else container
        self._inner: list[_Snapshot] = []
        if depth and not isinstance(container, torch.Generator):
            self._inner = [_Snapshot(item, depth - 1) for item in items if type(item) in _CONTAINERS]

    def restore(self) -> list[str]:
        """Put it all back. Returns the keys at which a number or a tensor had been replaced."""
        container, content = self._container, self._content
        changed = [key for inner in self._inner for key in inner.restore()]
        if isinstance(container, torch.Generator):
            container.set_state(content)
        elif container or content:
            if isinstance(container, dict):
                changed += [str(key) for key, item in content.items() if _differs(item, container.get(key))]
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(content)
        return changed


class _CopyBeforeWrite(TorchDispatchMode):
    """Adds a copy of each parameter to `copies` before an operator changes it."""

    def __init__(
        self, parameters: dict[str, torch.Tensor], copies: dict[str, tuple[torch.Tensor, torch.Tensor]]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._by_storage = {storage_of(tensor): (name, tensor) for name, tensor in parameters.items()}
        self._copies = copies

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for written in written_tensors(func, args, kwargs or {}):
            name, parameter = self._by_storage.get(storage_of(written) or -1, ("", None))
            if parameter is not None and name not in self._copies:
                self._copies[name] = parameter, parameter.detach().clone()
        return func(*args, **(kwargs or {}))


def _are_equal(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    return tensor.shape == other.shape and bool(
        ((tensor == other) | ((tensor != tensor) & (other != other))).all()
    )


def _differs(before: Any, after: Any) -> bool:
    """Whether a number or tensor has been replaced by another. Filling a cache that was None is no change."""
    if before is after:
        return False
    if isinstance(before, torch.Tensor) and isinstance(after, torch.Tensor):
        return before.shape == after.shape and not _are_equal(before, after)
    return isinstance(before, int | float) and isinstance(after, int | float) and before != after
