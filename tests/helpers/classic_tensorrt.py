"""Classic TensorRT's real bindings, imported over libraries that do nothing. Run it as a script.

Given the folder that the bindings are installed in, it prints their classes' members as JSON, with the flags
that opscope chooses for them. Nothing can be built so, but all names and signatures are the real ones.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

SYMBOLS = """
    _ZN11nvuffparser15createUffParserEv _ZN11nvuffparser8FieldMapC1EPKcPKvNS_9FieldTypeEi
    _ZN14nvcaffeparser117createCaffeParserEv _ZN14nvcaffeparser123shutdownProtobufLibraryEv
    createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
    createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry
    getNvOnnxParserVersion getPluginRegistry initLibNvInferPlugins
"""


def compile_library(source, path):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path], input=source, text=True, check=True
    )
    return path


def describe(folder, major):
    """What the script prints for the bindings in a folder."""
    stub = compile_library(
        "".join(f"long {name}(void) {{ return 0; }}" for name in SYMBOLS.split()), folder / "stub.so"
    )
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser", "nvparsers"):
        (folder / f"lib{name}.so.{major}").symlink_to(stub)
    variables = os.environ | {"LD_LIBRARY_PATH": str(folder)}
    return json.loads(subprocess.check_output([sys.executable, __file__, folder], env=variables))


def members_of(trt):
    """Each name with its documentation, as `Class.member`, or `trt.name` for the module's own."""
    members = {}
    for name in dir(trt):
        members[f"trt.{name}"] = ""
        if isinstance(kind := getattr(trt, name), type):
            for member in dir(kind):
                found = getattr(kind, member, None)
                members[f"{name}.{member}"] = (found.__doc__ or "") if callable(found) else ""
                if isinstance(found, property) and found.fset:
                    members[f"{name}.{member}="] = ""
    return members


def _choices(trt):
    from opscope import OpscopeError
    from opscope.formats.tensorrt import bindings, builder_bindings

    def network(strongly_typed):
        try:
            mask = bindings.network_flags(trt, strongly_typed)
        except OpscopeError as error:
            return str(error)
        return [
            name
            for name, flag in trt.NetworkDefinitionCreationFlag.__members__.items()
            if mask >> int(flag) & 1
        ]

    flags = []
    weakly_typed = SimpleNamespace(get_flag=lambda flag: False)
    config = SimpleNamespace(set_flag=lambda flag: flags.append(flag.name))
    builder_bindings.allow_quantized_layers(trt, weakly_typed, config)
    return {"default": network(False), "strongly_typed": network(True), "quantized": flags}


if __name__ == "__main__":
    sys.path.insert(0, str(Path(sys.argv[1])))
    import tensorrt_bindings

    print(json.dumps({"members": members_of(tensorrt_bindings), "choices": _choices(tensorrt_bindings)}))
