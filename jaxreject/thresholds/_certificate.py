"""What `certify` returns, as a pytree."""

from typing import Any, Literal, NamedTuple

import jax

Figure = Any  # a Python number on the host; an array if it was traced, or is one for each group
_LEAVES = ("threshold", "coverage", "bound", "feasible", "clusters", "length")


class Certificate(NamedTuple):
    """The result of `certify`. It is a pytree, in which `per` is static.

    `coverage` is the share of the given rows, or of their weight, that `threshold` accepts, and
    `bound` the least risk that its test would also have passed. When not `feasible`, the threshold
    is -inf, which rejects all, and `bound` is the least risk that these rows can certify.

    `clusters` is how many there were, or None for independent rows. The risk that is bounded is
    `per` "row", or `per` "cluster" if it is that of a random row of a random cluster. Per row, it
    is for clusters of at most `length` rows.
    """

    threshold: Figure
    coverage: Figure
    bound: Figure
    feasible: Figure
    clusters: Figure | None = None
    per: Literal["row", "cluster"] = "row"
    length: Figure | None = None


jax.tree_util.register_pytree_with_keys(
    Certificate,
    lambda own: ([(jax.tree_util.GetAttrKey(x), getattr(own, x)) for x in _LEAVES], own.per),
    lambda per, leaves: Certificate(per=per, **dict(zip(_LEAVES, leaves, strict=True))),
)
jax.export.register_pytree_node_serialization(
    Certificate,
    serialized_name="jaxreject.Certificate",
    serialize_auxdata=str.encode,
    deserialize_auxdata=bytes.decode,
)
