"""Run by test_sharding.py, in processes of its own: the device count is fixed at start-up."""

import re
import sys

import jax
import oracles
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import jaxreject as jr

ROWS, CLASSES = 16384, 13
LOGITS, _, REFERENCE = oracles.outputs(ROWS, CLASSES)


def experiment(reference, logits):
    kl, score = jr.scores.kl_and_bhattacharyya(reference, logits, 2.0)
    loss = jr.losses.log_loss(logits)
    error = jr.scores.expected_error(reference, logits)
    chi_square = jr.ideal.alpha_divergence(2.0)
    return {
        "scores": (kl, score, error, jr.scores.margin(logits)),
        "gradient": jax.grad(lambda x: jr.divergences.kl(reference, x).sum())(logits),
        "ratio": jr.ideal.joint_log_ratio(reference, loss, 2.0),
        "normalizer": jr.ideal.marginal_normalizer(reference, loss, 2.0, divergence=chi_square),
        "soft": jax.value_and_grad(jr.thresholds.soft_for_coverage)(score, 0.8, 0.05),
        "hard": (jr.thresholds.for_coverage(score, 0.8), jr.thresholds.for_cost(score, error, 0.4)),
        "aurc": jr.metrics.aurc(score, error),
    }


def check(fn, mesh, shape, spec, expected):
    sharding = NamedSharding(mesh, spec)
    inputs = [
        jax.make_array_from_callback(shape, sharding, x.reshape(shape).__getitem__)
        for x in (REFERENCE, LOGITS)
    ]
    compiled = jax.jit(fn).lower(*inputs).compile()
    moved = re.findall(
        r"= (.*) (?:all-gather|all-to-all|collective-permute)\S*\(", compiled.as_text()
    )
    assert not [x for x in moved if re.search(rf",{CLASSES}\]|{ROWS * CLASSES}", x)], moved
    for found, true in zip(*map(jax.tree.leaves, (compiled(*inputs), expected)), strict=True):
        for shard in found.addressable_shards:
            assert_allclose(
                shard.data, true.reshape(found.shape)[shard.index], rtol=1e-4, atol=1e-5
            )
    called = jr.divergences.kl(*inputs)
    assert called.addressable_shards[0].data.size == ROWS // mesh.size


def main():
    expected = jax.device_get(jax.jit(experiment)(REFERENCE, LOGITS))
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((jax.device_count(),), ("rows",), axis_types=(kind,))
        check(experiment, mesh, (ROWS, CLASSES), P("rows"), expected)
        with jax.set_mesh(mesh):
            check(
                jr.divergences.kl,
                mesh,
                (2, ROWS // 2, CLASSES),
                P(None, "rows"),
                expected["scores"][0],
            )
    by_shard = jax.shard_map(jr.divergences.kl, mesh=mesh, in_specs=P("rows"), out_specs=P("rows"))
    check(by_shard, mesh, (ROWS, CLASSES), P("rows"), expected["scores"][0])
    print(f"right on {jax.device_count()} devices in {jax.process_count()} processes")


if __name__ == "__main__":
    if sys.argv[1:]:
        address = f"127.0.0.1:{sys.argv[1]}"
        jax.distributed.initialize(
            coordinator_address=address,
            coordinator_bind_address=address,
            num_processes=2,
            process_id=int(sys.argv[2]),
            cluster_detection_method="deactivate",
            initialization_timeout=120,
        )
    main()
