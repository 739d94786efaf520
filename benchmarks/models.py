"""The models that the benchmarks use. Each is fetched or made once, into `benchmarks/models/`."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FOLDER = Path(__file__).parent / "models"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def from_hub(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def kokoro() -> Path:
    return from_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")


def piper() -> Path:
    return from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def minilm() -> Path:
    return from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm_int8() -> Path:
    return from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")


def made(name: str, make: Callable[[Path], None]) -> Path:
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        partial = path.with_suffix(".partial")
        make(partial)
        partial.rename(path)
    return path


def export_decoder(model: object, path: Path) -> None:
    import torch

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
            return self.model(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits

    names = ["input_ids", "attention_mask", "logits"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Logits().eval(),
            (torch.ones(2, 8, dtype=torch.long),) * 2,
            str(path),
            input_names=names[:2],
            output_names=names[2:],
            dynamic_axes={name: {0: "batch", 1: "sequence"} for name in names},
            opset_version=17,
            dynamo=False,
        )


def gpt2(repository: str = "openai-community/gpt2") -> Path:
    def make(path: Path) -> None:
        from transformers import GPT2LMHeadModel

        export_decoder(GPT2LMHeadModel.from_pretrained(repository, attn_implementation="eager"), path)

    return made(f"{repository.partition('/')[2]}.onnx", make)


def resnet50() -> Path:
    def make(path: Path) -> None:
        import torch
        from transformers import ResNetForImageClassification

        model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
        names = {"input_names": ["pixel_values"], "output_names": ["logits"]}
        torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), str(path), dynamo=False, **names)

    return made("resnet50.onnx", make)


def export_text_model(model: object, output: str, path: Path) -> None:
    """Export one output of a Hugging Face model that takes padded tokens."""
    import torch

    class OneOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
            return self.model(input_ids=input_ids, attention_mask=attention_mask)[output]

    axes = {name: {0: "batch", 1: "sequence"} for name in ("input_ids", "attention_mask")}
    example = torch.ones(2, 8, dtype=torch.long), torch.tensor([[1] * 8, [1] * 5 + [0] * 3])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            OneOutput().eval(),
            example,
            str(path),
            input_names=list(axes),
            output_names=[output],
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def sst2() -> Path:
    def make(path: Path) -> None:
        from transformers import AutoModelForSequenceClassification

        model = AutoModelForSequenceClassification.from_pretrained(SST2, attn_implementation="eager")
        export_text_model(model, "logits", path)

    return made("sst2.onnx", make)


def t5_encoder() -> Path:
    def make(path: Path) -> None:
        from transformers import T5EncoderModel

        export_text_model(T5EncoderModel.from_pretrained("google/flan-t5-small"), "last_hidden_state", path)

    return made("flan_t5_small_encoder.onnx", make)


def frozen_resnet() -> Path:
    def make(path: Path) -> None:
        import keras
        import tensorflow as tf
        from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

        traced = tf.function(keras.applications.ResNet50(weights=None))
        frozen = convert_variables_to_constants_v2(
            traced.get_concrete_function(tf.TensorSpec((1, 224, 224, 3)))
        )
        path.write_bytes(frozen.graph.as_graph_def().SerializeToString())

    return made("resnet50_frozen.pb", make)


def let_chain(length: int) -> Path:
    lines = "".join(f"  let %v{at + 1} = nn.relu(%v{at});\n" for at in range(length))
    text = f"def @main(%v0: Tensor[(1, 8), float32]) {{\n{lines}  %v{length}\n}}\n"
    return made(f"chain{length}.relay", lambda path: path.write_text(text))


def llama(layers: int = 80, width: int = 64, spread: float = 0.02) -> Path:
    """With seeded random weights. 80 layers are about 18,000 nodes."""

    def make(path: Path) -> None:
        import torch
        from transformers import LlamaConfig, LlamaForCausalLM

        torch.manual_seed(0)
        sizes = {"vocab_size": 512, "hidden_size": width, "intermediate_size": 2 * width}
        sizes |= {"num_hidden_layers": layers, "num_attention_heads": 4, "num_key_value_heads": 2}
        config = LlamaConfig(**sizes, initializer_range=spread, attn_implementation="eager")
        export_decoder(LlamaForCausalLM(config), path)

    return made(f"llama{layers}{f'_{width}' * (width != 64)}.onnx", make)


def llamas(copies: int) -> Path:
    """Several such decoders side by side in one graph, each with its own weights."""

    def make(path: Path) -> None:
        one = onnx.load(llama())
        shared = {value.name: value.name for value in one.graph.input}
        graph = helper.make_graph([], "decoders", one.graph.input, [])
        for copy in range(copies):
            renamed = onnx.compose.add_prefix_graph(
                one.graph, f"/decoder.{copy}/", name_map=dict(shared), rename_inputs=False
            )
            graph.node.extend(renamed.node)
            graph.initializer.extend(renamed.initializer)
            graph.output.extend(renamed.output)
        onnx.save(
            helper.make_model(graph, opset_imports=one.opset_import, ir_version=one.ir_version),
            path,
            "protobuf",
        )

    return made(f"llama80x{copies}.onnx", make)


def perceptron(width: int, external: bool = False) -> Path:
    """Sixteen square layers: the same 32 nodes, whatever the weights' size."""
    name = f"perceptron{width}{'_external' * external}.onnx"

    def make(path: Path) -> None:
        ends = [
            [helper.make_tensor_value_info(end, TensorProto.FLOAT, ["batch", width])] for end in ("h0", "h16")
        ]
        graph = helper.make_graph([], "perceptron", *ends)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        random = np.random.default_rng(0)
        for layer in range(16):
            matrix = random.standard_normal((width, width), np.float32) / np.float32(width**0.5)
            model.graph.initializer.append(numpy_helper.from_array(matrix, f"w{layer}"))
            model.graph.node.append(helper.make_node("MatMul", [f"h{layer}", f"w{layer}"], [f"m{layer}"]))
            model.graph.node.append(helper.make_node("Tanh", [f"m{layer}"], [f"h{layer + 1}"]))
        path.with_name(f"{name}.data").unlink(missing_ok=True)
        onnx.save(model, path, "protobuf", save_as_external_data=external, location=f"{name}.data")

    return made(name, make)


