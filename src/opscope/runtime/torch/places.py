"""Telling from Python's stack which module is running, and at which of the user's lines."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from types import FrameType

import torch

from opscope.base.user_code import OPSCOPE_FOLDER, is_users_file
from opscope.runtime.recording import Frame, Place


class PlaceFinder:
    """Reads the stack above the frame that made it. Unlike hooks, that leaves the module untouched."""

    def __init__(self, modules: Mapping[str, torch.nn.Module], outermost: FrameType | None) -> None:
        self._paths = {id(module): path for path, module in reversed(list(modules.items()))}
        self._outermost = outermost
        self._calls: dict[FrameType, tuple[int, torch.nn.Module | None, bool]] = {}
        """For each frame, its number, the module that it is a method of, and whether it is the user's."""

    def here(self) -> Place:
        """The place of the operator that is being called."""
        frames = []
        module = None
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._outermost:
            code = frame.f_code
            if not code.co_filename.startswith(OPSCOPE_FOLDER):
                number, owner, is_users = self._calls.get(frame) or self._describe(frame)
                module = owner if module is None else module
                if is_users:
                    frames.append(Frame(code.co_filename, frame.f_lineno, code.co_name, number))
            frame = frame.f_back
        if module is None:
            return Place("", tuple(frames))
        return Place(self._paths[id(module)], tuple(frames), module.training)

    def _describe(self, frame: FrameType) -> tuple[int, torch.nn.Module | None, bool]:
        code = frame.f_code
        owner = frame.f_locals.get("self") if code.co_varnames[:1] == ("self",) else None
        is_decorator = bool(code.co_flags & inspect.CO_VARARGS) and "wrap" in code.co_name
        is_users = is_users_file(code.co_filename) and not is_decorator
        self._calls[frame] = len(self._calls), owner if id(owner) in self._paths else None, is_users
        return self._calls[frame]
