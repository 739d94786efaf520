"""`opscope inspect` beside `polygraphy inspect model`. Prints Markdown."""

import models
from measure import compare, describe_machine, heading, row, verdict

import opscope


def against_polygraphy() -> None:
    heading("Model", "opscope", "Polygraphy", "Faster", "Memory", "Target")
    for label, path, speed, memory in (
        ("Kokoro, 326 MB", models.kokoro(), 8, 10),
        ("Llama, 18,000 nodes", models.llama(), 4, 0),
    ):
        ours, theirs = compare(
            ["opscope", "inspect", path], ["polygraphy", "inspect", "model", path], repeats=15
        )
        faster, smaller = theirs.seconds / ours.seconds, theirs.megabytes / ours.megabytes
        target = verdict(faster >= speed and smaller >= memory, f"{speed}×" + f", 1/{memory}" * bool(memory))
        row(label, ours, theirs, f"{faster:.1f}×", f"1/{smaller:.1f}", target)


def frozen_graph() -> None:
    path = models.frozen_resnet()
    peer = ["polygraphy", "inspect", "model", path, "--model-type", "frozen"]
    ours, theirs = compare(["opscope", "inspect", path], peer, repeats=3)
    faster = theirs.seconds / ours.seconds
    heading("Frozen TensorFlow graph", "opscope", "Polygraphy", "Faster", "Target")
    row("ResNet-50, 103 MB", ours, theirs, f"{faster:.1f}×", verdict(faster >= 10, "10×"))


def growing_let_chain() -> None:
    counts = (1, 2000, 20_000, 200_000)
    start, *usages = compare(*(["opscope", "inspect", models.let_chain(n)] for n in counts), repeats=3)
    each = [(usage.seconds - start.seconds) / count * 1e6 for usage, count in zip(usages, counts[1:])]
    heading("Bindings in Relay text", "opscope", "Each, after start-up", "Target")
    for count, usage, microseconds in zip(counts[1:], usages, each):
        row(f"{count:,}", usage, f"{microseconds:.0f} µs", verdict(microseconds < 1.5 * each[0], "linear"))


def growing_graph() -> None:
    paths = [models.llamas(copies) for copies in (1, 3, 10)]
    counts = [len(opscope.load(path).graph.nodes) for path in paths]
    start, *usages = compare(*(["opscope", "inspect", path] for path in [models.perceptron(256), *paths]))
    each = [(usage.seconds - start.seconds) / count * 1e6 for usage, count in zip(usages, counts)]
    heading("Nodes", "opscope", "Per node, after start-up", "Target")
    for count, usage, microseconds in zip(counts, usages, each):
        row(f"{count:,}", usage, f"{microseconds:.1f} µs", verdict(microseconds < 1.3 * each[0], "linear"))


def growing_weights() -> None:
    paths = [
        models.perceptron(256),
        models.perceptron(2048),
        models.perceptron(5600),
        models.perceptron(7000, True),
    ]
    heading("Weights", "inspect", "inspect --show weights", "Target")
    first = None
    for path in paths:
        plain, streamed = compare(
            ["opscope", "inspect", path], ["opscope", "inspect", path, "--show", "weights"], repeats=3
        )
        first = first or plain
        summary = opscope.summarize(path)
        label = f"{summary.weight_bytes / 1e6:,.0f} MB" + " external" * bool(summary.external_data)
        row(label, plain, streamed, verdict(plain.megabytes < 1.1 * first.megabytes, "flat memory"))


if __name__ == "__main__":
    describe_machine("opscope", "polygraphy", "onnx", "protobuf", "tensorflow-cpu")
    against_polygraphy()
    frozen_graph()
    growing_let_chain()
    growing_graph()
    growing_weights()
