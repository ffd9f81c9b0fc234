"""The textbook formulas in PyTorch, to be timed beside ours."""

import math

import torch
from torch import Tensor


def kl(p: Tensor, q: Tensor) -> Tensor:
    log_p, log_q = p.log_softmax(-1), q.log_softmax(-1)
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def bhattacharyya(p: Tensor, q: Tensor) -> Tensor:
    return -((p.log_softmax(-1) + q.log_softmax(-1)) / 2).logsumexp(-1)


def total_variation(p: Tensor, q: Tensor) -> Tensor:
    return (p.softmax(-1) - q.softmax(-1)).abs().sum(-1) / 2


def jensen_shannon(p: Tensor, q: Tensor) -> Tensor:
    log_p, log_q = p.log_softmax(-1), q.log_softmax(-1)
    log_mean = torch.logaddexp(log_p, log_q) - math.log(2)
    return (log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean)).sum(-1) / 2


def marginal(p: Tensor, loss: Tensor) -> Tensor:
    return (p.softmax(-1) * loss).sum(-1)


def joint(p: Tensor, loss: Tensor) -> Tensor:
    return -2 * (p.log_softmax(-1) - loss / 2).logsumexp(-1)


def least_confidence(logits: Tensor) -> Tensor:
    return 1 - logits.softmax(-1).amax(-1)


def energy(logits: Tensor) -> Tensor:
    return -logits.logsumexp(-1)


def entropy(logits: Tensor) -> Tensor:
    log_probs = logits.log_softmax(-1)
    return -(log_probs.exp() * log_probs).sum(-1)


def logit_margin(logits: Tensor) -> Tensor:
    return logits.topk(2).values.diff()


def log_loss(logits: Tensor) -> Tensor:
    return -logits.log_softmax(-1)


def predict(logits: Tensor) -> Tensor:
    return logits.argmax(-1)


def accept(target: Tensor, logits: Tensor, draft: Tensor) -> tuple[Tensor, Tensor]:
    """How many drafts of each text are kept, and the token after them."""
    wanted, drafted = target.softmax(-1), logits.softmax(-1)
    own, other = (x.gather(-1, draft[..., None].long())[..., 0] for x in (wanted[:, :-1], drafted))
    accepted = (torch.rand_like(own) < own / other).cumprod(-1).sum(-1)
    texts, last = torch.arange(len(draft)), draft.shape[1] - 1
    taken = drafted[texts, accepted.clamp(max=last)] * (accepted <= last)[:, None]
    rest = (wanted[texts, accepted] - taken).clamp(min=0)
    return accepted, torch.multinomial(rest, 1)
