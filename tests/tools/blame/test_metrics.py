"""Task metrics, data sets, language models, and blame as a gate. numpy on ONNX Runtime's outputs is the oracle."""

import json
import tracemalloc

import numpy as np
import pytest
from conversions import copied, four_bit
from support import EXAMPLE, FAULTY, parse, plain_run, save, with_weights

import opscope

RANDOM = np.random.default_rng(0)
W = np.float32(RANDOM.normal(size=(8, 5)))
NOISY = W + np.float32(RANDOM.normal(size=W.shape) / 3)
SAMPLES = [
    {
        "x": np.float32(RANDOM.normal(size=(2, length, 8))),
        "mask": np.int64(np.arange(length) < [[length], [2]]),
    }
    for length in range(3, 15)
]


def tagger(weight, tail="logits = Identity(a)"):
    graph = f"g (float[B,T,8] x, int64[B,T] mask) => (float[B,T,5] logits) {{ a = MatMul(x, w) {tail} }}"
    return with_weights(parse(graph), w=weight)


def softmax(logits):
    powers = np.exp(logits.astype(np.float64))
    return powers / powers.sum(-1, keepdims=True)


def largest_difference(expected, actual):
    return np.abs(expected - actual).max()


LOSSES = {
    "top1": lambda e, a: e.argmax(-1) != a.argmax(-1),
    "kl": lambda e, a: (softmax(e) * np.log(softmax(e) / softmax(a))).sum(-1),
    "cosine": lambda e, a: 1 - (e * a).sum(-1) / np.linalg.norm(e, axis=-1) / np.linalg.norm(a, axis=-1),
    largest_difference: lambda e, a: np.array([largest_difference(e, a)]),
}


@pytest.mark.parametrize("mask", [None, "mask"])
@pytest.mark.parametrize("metric", LOSSES)
def test_the_error_is_the_pooled_loss(metric, mask):
    losses = []
    for sample in SAMPLES:
        counted = (sample["mask"] != 0) | (mask is None)
        losses.append(LOSSES[metric](*(plain_run(tagger(w), sample)["logits"][counted] for w in (W, NOISY))))
    pooled = np.concatenate(losses).mean()
    result = opscope.blame(tagger(W), tagger(NOISY), inputs=SAMPLES, metric=metric, mask=mask)
    assert result.error == pytest.approx(pooled, rel=1e-4)
    assert result.to_dict()["metric"] == getattr(metric, "__name__", metric)
    means = [loss.mean() for loss in losses]
    assert [means[sample] for sample in result.worst_samples] == pytest.approx(sorted(means)[:-6:-1])
    searched = np.concatenate([losses[sample] for sample in result.searched_samples]).mean()
    assert (result.culprits[0].nodes, result.culprits[0].effect) == (["a"], pytest.approx(searched, rel=1e-4))
    assert opscope.blame(
        tagger(W), tagger(NOISY), inputs=SAMPLES, metric=metric, mask=mask, tolerance=1.001 * pooled
    ).match


def test_probabilities_get_no_second_softmax():
    as_logits, as_probabilities = (
        opscope.blame(tagger(W, tail), tagger(NOISY, tail), inputs=SAMPLES, metric="kl").error
        for tail in ("logits = Identity(a)", "logits = Softmax(a)")
    )
    assert as_probabilities == pytest.approx(as_logits, rel=1e-3)


@pytest.mark.parametrize(
    ("shape", "tail", "labels"),
    [
        ((50, 1), "y = Identity(a)", lambda y: y > 0),
        ((50, 1), "y = Sigmoid(a)", lambda y: y > 0.5),
        ((50, 1), "s = Sigmoid(a) y = Clip(s)", lambda y: y > 0.5),
        ((2, 5, 9), "y = Softmax<axis=1>(a)", lambda y: y.argmax(1)),
        ((2, 21, 12, 16), "y = Identity(a)", lambda y: y.argmax(1)),
        ((2, 1, 12, 16), "y = Identity(a)", lambda y: y > 0),
        ((2, 5, 6, 6), "y = Identity(a)", lambda y: y.argmax(1)),
        ((2, 6, 6, 5), "y = Identity(a)", lambda y: y.argmax(3)),
        ((20, 5, 1, 1), "y = Identity(a)", lambda y: y.argmax(1)),
        ((50, 5), "y = ArgMax<axis=1>(a)", lambda y: y),
    ],
)
def test_labels_of_any_form(shape, tail, labels):
    dtype = "int64" if "ArgMax" in tail else "float"
    graph = f"g (float[{','.join(map(str, shape))}] x) => ({dtype}[] y) {{ a = Add(x, b) {tail} }}"
    models = [with_weights(parse(graph), b=np.float32(RANDOM.normal(size=shape) * size)) for size in (0, 0.7)]
    sample = {"x": np.float32(RANDOM.normal(size=shape))}
    changed = np.not_equal(*(labels(plain_run(one, sample)["y"]) for one in models)).mean()
    assert 0 < changed == pytest.approx(opscope.blame(*models, inputs=sample, metric="top1").error)


