"""Small networks, parsed by real TensorRT."""

from support import parse

SHAPED = """g (float[N,4] x, int64[2] sizes, int64 limit, int64[3] data) => (float[A,B] y, int64[C] r, int64[3] d) {
    y = Reshape(x, sizes) zero = Constant<value=int64{0}>() one = Constant<value=int64{1}>() r = Range(zero, limit, one) d = Neg(data) }"""


def parsed(text):
    import tensorrt_rtx as trt

    from opscope.formats.tensorrt.bindings import logger_of

    builder = trt.Builder(logger_of(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger_of(trt))
    assert parser.parse(parse(text).SerializeToString())
    return builder, network
