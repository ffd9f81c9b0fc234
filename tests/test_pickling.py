"""Every public result and exception can leave a worker process."""

import inspect
import pickle

import jax
import numpy as np
import pytest

import jaxreject
from jaxreject import (
    calibration,
    cascades,
    deferral,
    divergences,
    ideal,
    metrics,
    monitoring,
    policies,
    ratio,
    speculative,
    thresholds,
    verify,
    workflow,
)

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
LOGITS = 3 * RNG.standard_normal((90, 3)).astype(np.float32)
LABELS = (LOGITS + RNG.gumbel(size=LOGITS.shape)).argmax(-1)
SCORE, LOSS = -LOGITS.max(-1), 1.0 * (LOGITS.argmax(-1) != LABELS)
STAGES, LOSSES = cascades.Stages(np.c_[SCORE, 0 * SCORE], [1, 9]), np.c_[LOSS, 0 * LOSS]
MODELS = {"small": (1, LOGITS), "large": (9, LABELS)}


def copied(thing):
    return pickle.loads(pickle.dumps(thing))


def of_policies():
    policy = policies.fit(LOGITS, LABELS, key=KEY, risk=0.5)
    yield from (policy, policy.certificate, policy.profile, policy.decide(LOGITS))
    yield policies.apply(policy, LOGITS)
    result = policies.evaluate(policy, LOGITS, LABELS, history=monitoring.History(), new_rows=True)
    yield from (result, result.history)
    yield policies.fit(LOGITS, LABELS, LOGITS[::-1], key=KEY, coverage=0.5, score="learned")
    comparison = policies.compare(LOGITS, LABELS, key=KEY, learn=False, resamples=2)
    yield from (comparison, *comparison.scores.values())


def of_cascades():
    certificate = cascades.certify(STAGES, LOSSES, 0.3, key=KEY)
    yield from (STAGES, certificate, certificate.cascade, certificate.cascade.route(STAGES))
    choice = cascades.choose(STAGES, LOSSES, budget=4, key=KEY)
    yield from (choice, choice.frontier, choice.follow(STAGES))


def of_commands():
    rejector = workflow.fit(LOGITS, LABELS, coverage=0.5)
    rejector.decide(LOGITS[0])  # after which it may hold compiled functions
    yield from (rejector, workflow.apply(rejector, LOGITS))
    router = workflow.cascade(MODELS, LABELS, budget=4)
    yield router.run({"small": lambda: "no logits", "large": lambda: 1})
    yield from (router, workflow.route(router, {"small": LOGITS}))


def of_figures():
    yield calibration.fit_temperature(LOGITS, LABELS)
    yield divergences.chernoff(LOGITS[0], LOGITS[1])
    yield from (metrics.risk_coverage(SCORE, LOSS), metrics.deferral_curve(SCORE, LOSS, 0 * LOSS))
    yield metrics.bootstrap(metrics.aurc, {"own": SCORE}, LOSS, key=KEY, resamples=2)["own"]
    yield thresholds.certify(SCORE, LOSS, 0.5)
    drift = monitoring.drift(SCORE, SCORE + 9)
    yield from (drift, *drift.changes, monitoring.start(0.1))
    yield speculative.accept(LOGITS[:3], LOGITS[3:5], np.array([0, 1]), key=KEY)


def of_theory():
    yield from (ideal.KL, ideal.alpha_divergence(0.3))
    yield ideal.bisect(LOGITS[0], LOGITS[1], 2.0)
    domain = verify.gaussian_mixture(size=8)
    report = verify.run([domain], lams=[2.0], names=verify.NAMES[:1])
    yield from (domain, report, *report.checks)
    yield verify.Search(False, domain, 1.0, 0.0, {"alpha": 0.5})


def of_ratios():
    sides = LOGITS[:45], LOGITS[45:]
    yield from (ratio.linear_lsif(*sides), ratio.ulsif(*sides, key=KEY, sigma=1.0, ridge=0.1))
    yield ratio.neighbours(*sides)
    yield ratio.fit(*sides, key=KEY, max_steps=2)
    yield deferral.fit_to_expert(LOGITS, LOSS, 0 * LOSS, 2.0, key=KEY, max_steps=2)


def of_errors():
    for fails in (
        lambda: policies.fit(LOGITS, LABELS, key=KEY, risk=1e-4),
        lambda: cascades.for_budget(STAGES, LOSSES, 0.5, key=KEY),
        lambda: workflow.cascade(MODELS, LABELS, budget=0.5),
        lambda: workflow.fit(LOGITS[:0], LABELS[:0], coverage=0.5),
        lambda: workflow.Router.load("no such file.json"),
    ):
        with pytest.raises((ValueError, OSError, workflow.UnreachableTarget)) as caught:
            fails()
        yield caught.value


def public_classes():
    modules = [getattr(jaxreject, name) for name in jaxreject.__all__]
    members = [getattr(x, name) for x in modules for name in getattr(x, "__all__", ())]
    return set(filter(inspect.isclass, members))


def test_an_error_keeps_its_message_and_its_figures():
    for error in of_errors():
        back = copied(error)
        assert (type(back), str(back), vars(back)) == (type(error), str(error), vars(error))


@pytest.mark.slow
def test_every_public_result_comes_back_as_it_was():
    seen = set()
    for made in (of_policies, of_cascades, of_commands, of_figures, of_theory, of_ratios):
        for result in made():
            back = copied(result)
            assert repr(back) == repr(result)
            assert jax.tree.structure(back) == jax.tree.structure(result)
            seen.add(type(result))
    no_results = {ratio.ProperLoss, workflow.ReadOptions, workflow.UnreachableTarget}
    assert public_classes() - seen == no_results
