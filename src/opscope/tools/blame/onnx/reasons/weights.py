"""How a candidate's weight differs from the reference's, once its quantization is undone."""

from __future__ import annotations

import numpy as np

from opscope.analysis.roles import weight_behind
from opscope.formats.onnx.operators.operands import int_attribute
from opscope.formats.onnx.operators.quantized import weight_scale
from opscope.graph.dtypes import BITS, dtype_of, is_float, is_integer
from opscope.graph.model import Node, Value
from opscope.runtime.metrics import Array, relative_error
from opscope.runtime.onnx.side import Side
from opscope.tools.blame.result import Reason

_LARGEST = 1 << 27
_SHOWN = 6


def weight_as_used(side: Side, node: Node, value: Value) -> Array | None:
    """The numbers that the node computes with. None if they are too many or cannot be told."""
    stored = weight_behind(value)
    if stored is not None and stored.size > _LARGEST:
        return None
    if node.op == "MatMulNBits" and value is node.inputs[1]:
        return _probe(side, node)
    held = side.observed.evaluate([value], {}, keep=False)[value]
    if not isinstance(held, np.ndarray) or dtype_of(held) not in BITS or held.dtype.kind == "c":
        return None
    if not is_integer(dtype_of(held)) or held.itemsize == 8:
        return held.astype(np.float32) if is_float(dtype_of(held)) else held
    coding = weight_scale(node, value)
    if coding is None:
        return held if node.graph.dialect.float_form(node).op == node.op else None
    found = side.observed.evaluate([given for given in coding if given], {}, keep=False)
    scale, zero = (found[given].astype(np.float32) if given else np.float32(0) for given in coding)
    if "Conv" in node.op or int_attribute(node, "transB"):
        scale, zero = (
            np.reshape(per_channel, (-1,) + (1,) * (held.ndim - 1)) for per_channel in (scale, zero)
        )
    return np.asarray((held.astype(np.float32) - zero) * scale)


def stored_bits(node: Node, value: Value) -> int:
    stored = weight_behind(value)
    return int_attribute(node, "bits") or BITS.get(stored.dtype if stored else "", 32)


def compare_weights(name: str, ours: Array, theirs: Array, bits: int, local_error: float) -> Reason | None:
    """`bits` is the candidate's precision, which accounts for some difference."""
    if ours.size == theirs.size and np.squeeze(ours).shape == np.squeeze(theirs).shape:
        theirs = theirs.reshape(ours.shape)
    error = relative_error(ours, theirs, spare_masks=True)
    if error < 1e-6:
        return None
    rounding = 0.25 if bits <= 4 else 0.06 if bits <= 8 else 0.005 if bits <= 16 else 0
    if bits == 8 and ours.size > _SHOWN:
        rounding = max(rounding, _error_of_one_scale(ours))
    if ours.size <= _SHOWN and theirs.size <= _SHOWN and error > rounding:
        return Reason("weight", f"the constant {name} is {_listed(theirs)}, not {_listed(ours)}")
    if how := _how_changed(ours, theirs, error):
        return Reason("weight", f"the weight {name} {how}")
    if error > rounding:
        return Reason("weight", f"the weight {name} differs by {error:.2g}")
    if error > local_error / 2:
        return Reason("rounding", f"{bits} bits change the weight {name} by {error:.2g}")
    return None


def _error_of_one_scale(weight: Array) -> float:
    """The most that 8 bits plausibly cost if the largest value sets the step for all."""
    step, norm = float(np.abs(weight).max()) / 127, float(np.linalg.norm(weight))
    return 1.1 * step * float((weight.size / 12) ** 0.5) / norm if 0 < norm < np.inf else 0


def _how_changed(ours: Array, theirs: Array, error: float) -> str | None:
    if ours.ndim >= 2 and 3 * relative_error(np.swapaxes(ours, -1, -2), theirs) < error:
        return "is transposed"
    if ours.shape != theirs.shape:
        return f"has the shape {list(theirs.shape)}, not {list(ours.shape)}"
    if lost := int((~np.isfinite(theirs) & np.isfinite(ours)).sum()):
        return f"holds {lost:,} NaN or inf"
    if not np.isfinite(ours).all():
        return None
    if not theirs.any():
        return "is all zeros"
    ours, theirs = ours.astype(np.float32, copy=False), theirs.astype(np.float32, copy=False)
    if factor := scaled_by(ours, theirs):
        return f"is scaled by {factor:.3g}"
    difference = theirs - ours
    shift = float(difference.mean())
    if 2 * relative_error(ours, theirs - shift) < error:
        return f"is shifted by {shift:.3g}"
    if (changed := int(np.count_nonzero(difference))) <= _SHOWN:
        return f"differs in {changed} of {ours.size:,} elements"
    for axis in (axis for axis, length in enumerate(ours.shape) if length >= 8):
        shares = np.square(np.moveaxis(difference, axis, 0)).reshape(ours.shape[axis], -1).sum(1, np.float64)
        odd = np.flatnonzero(shares > 30 * np.median(shares))
        if len(odd) and shares[odd].sum() > 0.8 * shares.sum():
            places = ", ".join(map(str, odd[:_SHOWN])) + ", …" * (len(odd) > _SHOWN)
            return f"differs at {places} along axis {axis}"
    return None


def scaled_by(ours: Array, theirs: Array) -> float | None:
    """The factor that explains most of the difference, if one does."""
    wide = ours.astype(np.float64).ravel()
    with np.errstate(all="ignore"):
        factor = float(wide @ theirs.ravel().astype(np.float64) / (wide @ wide))
    if not np.isfinite(factor) or not factor:
        return None
    left = relative_error(wide * factor, theirs.ravel().astype(np.float64))
    return factor if left < 0.3 and 2 * left < abs(1 / factor - 1) else None


def _probe(side: Side, node: Node) -> Array | None:
    """A packed matrix is what the node makes of the identity."""
    given, result, rows = node.inputs[0], node.writes()[0], int_attribute(node, "K")
    if given is None or rows * max(rows, int_attribute(node, "N")) > _LARGEST:
        return None
    dtype = "float32" if side.widened else given.type.dtype or "float32"
    probe = np.eye(rows + 1, rows, dtype=dtype)  # the last row of zeros shows a bias
    found = side.observed.evaluate([result], {given: probe}, keep=False)[result].astype(np.float32)
    return np.asarray(found[:-1] - found[-1])


def _listed(held: Array) -> str:
    numbers = [f"{number:.6g}" for number in held.ravel().tolist()]
    return numbers[0] if len(numbers) == 1 else f"[{', '.join(numbers)}]"
