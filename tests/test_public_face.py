"""Every public name, argument, flag and JSON key stands in `data/public_face.txt`.

Programs rely on each line, so lines are only ever added. `python tests/test_public_face.py` prints today's.
"""

import doctest
import hashlib
import inspect
import re
import typing
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest

import opscope
from opscope.cli.main import COMMANDS, build_parser
from opscope.graph.quantity import Quantity

PINNED = Path(__file__).parent / "data" / "public_face.txt"
RELEASES = {"97cbce0": (860, "d9a92c5bc21e73e3a8fcba2054b3925511e38ffd34700937a960ecfefbc57af0")}
"""How many lines that file had at each release, and their SHA-256."""
RESULTS = {
    "inspect": opscope.Summary,
    "extract": opscope.Extraction,
    "run": opscope.RunReport,
    "blame": opscope.Blame,
    "repair": opscope.Repair,
    "diff": opscope.Diff,
    "time": opscope.Timing,
    "time A B": opscope.TimeComparison,
    "reduce": opscope.Reduction,
    "check": opscope.Check,
    "build": opscope.Build,
    "edit": opscope.Edit,
}


def arguments(name, function):
    for place, given in enumerate(inspect.signature(function).parameters.values()):
        default = "" if given.default is given.empty else f"={given.default!r}"
        if given.kind == given.VAR_KEYWORD:
            continue  # the formats' options, which are pinned as flags
        yield f"{name}({'*' if given.kind == given.KEYWORD_ONLY else place}, {given.name}{default})"


def python_names():
    for name in opscope.__all__:
        held = getattr(opscope, name)
        yield name
        if inspect.isfunction(held):
            yield from arguments(name, held)
        elif is_dataclass(held):
            if hasattr(held, "to_dict"):
                yield f"{name}.to_dict"
        else:
            stated = (inspect.getdoc(held) or "").partition("Attributes:")[2]
            yield from (f"{name}.{word}" for word in re.findall(r"^    (\w+):", stated, re.MULTILINE))
            for member, value in vars(held).items():
                if member == "__init__" and name in ("Profile", "Session"):
                    yield from arguments(name, held)
                elif not member.startswith("_"):
                    yield f"{name}.{member}"
                    yield from arguments(f"{name}.{member}", value) if inspect.isfunction(value) else ()


def flags():
    for command in COMMANDS:
        for action in build_parser(command)._actions[-1].choices[command]._actions:
            for flag in action.option_strings:
                yield f"opscope {command} {flag}"
            for choice in action.choices or ():
                yield f"opscope {command} {action.option_strings[0]} {choice}"


def keys(path, kind, seen):
    """A type's keys are given where it first appears."""
    for part in typing.get_args(kind):
        yield from keys(path, part, seen)
    if is_dataclass(kind) and kind not in seen and kind is not Quantity:
        seen.add(kind)
        hints = typing.get_type_hints(kind)
        for name in (field.name for field in fields(kind) if not field.name.startswith("_")):
            yield f"{path}.{name}"
            if Quantity in (hints[name], *typing.get_args(hints[name])):
                yield from (f"{path}.{name}_formula", f"{path}.{name}_unknown_nodes")
            yield from keys(f"{path}.{name}", hints[name], seen)


def public_face():
    in_json = (key for command, kind in RESULTS.items() for key in keys(f"{command} --json ", kind, set()))
    return list(dict.fromkeys([*python_names(), *flags(), *in_json]))


def test_the_public_face_is_the_pinned_one():
    pinned = set(PINNED.read_text().splitlines())
    assert pinned - set(public_face()) == set(), "programs rely on these"
    assert set(public_face()) - pinned == set(), "add these to the list, if they are to stay for good"


@pytest.mark.parametrize(("lines", "digest"), RELEASES.values(), ids=RELEASES)
def test_the_pinned_face_starts_with_that_of_each_release(lines, digest):
    released = PINNED.read_text().splitlines()[:lines]
    assert hashlib.sha256("\n".join(released).encode()).hexdigest() == digest


def test_every_type_that_a_result_holds_is_public():
    types = set()
    for command, kind in RESULTS.items():
        list(keys(command, kind, types))
    assert {kind.__name__ for kind in types} <= set(opscope.__all__)
    assert all(getattr(opscope, kind.__name__) is kind for kind in types)


def test_type_checkers_see_every_public_name():
    declared = re.findall(r"import (\w+) as \1$", inspect.getsource(opscope), re.MULTILINE)
    assert sorted(declared) == sorted(["__version__", *opscope.__all__])


WITH_EXAMPLES = [
    *(name for name in opscope.__all__ if name.islower()),
    *("Graph", "Model", "Node", "Profile", "Quantity", "Session", "Value"),
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_in_the_docstring_runs(name, beside_examples):
    text = inspect.getdoc(getattr(opscope, name))
    if "build_engine(" in text:
        pytest.importorskip("tensorrt_rtx")
    example = doctest.DocTestParser().get_doctest(text, {"opscope": opscope}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


@pytest.mark.parametrize("name", [name for name in opscope.__all__ if name.islower()])
def test_no_argument_is_a_plain_object(name):
    hints = typing.get_type_hints(getattr(opscope, name))
    hints.pop("other_options", None)
    assert not {object, typing.Any} & set(hints.values())


if __name__ == "__main__":
    print(*public_face(), sep="\n")
