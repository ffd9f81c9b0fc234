"""The definitions, in 60-digit arithmetic, and made-up model outputs."""

import mpmath as mp
import numpy as np
from scipy import optimize, special

mp.mp.dps = 60


def exact(xs):
    return [x if isinstance(x, mp.mpf) else mp.mpf(float(x)) for x in xs]


def probs(logits):
    weights = [mp.exp(x) for x in exact(logits)]
    total = mp.fsum(weights)
    return [w / total for w in weights]


def kl(p, q):
    pairs = zip(probs(p), probs(q), strict=True)
    return mp.fsum(a * mp.log(a / b) if b else mp.inf for a, b in pairs if a)


def bhattacharyya(p, q, skew):
    pairs = zip(probs(p), probs(q), strict=True)
    return -mp.log(mp.fsum(a**skew * b ** (1 - skew) for a, b in pairs if a and b))


def jensen_shannon(p, q):
    pairs = list(zip(probs(p), probs(q), strict=True))
    return sum(x * mp.log(2 * x / (a + b)) for a, b in pairs for x in (a, b) if x) / 2


def renyi(p, q, order):
    return kl(p, q) if order == 1 else bhattacharyya(p, q, order) / (1 - order)


def joint(p, loss, lam):
    pairs = zip(probs(p), exact(loss), strict=True)
    return -lam * mp.log(mp.fsum(a * mp.exp(-x / lam) for a, x in pairs if a))


def derivative(fn, point, *indices):
    """A partial derivative of fn(list of numbers), by central differences."""
    if not indices:
        return fn(point)
    step = mp.mpf("1e-15")
    up, down = exact(point), exact(point)
    up[indices[0]] += step
    down[indices[0]] -= step
    return (derivative(fn, up, *indices[1:]) - derivative(fn, down, *indices[1:])) / (2 * step)


def outputs(rows=400, classes=4, seed=0):
    """A noisy model's logits, labels, and the logits that the labels were drawn from."""
    rng = np.random.default_rng(seed)
    reference = 3 * rng.standard_normal((rows, classes))
    labels = (special.softmax(reference, -1).cumsum(-1) < rng.random((rows, 1))).sum(-1)
    model = reference + 1.5 * rng.standard_normal((rows, classes))
    return model.astype(np.float32), labels, reference.astype(np.float32)


def aurc(score, loss):
    """The mean selective risk, in float64, with each tie's losses averaged."""
    _, tie, count = np.unique(score, return_inverse=True, return_counts=True)
    running = np.repeat(np.bincount(tie, np.float64(loss)) / count, count).cumsum()
    return np.mean(running / np.arange(1, len(score) + 1))


def grid(rows=4096, spread=17.0):
    """Cells whose P spans about 70 orders of magnitude, with exact zeros."""
    rng = np.random.default_rng(0)
    x = np.linspace(-1, 1, rows)[:, None]
    log_p = -((spread * x) ** 2) / 2 + special.log_softmax(2 * rng.standard_normal((rows, 10)), -1)
    log_p[rng.random(log_p.shape) < 0.05] = -np.inf
    loss = -special.log_softmax(2 * rng.standard_normal((rows, 10)), -1)
    return log_p - special.logsumexp(log_p), loss


def jensen_shannon_log_ratio(log_p, loss, lam):
    support = log_p > -np.inf
    gap = np.where(support, loss - loss[support].min(), np.inf) / lam

    def ratio(log_distance):  # the inverse of f'(t) = log 2 - log(1 + 1/t)
        return -np.log(np.expm1(np.exp(log_distance) + gap))

    return ratio(optimize.brentq(lambda x: special.logsumexp(log_p + ratio(x)), -400, 2))
