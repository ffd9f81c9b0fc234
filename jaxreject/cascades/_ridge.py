"""Ridge regression whose estimate for each row leaves that row out."""

from typing import NamedTuple

import numpy as np


class Ridge(NamedTuple):
    """All that does not depend on the targets."""

    columns: np.ndarray  # [rows, columns]; a row of zeros is absent
    inverse: np.ndarray  # of the penalised Gram matrix
    leverage: np.ndarray  # [rows, 1]

    def fit(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights [columns, targets], and each row's estimates from the other rows."""
        targets = targets.astype(self.columns.dtype)
        weights = (self.inverse @ (self.columns.T @ targets)).astype(self.columns.dtype)
        return weights, (self.columns @ weights - self.leverage * targets) / (1 - self.leverage)


def ridge(columns: np.ndarray, penalty: np.ndarray | float) -> Ridge:
    wide = columns.astype(np.float64)
    inverse = np.linalg.inv(wide.T @ wide + penalty * np.eye(wide.shape[1]))
    leverage = np.einsum("ij,ij->i", wide @ inverse, wide)[:, None]
    return Ridge(columns, inverse, leverage.astype(columns.dtype))
