"""A PrimFunc of Relax's JSON as lines of text."""

from __future__ import annotations

from typing import Any

from opscope.formats.tvm.relax.objects import ObjectTable

_MAX_STATEMENTS = 20_000
"""Where the text is cut off, as a damaged table may have a cycle."""
_INDENT = "  "


def format_prim_func(objects: ObjectTable, function: int, name: str) -> list[str]:
    """The lines of a PrimFunc's loops and stores. Its reads, writes and annotations are left out."""
    buffers = dict(objects.entries(objects.field(function, "buffer_map")))
    parameters = [objects.text(buffers.get(index, index)) for index in objects.items(function, "params")]
    lines = [f"def {name}({', '.join(parameters)}):"]

    # Each entry is a statement's index or a finished line, with its depth.
    pending: list[tuple[Any, int]] = [(objects.field(function, "body"), 1)]
    for _ in range(_MAX_STATEMENTS):
        if not pending:
            break
        statement, depth = pending.pop()
        if isinstance(statement, str):
            lines.append(_INDENT * depth + statement)
            continue
        kind = objects.kind(statement)
        if kind == "None":
            continue

        line, children = _format_statement(objects, statement, kind)
        if line:
            lines.append(_INDENT * depth + line)
        child_depth = depth + 1 if line.endswith(":") else depth
        if kind == "IfThenElse" and objects.kind(children[-1]) != "None":
            pending.append((children.pop(), child_depth))
            pending.append(("else:", depth))
        pending += [(child, child_depth) for child in reversed(children)]
    return lines


def _format_statement(objects: ObjectTable, statement: int, kind: str) -> tuple[str, list[Any]]:
    """A statement's own line, which may be empty, and the statements that it contains."""
    field, text = objects.field, objects.text
    body = field(statement, "body", "then_case")
    if kind == "For":
        variable = text(field(statement, "loop_var"))
        return f"for {variable} in range({text(field(statement, 'extent'))}):", [body]
    if kind == "IfThenElse":
        return f"if {text(field(statement, 'condition'))}:", [body, field(statement, "else_case")]
    if kind.endswith("Store"):
        return _format_store(objects, statement), [body]
    if kind.endswith("BlockRealize"):
        return _format_axis_bindings(objects, statement), [field(statement, "block")]

    line = ""
    if kind.endswith("Block"):
        initializer = field(statement, "init")
        if objects.kind(initializer).endswith("Store"):
            return f"with T.init(): {_format_store(objects, initializer)}", [body]
    elif not kind.endswith("SeqStmt"):
        line = text(statement)
    return line, objects.items(statement, "seq") or [body]


def _format_store(objects: ObjectTable, store: int) -> str:
    return f"{objects.text(store)} = {objects.text(objects.field(store, 'value'))}"


def _format_axis_bindings(objects: ObjectTable, block_realize: int) -> str:
    """The line that gives a block's axes their values: `v_i, v_j = i, j`. Empty if it has no axes."""
    block = objects.field(block_realize, "block")
    axes = [objects.text(objects.field(axis, "var")) for axis in objects.items(block, "iter_vars")]
    if not axes:
        return ""
    values = map(objects.text, objects.items(block_realize, "iter_values"))
    return f"{', '.join(axes)} = {', '.join(values)}"
