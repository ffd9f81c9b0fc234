"""What the core needs to know about arrays that are spread over devices."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec

T = TypeVar("T")

# With `jit(..., in_shardings=...)` nothing shows the devices until the program is lowered.
_on_one_cpu = Primitive("on_one_cpu")
_on_one_cpu.def_impl(lambda: jax.jit(_on_one_cpu.bind)())
_on_one_cpu.def_abstract_eval(lambda: jax.core.ShapedArray((), np.dtype(bool)))


def _lower_on_one_cpu(ctx: Any) -> list[Any]:
    module = ctx.module_context
    devices = getattr(module.axis_context, "num_devices", 1)
    return [mlir.ir_constant(np.bool_(devices == 1 and tuple(module.platforms) == ("cpu",)))]


mlir.register_lowering(_on_one_cpu, _lower_on_one_cpu)


def on_one_cpu(arrays: tuple[Array, ...], then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """`then()` if the arrays lie on one CPU device. The compiler drops the other branch."""
    if not is_local(*arrays):
        return otherwise()
    if _is_manual():
        return lax.platform_dependent(cpu=then, default=otherwise)
    return lax.cond(_on_one_cpu.bind(), then, otherwise)


def varying_like(values: T, like: Callable[[], Any]) -> T:
    """The values, marked inside `shard_map` as differing between shards wherever `like()` does.

    A loop's first state must be marked as its later ones are. `like` is traced but never run.
    """
    if not _is_manual():
        return values
    zeros = [jnp.zeros_like(x, bool, shape=()) for x in jax.tree.leaves(like())]
    never = jnp.stack(zeros).any()
    return jax.tree.map(lambda x: jnp.where(never, x, x), values)


def _is_manual() -> bool:
    mesh = jax.sharding.get_abstract_mesh()
    return not mesh.empty and mesh.are_all_axes_manual


def is_local(*arrays: Array) -> bool:
    """Whether the arrays lie on one device, or are one device's part inside `jax.shard_map`.

    Under `jit` on an automatic mesh, an array's type shows the mesh but not how it is split.
    """
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)]
    return all(mesh.empty or mesh.size == 1 or mesh.are_all_axes_manual for mesh in meshes)


def replicated(x: Array) -> Array:
    """x whole on every device, for the per-row arrays that a sort or a lookup needs."""
    sharding = jax.typeof(x).sharding
    if all(axis is None for axis in sharding.spec):
        return x
    return jax.sharding.reshard(x, NamedSharding(sharding.mesh, PartitionSpec()))
