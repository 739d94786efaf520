"""What the tests of blame's verdict share."""

from support import parse, with_weights


def model(signature, body, functions="", **weights):
    return with_weights(parse(f"g {signature} {{ {body} }}", functions=functions), **weights)


def first_culprit(result):
    assert not result.match
    assert all(culprit.reference_nodes for culprit in result.culprits)
    return result.culprits[0].nodes
