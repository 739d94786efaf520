"""Stand-ins for a deserialized engine, which takes a GPU. A test holds their names to the real bindings."""

import json

import tensorrt_rtx as trt

TENSORS = {
    "images": ((-1, 3, 8, 8), trt.DataType.HALF, trt.TensorFormat.HWC8, trt.TensorIOMode.INPUT),
    "size": ((2,), trt.DataType.INT64, trt.TensorFormat.LINEAR, trt.TensorIOMode.INPUT),
    "scores": ((-1, 5), trt.DataType.FLOAT, trt.TensorFormat.LINEAR, trt.TensorIOMode.OUTPUT),
}
NAMES = list(TENSORS)
LAYER = {
    "Name": "conv + relu",
    "LayerType": "CaskConvolution",
    "Inputs": [{"Name": "images", "Dimensions": [-1, 3, 8, 8], "Format/Datatype": "Half"}],
    "Outputs": [{"Name": "scores", "Dimensions": [-1, 5], "Format/Datatype": "Float"}],
}


class Inspector:
    def get_engine_information(self, format):
        assert format == trt.LayerInformationFormat.JSON
        return json.dumps({"Layers": [LAYER], "Bindings": NAMES})


class Engine:
    """TensorRT 10 and later."""

    device_memory_size_v2 = 4096
    num_io_tensors = 3
    num_optimization_profiles = 2

    def get_tensor_name(self, index):
        return NAMES[index]

    def get_tensor_shape(self, name):
        return trt.Dims(TENSORS[name][0])

    def get_tensor_dtype(self, name):
        return TENSORS[name][1]

    def get_tensor_format(self, name):
        return TENSORS[name][2]

    def get_tensor_mode(self, name):
        return TENSORS[name][3]

    def is_shape_inference_io(self, name):
        return name == "size"

    def get_tensor_profile_shape(self, name: str, profile: int):
        assert name == "images"
        return [trt.Dims((batch + 10 * profile, 3, 8, 8)) for batch in (1, 2, 4)]

    def get_tensor_profile_values(self, profile: int, name: str):
        assert name == "size"
        return [[1, 1], [2, 2], [3, 3 + profile]]

    def create_engine_inspector(self):
        return Inspector()


class OldEngine:
    """TensorRT 8, where each profile repeats the bindings."""

    device_memory_size = 4096
    has_implicit_batch_dimension = False
    max_batch_size = 1
    num_bindings = 6
    num_optimization_profiles = 2

    def get_binding_name(self, index):
        return NAMES[index % 3] + " [profile 1]" * (index > 2)

    def get_binding_shape(self, index):
        return trt.Dims(TENSORS[NAMES[index]][0])

    def get_binding_dtype(self, index):
        return TENSORS[NAMES[index]][1]

    def get_binding_format(self, index):
        return TENSORS[NAMES[index]][2]

    def binding_is_input(self, index):
        return index % 3 < 2

    def is_shape_binding(self, index):
        return index % 3 == 1

    def get_profile_shape(self, profile, index):
        assert index == 3 * profile
        return Engine().get_tensor_profile_shape("images", profile)

    def get_profile_shape_input(self, profile, index):
        assert index == 3 * profile + 1
        return Engine().get_tensor_profile_values(profile, "size")


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, plan):
        assert plan.startswith(b"ftrt")
        return Engine()


class VersionCompatibleRuntime(Runtime):
    """For an engine that needs a lean runtime: the one inside it, or one from a file."""

    engine_host_code_allowed = False

    def __init__(self, logger):
        self._logger = logger

    def load_runtime(self, path):
        return Runtime(self._logger)

    def deserialize_cuda_engine(self, plan):
        if self.engine_host_code_allowed:
            return Engine()
        message = (
            "Cannot deserialize engine with lean runtime since IRuntime::getEngineHostCodeAllowed() is false."
        )
        self._logger.log(trt.ILogger.ERROR, message)
        return None
