"""The category of each operator that we know: ONNX's own and ONNX Runtime's common ones."""

from __future__ import annotations

from opscope.graph.categories import Category

KNOWN_DOMAINS = frozenset(
    ("", "ai.onnx", "ai.onnx.ml", "ai.onnx.preview", "com.microsoft", "com.microsoft.nchwc")
)
"""The domains that `CATEGORIES` applies to. In any other, a familiar name may mean anything."""

_OPERATORS: dict[Category, str] = {
    "layer": """
        Attention CausalConvWithState Conv ConvInteger ConvTranspose DeformConv Einsum FlexAttention GRU Gemm
        GroupedMatMul LSTM LinearAttention MatMul MatMulInteger QLinearConv QLinearMatMul RNN
        LinearClassifier LinearRegressor SVMClassifier SVMRegressor
        TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor
        DecoderMaskedMultiHeadAttention DynamicQuantizeLSTM DynamicQuantizeMatMul FusedConv FusedGemm
        FusedMatMul GemmFastGelu GemmFloat8 GroupQueryAttention MatMulBnb4 MatMulIntegerToFloat MatMulNBits
        MoE MultiHeadAttention NhwcConv PackedAttention PackedMultiHeadAttention PagedAttention QAttention
        QGemm QMoE SparseAttention TransposeMatMul
    """,
    "activation": """
        Celu Clip Elu GeGLU Gelu HardSigmoid HardSwish Hardmax LeakyRelu LogSoftmax Mish PRelu Relu Selu
        Shrink Sigmoid Softmax Softplus Softsign SwiGLU Swish Tanh ThresholdedRelu
        BiasGelu BiasSoftmax BiasSplitGelu FastGelu QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QuickGelu
    """,
    "normalization": """
        BatchNormalization GroupNormalization InstanceNormalization LRN LayerNormalization LpNormalization
        MeanVarianceNormalization RMSNormalization Normalizer Scaler
        EmbedLayerNormalization GroupNorm QEmbedLayerNormalization SimplifiedLayerNormalization
        SkipGroupNorm SkipLayerNormalization SkipSimplifiedLayerNormalization
    """,
    "pooling": """
        AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample LpPool MaxPool MaxRoiPool
        MaxUnpool Resize RoiAlign Upsample NhwcMaxPool QLinearAveragePool QLinearGlobalAveragePool
    """,
    "reduction": """
        ArgMax ArgMin CumProd CumSum Det LogCumSumExp NegativeLogLikelihoodLoss ReduceL1 ReduceL2
        ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
        SoftmaxCrossEntropyLoss QLinearReduceMean
    """,
    "math": """
        Abs Acos Acosh Add AffineGrid Asin Asinh Atan Atanh BlackmanWindow Ceil Cos Cosh DFT Div Erf Exp Expm1
        Floor HammingWindow HannWindow Log Log1p Max Mean MelWeightMatrix Min Mod Mul Neg Pow Range
        Reciprocal RotaryEmbedding Round STFT Sign Sin Sinh Sqrt Sub Sum Tan ConstantOfShape
        Binarizer Imputer BiasAdd QLinearAdd QLinearMul
    """,
    "logic": """
        And BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Equal Greater GreaterOrEqual IsInf IsNaN
        Less LessOrEqual Not Or Where Xor QLinearWhere
    """,
    "layout": """
        CenterCropPad Col2Im Concat DepthToSpace Dropout Expand Flatten Identity Pad Reshape ReverseSequence
        SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze FeatureVectorizer
        QLinearConcat ReorderInput ReorderOutput MemcpyFromHost MemcpyToHost
    """,
    "indexing": """
        Compress Gather GatherElements GatherND NonMaxSuppression NonZero OneHot Scatter ScatterElements
        ScatterND Slice TensorScatter TopK Unique ArrayFeatureExtractor OneHotEncoder GatherBlockQuantized
    """,
    "conversion": "BitCast Cast CastLike ImageDecoder Pack Unpack CastMap CategoryMapper LabelEncoder",
    "quantization": "DequantizeLinear DequantizePacked DynamicQuantizeLinear QuantizeLinear",
    "container": """
        ConcatFromSequence Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct
        SequenceEmpty SequenceErase SequenceInsert SequenceLength SplitToSequence DictVectorizer ZipMap
    """,
    "text": "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer Tokenizer",
    "control": "If Loop Scan SequenceMap BeamSearch GreedySearch Sampling WhisperBeamSearch",
    "random": "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    "constant": "Constant",
    "shape": "EyeLike Shape Size",
}
CATEGORIES: dict[str, Category] = {
    op: category for category, names in _OPERATORS.items() for op in names.split()
}

WITHOUT_GRAPHS = frozenset(
    op for op, category in CATEGORIES.items() if category != "control" and op != "FlexAttention"
)
"""The operators that never have a subgraph, so that the reader need not look at their attributes."""
