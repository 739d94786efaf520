"""Names that exporters make up say little, so commands add the module, or leave the name out."""

import numpy as np
import onnx
import pytest
from support import parse, save

import opscope


def exported(body, path):
    """As torch's dynamo exporter names nodes."""
    model = parse(f"g (float[4] x) => (float[4] y) <float[4] w = {{1, 2, 3, 4}}> {{ {body} }}")
    for number, node in enumerate(model.graph.node):
        node.name = f"node_{number}"
        onnx.helper.set_metadata_props(node, {"namespace": f"encoder/block.{number}"})
    return save(model, path)


@pytest.fixture
def original(tmp_path):
    return exported("a = Mul(x, w)  y = Tanh(a)", tmp_path / "a.onnx")


def test_diff_and_a_repair_name_the_module(cli, original, tmp_path):
    edited = exported("a = Mul(x, w)  y = Sigmoid(a)", tmp_path / "b.onnx")
    assert "at node_1  in encoder/block.1\n" in cli("diff", original, edited).out
    repaired = cli("blame", original, edited, "--fix", "-o", tmp_path / "fixed.onnx").out
    assert "changed  node_1  in encoder/block.1\n" in repaired


def test_the_origin_of_a_nan_names_the_module(cli, tmp_path):
    model = exported("a = Neg(x)  y = Sqrt(a)", tmp_path / "m.onnx")
    assert "at Sqrt node_1  in encoder/block.1\n" in cli("run", model).out


def test_a_finding_names_the_module(cli, tmp_path):
    model = exported("a = Neg(x)  y = Mul(x, w)", tmp_path / "m.onnx")
    assert "Neg node_0  in encoder/block.0\n" in cli("check", model).out


INVENTED = "g (float[batch,3] x) => (float[Concaty_dim_0,6] y) { a = Relu(x)  y = Concat<axis=1>(a, a) }"


def test_a_slice_has_real_symbols_where_it_infers_anyway():
    def symbol(**selection):
        return (
            opscope.extract(parse(INVENTED), **selection)
            .to_onnx()
            .graph.output[0]
            .type.tensor_type.shape.dim[0]
            .dim_param
        )

    assert (symbol(inputs="a"), symbol()) == ("batch", "Concaty_dim_0")


def test_the_viewer_shows_no_invented_symbol():
    site = opscope.view(parse(INVENTED))._site
    assert "float32 ?\\u00d76" in site.page()
    assert "float32 batch\\u00d76" in site.standalone_page()


def test_a_constant_mask_is_no_part_of_the_first_picture():
    model = parse(
        "g (float[N,2] x) => (float[N,2] y) { sizes = Shape(x)  wide = Expand(mask, sizes)  y = Where(wide, x, x) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([[True, False]]), "mask"))
    assert "Expand" not in str(opscope.view(model))
