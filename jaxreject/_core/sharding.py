"""What the core needs to know about arrays that are spread over devices."""

import jax
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec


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