def test_the_metric_decides_which_culprit_is_first():
    """One fault adds much to all logits, which changes no label. The other is small and does."""

    def make(shift, weight):
        return with_weights(tagger(weight, "logits = Add(a, shift)"), shift=np.float32(shift))

    for metric, first in (("l2", "logits"), ("top1", "a"), ("kl", "a")):
        assert opscope.blame(make(0, W), make(5, NOISY), inputs=SAMPLES, metric=metric).culprits[0].nodes == [
            first
        ]


@pytest.mark.parametrize("metric", LOSSES)
def test_nan_in_one_sample_is_not_averaged_away(metric):
    root = tagger(W, "b = Abs(a) c = Div(b, b) logits = Mul(a, c)")
    samples = [*SAMPLES, SAMPLES[0] | {"x": 0 * SAMPLES[0]["x"]}]
    result = opscope.blame(tagger(W), root, inputs=samples, metric=metric, tolerance=0.5)
    assert (result.match, result.error, result.worst_samples) == (False, np.inf, [12])


def test_top1_is_given_unasked():
    models = (with_weights(tagger(w, "logits = Add(a, shift)"), shift=np.float32(-100)) for w in (W, NOISY))
    same = np.concatenate(
        [
            np.equal(*(plain_run(tagger(w), s)["logits"].argmax(-1).ravel() for w in (W, NOISY)))
            for s in SAMPLES
        ]
    )
    result = opscope.blame(*models, inputs=SAMPLES, tolerance=0.05)
    assert (result.match, result.totals[0].top1_agreement) == (True, pytest.approx(same.mean()))
    assert f"{same.sum()} of {same.size}" in str(result) and "`metric='top1'`" in result.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "top5"}, "Choose from: l2, top1, kl, cosine"),
        ({"metric": "kl", "atol": 1}, "do not go with `metric=`"),
        ({"metric": lambda e, a: e - a}, "must return one number"),
        ({"metric": np.allclose}, "must be a loss"),
        ({"mask": "*"}, "must be one input"),
        ({"verdict_only": True, "save_repro": "bug"}, "needs the search"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(opscope.OpscopeError, match=message):
        opscope.blame(tagger(W), tagger(NOISY), **options)


def test_samples_are_not_kept_and_may_share_a_buffer():
    def samples():
        x = np.empty((1, 2000, 8), np.float32)
        for number in range(1000):
            x[:] = 0 if number != 500 else 1
            yield {"x": x, "mask": np.ones((1, 2000), np.int64)}

    tracemalloc.start()
    result = opscope.blame(tagger(W), tagger(NOISY), inputs=samples())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.samples, len(result.outputs), result.searched_samples) == (1000, 1000, [500])
    assert peak < 40e6  # all inputs and outputs are 160 MB


def test_a_data_set_as_a_folder_or_one_archive(tmp_path):
    (tmp_path / "data").mkdir()
    for number, sample in enumerate(SAMPLES):
        np.savez(tmp_path / "data" / f"sample{number}.npz", **sample)
    np.savez(
        tmp_path / "all.npz", **{f"sample.{n}/{k}": v for n, s in enumerate(SAMPLES) for k, v in s.items()}
    )
    expected = opscope.blame(tagger(W), tagger(NOISY), inputs=SAMPLES).outputs
    for path in ("data", "all.npz"):
        assert opscope.blame(tagger(W), tagger(NOISY), load_inputs=tmp_path / path).outputs == expected


LAYERS = range(8)
DECODER_WEIGHTS = {
    "tokens": np.float32(RANDOM.normal(size=(50, 32))),
    "places": np.float32(RANDOM.normal(size=(64, 32))),
    "head": np.float32(RANDOM.normal(size=(32, 50))),
    **{f"k{layer}": np.float32(RANDOM.normal(size=(32, 32))) for layer in LAYERS},
}


def decoder(**changes):
    """Its logits have a large mean, like GPT-2's."""
    inputs = "".join(f", float[batch,past,32] past_{layer}" for layer in LAYERS)
    outputs = "".join(f", float[batch,total,32] present_{layer}" for layer in LAYERS)
    caches = " ".join(
        f"key{n} = MatMul(h, k{n}) present_{n} = Concat<axis=1>(past_{n}, key{n})" for n in LAYERS
    )
    signature = f"(int64[batch,length] input_ids, int64[batch,length] position_ids, int64[batch,total] attention_mask{inputs})"
    body = "t = Gather(tokens, input_ids) p = Gather(places, position_ids) h = Add(t, p) lm_head = MatMul(h, head) s = Mul(mean, one) logits = Add(lm_head, s)"
    weights = DECODER_WEIGHTS | {"mean": np.float32(-300), "one": np.float32(1)} | changes
    return with_weights(
        parse(f"g {signature} => (float[batch,length,50] logits{outputs}) {{ {body} {caches} }}"), **weights
    )


PROMPT = {
    "input_ids": np.int64([[0, 0, 5, 6], [7, 8, 9, 10]]),
    "attention_mask": np.int64([[0, 0, 1, 1], [1, 1, 1, 1]]),
}


