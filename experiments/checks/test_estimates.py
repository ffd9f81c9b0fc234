"""Estimates approach the truth as the rows grow."""

import numpy as np
import pytest
from test_ratio import KEY, each_loss, error, gaussians

import jaxreject as jr
from jaxreject import deferral, ratio


@each_loss
@pytest.mark.optimised
def test_each_loss_recovers_a_gaussian_ratio_better_with_more_rows(loss):
    p, q = gaussians(20_000)
    few = np.arange(20_000) < 200
    # Zero weights stand in for a small sample, so that one compilation serves both sizes.
    small, large = (
        ratio.fit(p, q, key=KEY, loss=loss, numerator_weights=w, denominator_weights=w)
        for w in (few, few | True)
    )
    print(loss.name, error(small), error(large))
    assert large.converged and error(large) < min(0.03, error(small) / 2)


def test_fit_to_reference_approaches_the_joint_ratio():
    def world(x):
        return np.c_[x, -x] * 1.5, np.c_[x - 1, 1 - x] * 0.7 + np.c_[np.sin(2 * x), 0 * x]

    grid = np.linspace(-3, 3, 301)
    reference, logits = world(grid)
    exact = jr.ideal.joint_log_ratio(reference, jr.losses.relative_log_loss(reference, logits), 2.0)
    errors = []
    for rows in (12, 4000):
        x = np.random.default_rng(0).uniform(-3, 3, rows)
        learned = deferral.fit_to_reference(x[:, None], *world(x), 2.0, key=KEY, max_steps=10_000)
        errors.append(np.sqrt(np.mean((learned.score(grid[:, None]) + exact) ** 2)) / exact.std())
    print("error over the spread of the log-ratio", errors)
    assert errors[1] < min(0.15, errors[0] / 2)
