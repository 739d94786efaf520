"""Guessing an operator's category from its name, for formats that have no table of operators."""

from __future__ import annotations

import re
from functools import lru_cache

from opscope.graph.categories import Category

_CATEGORY_PATTERNS: dict[Category, str] = {
    "quantization": "quant",
    "layer": "conv(?!ert)|gemm|matmul|matrixmul|dense|correlation|fullyconnected|einsum|attention|"
    "rnn|lstm|gru|bidirectional|^moe|^fc$|^linear$",
    "activation": "activation|softmax|relu|^(elu|selu|gelu|silu|swish|soft(plus|sign)|tanh|sigmoid|clip.*)$",
    "normalization": "norm(?!al$)|lrn",
    "random": "random|normal$",
    "pooling": "pool|resize|grid|upsampl",
    "reduction": "reduce|cumul|cumsum|^(arg)?(max|min|mean|sum|prod|all|any|variance)$",
    "logic": "select|assert|where|logical|equal$|^(less|greater)",
    "conversion": "reformat|cast|astype|^readvariable",
    "layout": "shuffle|concat|pad|squeeze|identity|noop|reverse|shape$|transpose|permute|flatten|expand|"
    "split|pack$|stack$|tile|repeat|broadcast|dropout|stopgradient|crop|layouttransform",
    "indexing": "gather|scatter|slice|topk|nms|nonmax|nonzero|onehot|kvcache|take|embedding",
    "math": "elementwise|pointwise|unary|scal(e|ing)|^masking$|fill|full|rotary|add|range|zeros|ones|"
    "^(sub|mul|neg|pow|sq|exp|log|abs|erf|sin|cos|floor|ceil|round|sign|average|reciprocal)|div|rsqrt|imum$",
    "container": "tuple|tensorlist|tensorarray",
}
"""Patterns for operator names in lower case, without their prefix and underscores. The first match wins."""


@lru_cache(maxsize=4096)
def guess_category(op: str) -> Category:
    """An operator's category, judged by its name. Frameworks name their operators much alike."""
    bare_name = op.rpartition(".")[2].lower().replace("_", "")
    for category, pattern in _CATEGORY_PATTERNS.items():
        if re.search(pattern, bare_name):
            return category
    return "other"