def test_the_tokens_are_enough_for_a_decoder(tmp_path):
    opscope.run(decoder(), inputs=PROMPT, save_outputs=tmp_path / "out.npz")
    implied = {"position_ids": np.int64([[0, 0, 0, 1], [0, 1, 2, 3]])}
    implied |= {f"past_{layer}": np.zeros((2, 0, 32), np.float32) for layer in LAYERS}
    with np.load(tmp_path / "out.npz") as saved:
        assert all(
            np.allclose(saved[name], data) for name, data in plain_run(decoder(), PROMPT | implied).items()
        )
    result = opscope.blame(decoder(), decoder(), inputs={"input_ids": PROMPT["input_ids"]})
    assert (result.match, set(result.coverage.generated_inputs)) == (True, set(implied))


def test_a_mask_and_token_types_are_generated_unless_one_may_be_misspelt():
    ids = {"input_ids": np.int64([[5, 6, 7]])}
    assert opscope.blame(EXAMPLE, EXAMPLE, inputs=ids).coverage.generated_inputs == ["attention_mask"]
    with pytest.raises(opscope.OpscopeError, match="no value for input 'attention_mask'"):
        opscope.blame(EXAMPLE, EXAMPLE, inputs=ids | {"attn_mask": np.int64([[1, 1, 0]])})


def test_half_a_cache_is_not_made_up():
    with pytest.raises(opscope.OpscopeError, match="no value for input 'past_1'"):
        opscope.blame(decoder(), decoder(), inputs=PROMPT | {"past_0": np.zeros((2, 3, 32), np.float32)})


def test_caches_do_not_bury_the_logits():
    """By L2 each cache is further off than the logits, and a shift of all logits more than their ruin."""
    changes = {f"k{layer}": 1.2 * DECODER_WEIGHTS[f"k{layer}"] for layer in LAYERS}
    candidate = decoder(head=DECODER_WEIGHTS["head"][::-1], mean=np.float32(-330), **changes)
    result = opscope.blame(decoder(), candidate, inputs=PROMPT)
    assert result.culprits[0].nodes == ["lm_head"]
    table = str(result).partition("Mismatch")[2].splitlines()
    assert table[2].startswith("  logits") and table[4] == "  7 more cache outputs, of which 7 do not match"


def test_a_ruined_cache_is_a_mismatch_by_any_metric():
    for metric in ("l2", "top1"):
        result = opscope.blame(decoder(), decoder(k3=-DECODER_WEIGHTS["k3"]), inputs=PROMPT, metric=metric)
        assert (result.match, result.culprits[0].nodes) == (False, ["key3"])
    assert opscope.blame(
        decoder(), decoder(k3=1.1 * DECODER_WEIGHTS["k3"]), inputs=PROMPT, metric="top1"
    ).match


@pytest.mark.parametrize("layout", ["QOperator", "QDQ"])
def test_packed_weights_count_as_the_parameters_that_they_replace(layout):
    original = with_weights(
        parse("g (float[1,80] x) => (float[1,7] y) { y = MatMul(x, w) }", 21),
        w=np.float32(RANDOM.normal(size=(80, 7))),
    )
    summary = opscope.summarize(four_bit(copied(original), [], layout))
    assert (summary.parameters, summary.modules.parameters) == (80 * 7, 80 * 7)


def test_the_verdict_alone(cli):
    outcome = cli("blame", EXAMPLE, FAULTY, "--verdict-only", "--json")
    report, whole = json.loads(outcome.out), opscope.blame(EXAMPLE, FAULTY)
    assert (outcome.status, report["error"], report["culprits"], report["alignment"]) == (
        1,
        whole.error,
        [],
        None,
    )


def test_assert_match():
    assert opscope.assert_match(EXAMPLE, EXAMPLE, metric="top1").error == 0
    with pytest.raises(AssertionError, match=r"(?s)Mismatch.*value/MatMul") as raised:
        opscope.assert_match(EXAMPLE, FAULTY, top=1)
    assert len(raised.value.result.culprits) == 1
    with pytest.warns(UserWarning, match="assert_match"):
        assert raised.value.result


def test_a_metric_on_the_command_line(cli, tmp_path):
    np.savez(tmp_path / "x.npz", **SAMPLES[-1])
    paths = [save(tagger(weight), tmp_path / f"{number}.onnx") for number, weight in enumerate((W, NOISY))]
    words = ["blame", *paths, "--load-inputs", tmp_path / "x.npz", "--metric", "top1"]
    assert "beyond the tolerance of 0.01 for the share of changed labels" in cli(*words).out
    assert cli(*words, "--tolerance", "0.9", "--json").json["metric"] == "top1"


def test_one_score_for_each_row_of_a_batch():
    graph = "g (float[B,8] x) => (float[B] y) { y = MatMul(x, w) }"
    models = [with_weights(parse(graph), w=weight[:, 0]) for weight in (W, NOISY)]
    sample = {"x": np.float32(RANDOM.normal(size=(200, 8)))}
    changed = np.not_equal(*(plain_run(one, sample)["y"] > 0 for one in models)).mean()
    assert opscope.blame(*models, inputs=sample, metric="top1").error == pytest.approx(changed)
