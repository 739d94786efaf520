"""Exits with 1 if TensorRT-RTX does not parse the given model."""

import sys

import tensorrt_rtx as trt

logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
network = trt.Builder(logger).create_network(0)
parser = trt.OnnxParser(network, logger)
if not parser.parse_from_file(sys.argv[1]):
    sys.exit(str(parser.get_error(0)))
