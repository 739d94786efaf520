"""Each execution provider's share of a model. It is given as a count of nodes by provider, in order."""

from __future__ import annotations

from collections.abc import Mapping

from opscope.base.errors import OpscopeError


def check_first_provider(counts: Mapping[str, int]) -> None:
    """Raise if the first provider has no node, since all that is measured would then be another's."""
    others = [name for name, count in counts.items() if count]
    if others and (first := next(iter(counts))) not in others:
        raise OpscopeError(
            f"the {first} provider takes no node of this model, so all of it would run on "
            f"{' and '.join(others)}. Check that it has the model's operators, types and opset"
        )


def describe_shares(runtime: str, counts: Mapping[str, int]) -> str:
    """The description of a runtime, with the shares if there are any."""
    total = sum(counts.values())
    if not total:
        return runtime
    shares = []
    for name, count in counts.items():
        percent = round(100 * count / total)
        if 0 < count < total:
            percent = min(max(percent, 1), 99)
        shares.append(f"{count:,} on {name} ({percent}%)")
    return f"{runtime}; nodes: {', '.join(shares)}"
