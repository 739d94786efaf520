"""Every name that we use of TensorRT, against the real bindings of each major version."""

import ast
import re
import sys

import pytest
from classic_tensorrt import describe, members_of
from support import ROOT, installed_apart, needs_tensorrt

pytestmark = [needs_tensorrt, pytest.mark.real_models]

RELEASES = {"10": "tensorrt-cu12-bindings==10.16.1.11", "11": "tensorrt-cu12-bindings==11.4.0.106"}
if sys.version_info < (3, 12):  # it has no newer wheel
    RELEASES["8"] = "tensorrt-bindings==8.6.1"
USED = {
    "8 10 11 rtx": """
        trt: Builder BuilderFlag DataType Dims ILayer ILogger LayerInformationFormat NetworkDefinitionCreationFlag
            OnnxParser OnnxParserFlag Permutation ProfilingVerbosity Runtime TensorFormat Weights
            init_libnvinfer_plugins get_plugin_registry
        ProfilingVerbosity: DETAILED
        LayerInformationFormat: JSON
        OnnxParserFlag: NATIVE_INSTANCENORM
        ILogger: Severity ERROR VERBOSE
        Builder: build_serialized_network create_builder_config create_network create_optimization_profile
        IBuilderConfig: add_optimization_profile create_timing_cache set_timing_cache set_flag profiling_verbosity=
        ITimingCache: serialize
        IOptimizationProfile: set_shape set_shape_input
        IPluginRegistry: load_library
        INetworkDefinition: builder name get_layer get_input get_output num_layers num_inputs num_outputs
        ILayer: name type metadata get_input get_output num_inputs num_outputs
        IConvolutionLayer: kernel_size_nd num_output_maps
        IPluginV2: plugin_type
        ITensor: name shape dtype allowed_formats= get_dimension_name is_network_input is_shape_tensor
        Weights: dtype size
        OnnxParser: parse parse_from_file set_flag clear_flag get_error num_errors
        ParserError: desc node
        Runtime: deserialize_cuda_engine engine_host_code_allowed= load_runtime
        ICudaEngine: create_engine_inspector num_io_tensors num_optimization_profiles get_tensor_name get_tensor_mode
            get_tensor_shape get_tensor_dtype get_tensor_format get_tensor_profile_shape is_shape_inference_io
        EngineInspector: get_engine_information""",
    "8": """
        ICudaEngine: num_bindings max_batch_size binding_is_input is_shape_binding get_binding_name get_binding_shape
            get_binding_dtype get_binding_format get_profile_shape get_profile_shape_input""",
    "8 10": """
        BuilderFlag: FP16 INT8
        NetworkDefinitionCreationFlag: EXPLICIT_BATCH
        IPluginRegistry: plugin_creator_list
        ILayer: precision= precision_is_set
        ITensor: dtype=
        ICudaEngine: device_memory_size has_implicit_batch_dimension""",
    "10 11 rtx": """
        trt: IProgressMonitor IAttentionInputLayer
        NetworkDefinitionCreationFlag: STRONGLY_TYPED
        IProgressMonitor: phase_start step_complete phase_finish
        IBuilderConfig: progress_monitor=
        IPluginRegistry: all_creators
        INetworkDefinition: get_flag mark_debug is_debug_tensor mark_unfused_tensors_as_debug_tensors
        IAttentionInputLayer: attention
        IAttention: decomposable=
        ParserError: node_name node_operator local_function_stack
        ICudaEngine: device_memory_size_v2 get_tensor_profile_values""",
    "rtx": """
        trt: ComputeCapability
        IBuilderConfig: set_compute_capability num_compute_capabilities=""",
}
"""By the versions that have them. A name that ends with `=` is set, too."""
NOT_TENSORRTS = "ParserError append clear device_memory flags format max message min nbytes op opt pop read warnings weights"
"""Names that our code uses of other objects, and that TensorRT happens to have."""
SOURCES = """formats/tensorrt/*bindings.py formats/tensorrt/network*.py formats/tensorrt/live_engine.py
    runtime/tensorrt/parsing.py runtime/tensorrt/profile.py tools/build/method.py"""


def used_names():
    for versions, text in USED.items():
        for word in text.split():
            if word.endswith(":"):
                owner = word[:-1]
            else:
                yield f"{owner}.{word}", versions.split()


@pytest.fixture(scope="module")
def classic(tmp_path_factory):
    return {
        major: describe(installed_apart(requirement, tmp_path_factory.mktemp(f"tensorrt{major}")), major)
        for major, requirement in RELEASES.items()
    }


@pytest.fixture(scope="module")
def members(classic):
    import tensorrt_rtx

    return {"rtx": members_of(tensorrt_rtx)} | {major: found["members"] for major, found in classic.items()}


def test_each_name_is_in_just_the_versions_that_we_expect(members):
    for name, versions in used_names():
        assert {version for version in members if name in members[version]} == set(versions) & set(members), (
            name
        )


def test_the_table_has_what_the_source_uses_and_nothing_else(members):
    attributes, words = set(), set()
    for path in (path for pattern in SOURCES.split() for path in (ROOT / "src/opscope").glob(pattern)):
        text = path.read_text(encoding="utf-8")
        attributes |= {node.attr for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Attribute)}
        words |= set(re.findall(r"\w+", text))
    listed = {name.partition(".")[2].rstrip("=") for name, _ in used_names()}
    real = {name.partition(".")[2] for found in members.values() for name in found if "__" not in name}
    assert attributes & real <= listed | set(NOT_TENSORRTS.split())
    assert listed <= words


@pytest.mark.parametrize(
    ("method", "kinds"),
    [
        ("ICudaEngine.get_tensor_profile_shape", ["str", "int"]),
        ("ICudaEngine.get_tensor_profile_values", ["int", "str"]),
        ("ICudaEngine.get_profile_shape_input", ["int", "int"]),
        ("ICudaEngine.get_profile_shape", ["int", "int"]),
        ("IBuilderConfig.set_timing_cache", ["ITimingCache", "bool"]),
    ],
)
def test_the_order_of_arguments(method, kinds, members):
    for found in members.values():
        if method in found:
            signature = re.search(r"\(self: [\w.]+, (.*?)\) ->", found[method])[1]
            types = [kind.rpartition(".")[2] for kind in re.findall(r"\w+: ([\w.]+)", signature)]
            assert ["int" if kind == "SupportsInt" else kind for kind in types] == kinds


def test_the_flags_for_each_version(classic):
    both = ["EXPLICIT_BATCH", "STRONGLY_TYPED"]
    expected = {
        "8": (["EXPLICIT_BATCH"], "TensorRT 8.6.1 is too old for `strongly_typed=True`", ["INT8"]),
        "10": (["EXPLICIT_BATCH"], both, []),
        "11": (["STRONGLY_TYPED"], ["STRONGLY_TYPED"], []),
    }
    for major, found in classic.items():
        assert tuple(found["choices"].values()) == expected[major]
