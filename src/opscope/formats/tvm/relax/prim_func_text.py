"""A PrimFunc of Relax's JSON as lines of text."""

from __future__ import annotations

from typing import Any

from opscope.formats.tvm.relax.objects import Objects

_MOST_STATEMENTS = 20_000


def primitive_lines(objects: Objects, function: int, name: str) -> list[str]:
    """A PrimFunc's loops and stores. Its reads, writes and annotations are left out."""
    field, text = objects.field, objects.text
    buffers = dict(objects.entries(field(function, "buffer_map")))
    lines = [
        f"def {name}({', '.join(text(buffers.get(at, at)) for at in objects.items(function, 'params'))}):"
    ]
    pending: list[tuple[Any, int]] = [(field(function, "body"), 1)]
    for _ in range(_MOST_STATEMENTS):  # a bound, as a damaged table may have a cycle
        if not pending:
            break
        at, depth = pending.pop()
        if isinstance(at, str) or objects.kind(at) == "None":
            lines += ["  " * depth + at] if isinstance(at, str) else []
            continue
        kind, inside = objects.kind(at), [field(at, "body", "then_case")]
        if kind == "For":
            line = f"for {text(field(at, 'loop_var'))} in range({text(field(at, 'extent'))}):"
        elif kind.endswith("BlockRealize"):
            block = field(at, "block")
            axes = [text(field(axis, "var")) for axis in objects.items(block, "iter_vars")]
            line = (
                f"{', '.join(axes)} = {', '.join(map(text, objects.items(at, 'iter_values')))}"
                if axes
                else ""
            )
            inside = [block]
        elif kind.endswith("Block") and objects.kind(initial := field(at, "init")).endswith("Store"):
            line = f"with T.init(): {text(initial)} = {text(field(initial, 'value'))}"
        elif kind.endswith("Store"):
            line = f"{text(at)} = {text(field(at, 'value'))}"
        elif kind == "IfThenElse":
            line = f"if {text(field(at, 'condition'))}:"
            inside += [field(at, "else_case")]
        else:
            line = "" if kind.endswith(("Block", "SeqStmt")) else text(at)
            inside = objects.items(at, "seq") or inside
        lines += ["  " * depth + line] * bool(line)
        deeper = depth + line.endswith(":")
        if kind == "IfThenElse" and objects.kind(inside[1]) != "None":
            pending.append((inside.pop(), deeper))
            pending.append(("else:", depth))
        pending += [(part, deeper) for part in reversed(inside)]
    return lines
