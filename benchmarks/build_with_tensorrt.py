"""`MODEL ENGINE`: a build with TensorRT-RTX's own bindings and no opscope, with all open sizes at 1."""

import sys
from pathlib import Path

import tensorrt_rtx as trt

logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
parser = trt.OnnxParser(network, logger)
assert parser.parse_from_file(sys.argv[1])
profile = builder.create_optimization_profile()
for tensor in map(network.get_input, range(network.num_inputs)):
    profile.set_shape(tensor.name, *[[max(1, size) for size in tensor.shape]] * 3)
config = builder.create_builder_config()
config.add_optimization_profile(profile)
config.num_compute_capabilities = 1
config.set_compute_capability(trt.ComputeCapability.SM89, 0)
Path(sys.argv[2]).write_bytes(builder.build_serialized_network(network, config))