def large_decoder(folder: Path, layers: int = 40, width: int = 2048) -> tuple[Path, Path]:
    """8 GB of random weights, and a model with the same file that reads one from the wrong place."""
    graph = helper.make_graph(
        [], "decoder", [helper.make_tensor_value_info("ids", TensorProto.INT64, [1, "n"])], []
    )
    noise = np.random.default_rng(0).standard_normal(5 * width * width, np.float32)

    def node(op: str, name: str, *inputs: str, **attributes: object) -> str:
        graph.node.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def weight(name: str, rows: int, columns: int, scale: float) -> str:
        tensor = graph.initializer.add(name=name, dims=[rows, columns], data_type=TensorProto.FLOAT)
        tensor.data_location = TensorProto.EXTERNAL
        for key, text in (("location", "weights"), ("offset", file.tell()), ("length", 4 * rows * columns)):
            tensor.external_data.add(key=key, value=str(text))
        file.write(noise[1009 * len(graph.initializer) :][: rows * columns] * np.float32(scale))
        return name

    def linear(name: str, source: str, rows: int, columns: int, gain: float = 1) -> str:
        return node("MatMul", name, source, weight(f"{name}.weight", rows, columns, gain / rows**0.5))

    graph.initializer.append(numpy_helper.from_array(np.ones(width, np.float32), "gain"))
    with open(folder / "weights", "wb") as file:
        state = node("Gather", "embed", weight("table", 1000, width, 1), "ids")
        for at in (f"/layers.{layer}" for layer in range(layers)):
            normal = node("LayerNormalization", f"{at}/norm1", state, "gain")
            query, key, value = (linear(f"{at}/{part}", normal, width, width, 0.15) for part in "qkv")
            scores = node("MatMul", f"{at}/scores", query, node("Transpose", f"{at}/t", key, perm=[0, 2, 1]))
            mixed = node("MatMul", f"{at}/mix", node("Softmax", f"{at}/softmax", scores), value)
            state = node("Add", f"{at}/add1", state, linear(f"{at}/out", mixed, width, width))
            normal = node("LayerNormalization", f"{at}/norm2", state, "gain")
            hidden = node("Gelu", f"{at}/gelu", linear(f"{at}/up", normal, width, 4 * width))
            state = node("Add", f"{at}/add2", state, linear(f"{at}/down", hidden, 4 * width, width, 0.5))
    graph.output.append(helper.make_tensor_value_info(state, TensorProto.FLOAT, [1, "n", width]))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    (folder / "good.onnx").write_bytes(model.SerializeToString())
    offsets = {tensor.name: tensor.external_data[1] for tensor in model.graph.initializer[1:]}
    offsets[f"/layers.{layers // 2}/down.weight"].value = offsets["/layers.0/down.weight"].value
    (folder / "bad.onnx").write_bytes(model.SerializeToString())
    return folder / "good.onnx", folder / "bad.onnx"


def sentences() -> dict[str, np.ndarray]:
    """A padded batch for MiniLM."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(from_hub("Xenova/all-MiniLM-L6-v2", "tokenizer.json")))
    tokenizer.enable_padding(length=32)
    texts = [
        "The cat sat on the mat.",
        "Quantization makes a model smaller, and sometimes it makes it wrong.",
    ]
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    encoded = tokenizer.encode_batch(texts)
    return {name: np.array([getattr(row, field) for row in encoded]) for name, field in fields.items()}


def resnet18_module() -> object:
    """timm's weights, in a module with their names."""
    import torch
    from safetensors.torch import load_file
    from torch import nn

    class Block(nn.Module):
        def __init__(self, before: int, after: int) -> None:
            super().__init__()
            stride = after // before
            self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
            self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
            self.downsample: nn.Module = nn.Identity()
            if stride > 1:
                self.downsample = nn.Sequential(
                    nn.Conv2d(before, after, 1, 2, bias=False), nn.BatchNorm2d(after)
                )

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()

    layers = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64)}
    layers |= {"act": nn.ReLU(), "maxpool": nn.MaxPool2d(3, 2, 1)}
    for number, width in enumerate((64, 128, 256, 512), 1):
        layers[f"layer{number}"] = nn.Sequential(Block(max(64, width // 2), width), Block(width, width))
    layers |= {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    model = nn.Sequential(OrderedDict(layers))
    model.load_state_dict(load_file(from_hub("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval()


def resnet18() -> Path:
    def make(path: Path) -> None:
        import torch

        names = {"input_names": ["pixel_values"], "output_names": ["logits"]}
        torch.onnx.export(resnet18_module(), (torch.zeros(1, 3, 224, 224),), str(path), dynamo=False, **names)

    return made("resnet18.onnx", make)
