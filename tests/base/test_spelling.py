"""Each caller reads an option in its own spelling."""

import ast
import inspect
import re
from pathlib import Path

import onnx
import pytest
from support import EXAMPLE

import opscope
from opscope.base.spelling import OPTION, flag_of, with_flags
from opscope.cli.main import COMMANDS, build_parser

SOURCE = Path(opscope.__file__).parent
FLAGS = {
    flag
    for command in COMMANDS
    for action in build_parser(command)._actions[-1].choices[command]._actions
    for flag in action.option_strings
}
WRITE_COMMANDS = ("render/terminal.py", "tools/blame/onnx/repro_command.py")
"""These choose the wording by the caller, or make a command line."""


def messages():
    """Every string below `cli/` but the docstrings, with `x` for the variable parts."""
    for path in SOURCE.rglob("*.py"):
        place = path.relative_to(SOURCE).as_posix()
        if place.startswith("cli/") or place in WRITE_COMMANDS or path.name == "__init__.py":
            continue
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                yield (
                    place,
                    "".join(part.value if isinstance(part, ast.Constant) else "x" for part in node.values),
                )
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                yield place, node.value


def test_no_message_below_the_command_line_names_a_flag():
    whole_command = re.compile(r"`(opscope|run) [^`]*`|^--[\w-]+(=.*)?$")  # or a `Flaw`'s word of one
    found = [
        (place, text)
        for place, text in messages()
        if FLAGS.intersection(re.findall(r"--[\w-]+", whole_command.sub("", text)))
    ]
    assert found == []


def test_every_option_in_a_message_is_an_argument_and_a_flag():
    functions = [getattr(opscope, name) for name in opscope.__all__ if name.islower()]
    arguments = {name for function in functions for name in inspect.signature(function).parameters}
    named = {option[1] for _, text in messages() for option in OPTION.finditer(text)} - {"x"}
    assert len(named) > 20
    assert named - arguments == set()
    assert set(map(flag_of, named)) - FLAGS == set()


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ("with `force=True`.", "with --force."),
        ("`input_shapes=` or `names=`", "--input-shapes or --name"),
        ("`atol=0`, `depth=N`", "--atol 0, --depth N"),
        ("`mask='attention_mask'`", "--mask attention_mask"),
        ("`scope='If_0/then'` or `scope='a b'`", "--scope 'If_0/then' or --scope 'a b'"),
        ("the `images` extra, a=b", "the `images` extra, a=b"),
    ],
)
def test_rewriting(python, command):
    assert with_flags(python) == command


def test_an_error(cli, tmp_path):
    (path := tmp_path / "out.onnx").touch()
    with pytest.raises(opscope.OpscopeError, match="Replace it with `force=True`"):
        opscope.extract(EXAMPLE).save(path)
    assert "Replace it with --force" in cli("extract", EXAMPLE, "-o", path).error


def test_warnings_and_remedies_in_text_json_and_page(cli, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load(EXAMPLE), path, save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").unlink()
    result = opscope.check(path)
    opscope.view(result).save(tmp_path / "python.html")
    printed = cli("check", path, "--report", tmp_path / "command.html").out
    for text in (result.warnings[0], result.findings[0].remedy, str(result)):
        assert "`external_data_dir=`" in text and "--external" not in text
    for text in (printed, cli("inspect", path).err, cli("check", path, "--json").out, str(result.to_dict())):
        assert "--external-data-dir" in text and "external_data_dir" not in text
    assert "`input_shapes=` sets others" in (tmp_path / "python.html").read_text(encoding="utf-8")
    assert "--input-shapes sets others" in (tmp_path / "command.html").read_text(encoding="utf-8")
