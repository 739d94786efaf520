"""Guessing an operator's category from its name, for formats that have no table of operators."""

from __future__ import annotations

import re
from functools import lru_cache

from opscope.graph.categories import Category

_TERMS: dict[Category, str] = {
    "other": "apply assign barrier collective dataset iterator queue reader stats summary tpu writer",
    "container": "tuple tensor-list tensor-array",
    "quantization": "quant quantize quantized dequantize requantize requantization",
    "layer": "conv convolution deconv deconvolution gemm matmul mat-mul matrix-multiply correlation "
    "fully-connected einsum attention rnn lstm gru bidirectional moe =dense =ternary-dense =fc =linear",
    "activation": "activation softmax soft-max relu re-lu leakyrelu prelu elu selu gelu silu swish softplus "
    "softsign tanh sigmoid clip",
    "normalization": "norm normalization normalize lrn",
    "random": "random truncated-normal standard-normal",
    "pooling": "pool pooling maxpool avgpool resize resizing grid-sample affine-grid upsampling up-sampling",
    "reduction": "reduce allreduce cumulative cumsum cumprod argmax arg-max argmin arg-min "
    "=max =min =mean =sum =prod =all =any =variance",
    "logic": "select assert assertion where logical equal less greater",
    "conversion": "reformat cast bitcast astype read-variable",
    "layout": "shuffle concat concatenate concatenation pad padding squeeze unsqueeze identity no-op reverse "
    "reshape ensure-shape transpose permute flatten expand split tile repeat broadcast dropout stop-gradient "
    "crop cropping layout-transform =pack =unpack =stack =unstack",
    "indexing": "gather scatter slice topk top-k nms non-max nonzero non-zero one-hot onehot kv-cache "
    "embedding =take =take-along-axis",
    "math": "elementwise element-wise pointwise point-wise unary scale rescaling rotary add subtract "
    "multiply divide div rsqrt sqrt maximum minimum squared-difference zeros ones =masking =fill =full "
    "=full-like =range =arange =sub =mul =neg =negative =pow =power =square =exp =log =abs =erf =sin =cos "
    "=floor =ceil =round =sign =average =reciprocal =cosh =sinh =erfc =expm =log-p =floor-mod =mul-no-nan",
}
"""The first category with a term that fits wins. A term is words with hyphens between them.

It must be among the name's words or, after `=`, be all of them: `Dense` is a layer, but not `SparseToDense`.
"""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DECORATION = re.compile(r"(?<=\d)[dD](?![a-z])|V(?=\d+$)|_v(?=\d)")
"""The letter in `Conv2D`, `conv2d` or `AddV2`."""


@lru_cache(maxsize=4096)
def guess_category(op: str) -> Category:
    """An operator's category, judged by the words in its name. Frameworks name their operators much alike."""
    bare_name = _DECORATION.sub("", op.rpartition(".")[2].rpartition(">")[2])
    words = "-".join(_WORD.findall(bare_name)).lower()
    for category, terms in _TERMS.items():
        if any(term == f"={words}" or f"-{term}-" in f"-{words}-" for term in terms.split()):
            return category
    return "other"


def guess_kernel_category(kernel: str) -> Category:
    """The category of the main operator in a kernel that TVM has named for all of them: `nn_dense_add`."""
    found = {guess_category(name) for name in (kernel, *kernel.split("_"))} - {"other"}
    return next((category for category in _TERMS if category in found), "other")
