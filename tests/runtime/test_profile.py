"""Profiles, read back from real TensorRT."""

import subprocess
import sys

import pytest
from support import EXAMPLE, needs_tensorrt, parse
from trt_networks import SHAPED, parsed

from opscope import OpscopeError, Profile

pytestmark = needs_tensorrt


def identities(**shapes):
    inputs = ", ".join(f"float[{shape}] {name}" for name, shape in shapes.items())
    outputs = ", ".join(f"float[{shape}] {name}_out" for name, shape in shapes.items())
    return f"g ({inputs}) => ({outputs}) {{ {' '.join(f'{name}_out = Relu({name})' for name in shapes)} }}"


def shapes(profile, name):
    return [tuple(shape) for shape in profile.get_shape(name)]


def test_it_is_a_mapping_of_ranges():
    profile = Profile()
    assert profile.add("x", [1, 2], (3, 4), range(5, 7)) is profile
    assert dict(profile) == {"x": ((1, 2), (3, 4), (5, 6))}
    assert (profile["x"].min, profile["x"].opt, profile["x"].max) == ((1, 2), (3, 4), (5, 6))
    assert "y" not in profile
    assert eval(repr(profile)) == profile


@pytest.mark.parametrize(
    ("glob", "matched"),
    [("inp_*", "a b c dd"), ("inp_?", "a b c"), ("inp_[ab]", "a b"), ("inp_[!ab]", "c")],
)
def test_globs_and_defaults(glob, matched):
    ends = ("a", "b", "c", "dd")
    builder, network = parsed(identities(other="?,2", **{f"inp_{end}": "?,2" for end in ends}))
    profile = Profile().add(glob, (2, 2), (3, 2), (4, 2))
    with pytest.warns(UserWarning, match="become 1") as warned:
        assert profile.fill_defaults(network) is profile
    assert len(warned) == 5 - len(matched.split())
    assert warned[0].filename == __file__
    real = profile.to_trt(builder, network)
    for end in ends:
        expected = [(2, 2), (3, 2), (4, 2)] if end in matched.split() else [(1, 2)] * 3
        assert shapes(real, f"inp_{end}") == list(profile[f"inp_{end}"]) == expected


def test_an_exact_name_wins_in_either_order():
    builder, network = parsed(identities(a="?", b="?"))
    entries = [("a", [5], [6], [7]), ("*", [1], [2], [3])]
    for first, second in (entries, entries[::-1]):
        real = Profile().add(*first).add(*second).fill_defaults(network).to_trt(builder, network)
        assert (shapes(real, "a"), shapes(real, "b")) == ([(5,), (6,), (7,)], [(1,), (2,), (3,)])


def test_shape_tensors_get_values():
    builder, network = parsed(SHAPED)
    with pytest.warns(UserWarning, match="shape tensor|become 1"):
        profile = Profile().fill_defaults(network)
    assert {name: bounds.max for name, bounds in profile.items()} == {
        "x": (1, 4),
        "sizes": (1, 1),
        "limit": (1,),
        "data": (3,),
    }
    real = profile.add("sizes", (1, 4), (2, 4), (3, 4)).to_trt(builder, network)
    assert (real.get_shape_input("sizes"), real.get_shape_input("limit")) == (
        [[1, 4], [2, 4], [3, 4]],
        [[1]] * 3,
    )


@pytest.mark.filterwarnings("ignore:input")
def test_an_onnx_model_gives_the_same_defaults_as_its_network():
    assert Profile().fill_defaults(parse(SHAPED)) == Profile().fill_defaults(parsed(SHAPED)[1])


def test_defaults_need_no_tensorrt():
    code = f"import sys, opscope; print(opscope.Profile().fill_defaults({str(EXAMPLE)!r}), [m for m in sys.modules if m.startswith('tensorrt')])"
    printed = subprocess.check_output([sys.executable, "-W", "ignore", "-c", code], text=True)
    assert printed.endswith("max=[1, 1]) []\n")


def test_a_default_follows_the_range_of_its_symbol(recwarn):
    profile = (
        Profile().add("a", (1, 2), (4, 2), (8, 2)).fill_defaults(parsed(identities(a="N,2", b="3,N"))[1])
    )
    assert (profile["b"], len(recwarn)) == (((3, 1), (3, 4), (3, 8)), 0)


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"a": ((1, 2), (5, 2), (4, 2))}, "input 'a', axis 0: min ≤ opt ≤ max"),
        ({"a": ((1,), (1, 2), (1, 2))}, "input 'a' differ in rank"),
        ({"a": ((1,), (1,), (1,))}, "input 'a' has rank 2"),
        ({"a": ((1, 2), (1, 2), (1, 3))}, "input 'a', axis 1: it is fixed at 2, not 3"),
        ({"a": ((-1, 2), (1, 2), (1, 2))}, "input 'a', axis 0: -1 is not a size"),
        (
            {"a": ((1, 2), (1, 2), (4, 2)), "b": ((3, 1), (3, 1), (3, 5))},
            "input 'b', axis 1: 'N' has the range .* input 'a', axis 0",
        ),
        ({"c*": ((1,), (1,), (1,))}, r"no input matches 'c\*'"),
        ({"a": ("12", "12", "12")}, "whole numbers"),
        ({"a": ((1, 2),) * 3}, "no range for input 'b'"),
    ],
)
def test_what_is_rejected(ranges, message):
    with pytest.raises(OpscopeError, match=message):
        Profile(ranges).to_trt(*parsed(identities(a="N,2", b="3,N")))


def test_a_shape_tensors_range_is_for_its_values():
    with pytest.raises(
        OpscopeError, match="input 'sizes' is a shape tensor, so its range is for its 2 values"
    ):
        Profile().add("sizes", [2], [2], [2]).fill_defaults(parse(SHAPED))


def test_a_profile_takes_names_as_the_summary_folds_them():
    model = parse("g (float[A] k0, float[B] k1, float[C] k2) => (float[A] y) { y = Sum(k0, k1, k2) }")
    profile = Profile().add("k{0-1}", [1], [2], [3]).add("k2", [4], [4], [4]).fill_defaults(model)
    assert [profile[name].max for name in ("k0", "k1", "k2")] == [(3,), (3,), (4,)]


def test_a_range_is_three_shapes():
    with pytest.raises(OpscopeError, match="three shapes"):
        Profile({"x": [(1, 2), (3, 4)]})


def test_filling_leaves_an_entry_as_it_is_and_only_to_trt_refuses_it():
    builder, network = parsed(identities(X="1,2,h,w"))
    bounds = (1, 1, 1, 1), (1, 1, 2, 2), (1, 1, 3, 3)
    profile = Profile().add("X", *bounds)
    assert (profile.fill_defaults(network) is profile, profile["X"]) == (True, bounds)
    with pytest.raises(OpscopeError, match="axis 1: it is fixed at 2, not 1"):
        profile.to_trt(builder, network)


@pytest.mark.filterwarnings("ignore:input")
@pytest.mark.parametrize("default", [None, 4])
def test_defaults_are_polygraphys(default, monkeypatch):
    import tensorrt_rtx
    from polygraphy import config
    from polygraphy.backend.trt import profile as theirs

    monkeypatch.setattr(config, "USE_TENSORRT_RTX", True)
    monkeypatch.setattr(theirs.trt_util, "trt", tensorrt_rtx)
    _, network = parsed(SHAPED)
    expected = theirs.Profile().fill_defaults(network, default)
    assert dict(Profile().fill_defaults(network, default)) == {
        name: tuple(map(tuple, bounds)) for name, bounds in expected.items()
    }
