"""Categories that are guessed from operators' names."""

import pytest

from opscope.formats.op_categories import guess_category, guess_kernel_category

NAMES = {
    "layer": "Conv2D Conv2DBackpropInput DepthwiseConv2dNative BatchMatMulV2 CudnnRNNV3 Dense relax.nn.conv2d_transpose CaskConvolution MATRIX_MULTIPLY",
    "activation": "Relu6 LeakyReLU PReLU relax.nn.gelu_tanh SOFTMAX CudaSoftMax ClipByValue",
    "normalization": "FusedBatchNormV3 nn.layer_norm LRN",
    "random": "StatelessRandomNormalV2 TruncatedNormal",
    "pooling": "MaxPool UpSampling2D nn.global_avg_pool2d",
    "reduction": "Mean ArgMax Cumsum",
    "layout": "BroadcastTo ConcatV2 ZeroPadding2D Pack",
    "indexing": "TopKV2 StridedSlice NonMaxSuppressionV5",
    "math": "AddV2 BiasAdd RealDiv PointWiseV2 ELEMENTWISE",
    "quantization": "FakeQuantWithMinMaxVars qnn.requantize",
    "container": "TensorListGather",
    "other": "Substr Multinomial MultiDeviceIterator SparseToDense MutableDenseHashTable RegexFullMatch PaddedBatchDataset BoostedTreesMakeQuantileSummaries ResourceApplyAddSign Custom>Forecast",
}


@pytest.mark.parametrize("category", NAMES)
def test_whole_words_decide(category):
    assert {name: guess_category(name) for name in NAMES[category].split()} == dict.fromkeys(
        NAMES[category].split(), category
    )


def test_a_kernel_has_that_of_its_main_operator():
    kernels = {
        "fused_nn_dense_add": "layer",
        "fused_conv2d_relu1": "layer",
        "mean1": "reduction",
        "take_add": "indexing",
    }
    assert {name: guess_kernel_category(name) for name in kernels} == kernels
