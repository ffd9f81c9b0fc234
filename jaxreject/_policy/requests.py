"""The arrays that a service passes, checked and made into a batch."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreject._core import checks
from jaxreject._policy import outputs
from jaxreject._policy.batch import Batch


def logits(name: str, given: Any, kind: str, classes: int, column_class: int) -> Any:
    """Outputs of shape [..., classes] as logits; for two classes, [..., 1] will do."""
    values = _array(name, given)
    if values.ndim == 0 or (values.shape[-1] != classes and (values.shape[-1], classes) != (1, 2)):
        lone = ", or [..., 1] for a single column" if classes == 2 else ""
        raise ValueError(f"{name} has shape {values.shape}; give [..., {classes}]{lone}")
    found, wrong = outputs.to_logits(values, kind, column_class)
    if checks.is_readable(wrong) and wrong.any():
        raise ValueError(f"{name} is out of range for {kind}, which the rejector was fitted on")
    return found


def columns(given: Any) -> int:
    return int(_array("model", given).shape[-1])


def log(given: Any, role: str) -> Batch:
    """A log as a dict by role, or its confidence or score alone."""
    columns = given if isinstance(given, Mapping) else {role: given}
    if role not in columns:
        raise ValueError(f"model needs the key {role!r}, which the rejector was fitted on")
    arrays = {role: _array(role, columns[role])}
    if "prediction" in columns:
        arrays["prediction"] = _answers(columns["prediction"])
        if arrays["prediction"].shape != arrays[role].shape:
            raise ValueError(f"prediction needs the shape of {role}, {arrays[role].shape}")
    return Batch(logged=outputs.logged(arrays, role), prediction=arrays.get("prediction"))


def with_features(batch: Batch, given: Any, width: int | None) -> Batch:
    if (given is None) != (width is None):
        raise ValueError(f"this rejector takes {'no features' if width is None else 'features'}")
    if given is None:
        return batch
    features = jnp.asarray(_array("features", given), np.float32)
    leading = batch.logged.shape if batch.logits is None else batch.logits.shape[:-1]
    if features.shape != (*leading, width):
        raise ValueError(f"features has shape {features.shape}; give {(*leading, width)}")
    return batch._replace(features=features)


def _answers(given: Any) -> Any:
    if isinstance(given, jax.Array) or (isinstance(given, np.ndarray) and given.dtype != object):
        return given
    return outputs.with_blanks(np.asarray(given, object))


def _array(name: str, given: Any) -> Any:
    """JAX's arrays stay where they are, and all others keep their digits on the host."""
    if hasattr(given, "columns") or isinstance(given, Mapping):
        raise ValueError(f"{name} must be an array; workflow.apply reads tables and logs by name")
    if isinstance(given, jax.Array) or not checks.is_readable(given):
        return checks.array(name, given)
    values = np.asarray(given)
    if values.dtype.kind not in "biuf" and values.dtype != jnp.bfloat16:
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}")
    return values
