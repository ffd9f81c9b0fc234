import itertools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxreject import speculative
from jaxreject.speculative import _drawing

WORDS, LENGTH, DRAWS = 3, 5, 40_000
# Each model's logits for the next token, given the last two.
LARGE, SMALL = np.random.default_rng(0).standard_normal((2, WORDS, WORDS, WORDS))
LARGE[0, 1, 2] = SMALL[0, 0, 1] = -np.inf


def decode(target, block, key):
    def call(state, key):
        text, length = state
        *drafting, verifying = jax.random.split(key, block + 1)
        for i, own in enumerate(drafting):
            logits = jnp.asarray(SMALL)[text[length + i - 2], text[length + i - 1]]
            text = text.at[length + i].set(jax.random.categorical(own, logits))
        at = length + jnp.arange(block + 1)
        wanted, logits = (jnp.asarray(x)[text[at - 2], text[at - 1]] for x in (target, SMALL))
        tokens, accepted = speculative.accept(wanted, logits[:-1], text[at[:-1]], key=verifying)
        return (text.at[at].set(tokens), length + accepted + 1), None

    start = jnp.zeros(2 + (LENGTH + 1) * (block + 1), int), 2
    return jax.lax.scan(call, start, jax.random.split(key, LENGTH))[0][0][2 : 2 + LENGTH]


@pytest.mark.optimised
@pytest.mark.parametrize(("block", "price"), [(1, 0.0), (4, 0.0), (4, 0.7)])
@pytest.mark.slow
def test_whole_sequences_follow_the_target(block, price):
    target = speculative.ideal(LARGE, SMALL, price)
    keys = jax.random.split(jax.random.key(block), DRAWS)
    texts = np.asarray(jax.jit(jax.vmap(lambda key: decode(target, block, key)))(keys))
    every = np.pad(list(itertools.product(range(WORDS), repeat=LENGTH)), ((0, 0), (2, 0)))
    counts = np.bincount(texts @ WORDS ** np.arange(LENGTH)[::-1], minlength=len(every))

    def chance_of_fit(logits):
        chances = special.softmax(np.float64(logits), -1)[
            every[:, :-2], every[:, 1:-1], every[:, 2:]
        ]
        expected = DRAWS * chances.prod(-1)
        cell = np.where(expected < 10, -1, np.arange(len(every)))
        pooled = [
            np.bincount(np.unique(cell, return_inverse=True)[1], x) for x in (counts, expected)
        ]
        return stats.chisquare(*pooled).pvalue, counts[expected == 0].sum()

    fit, impossible = chance_of_fit(target)
    assert fit > 0.001 and impossible == 0
    assert chance_of_fit(speculative.ideal(LARGE, SMALL, price + 0.1))[0] < 0.001


def test_the_acceptance_rate_is_one_less_the_total_variation():
    p, q = special.softmax(LARGE[1, 1]), special.softmax(SMALL[1, 1])
    draft = np.random.default_rng(0).choice(WORDS, (DRAWS, 1), p=q)
    tokens, accepted = speculative.accept(np.log([p, p]), np.log([q]), draft, key=jax.random.key(0))
    assert stats.binomtest(int(accepted.sum()), DRAWS, 1 - abs(p - q).sum() / 2).pvalue > 0.001
    assert ((tokens[:, 0] == draft[:, 0]) == accepted).all() and (
        (tokens[:, 1] >= 0) == accepted
    ).all()


def test_equal_models_accept_all_and_a_broken_position_gives_no_token():
    logits, draft, key = SMALL[2].astype(jnp.bfloat16), np.ones((500, 2), int), jax.random.key(0)
    assert (speculative.accept(logits, logits[:2], draft, key=key).accepted == 2).all()
    broken = np.where([[0], [1], [0]], np.nan, SMALL[2])
    assert speculative.accept(broken, SMALL[2, :2], [1, 1], key=key).tokens.tolist() == [1, -1, -1]
    traced = jax.jit(speculative.accept)(logits, logits[:2], np.array([1, 7]), key=key)
    assert traced.tokens.tolist() == [1, -1, -1]
    for wrong, message in (([1, 7], "from 0 to 2"), ([1], r"\[..., k \+ 1, V\]")):
        with pytest.raises(ValueError, match=message):
            speculative.accept(logits, logits[:2], wrong, key=key)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_padding_ends_a_block_with_a_token_from_the_target(transform):
    p, q = np.array([0.5, 0.3, 0.2]), np.array([0.9, 0.05, 0.05])
    draft = np.tile([[1, -1], [-1, -1]], (5000, 1, 1))
    logits = np.log([[q, q], [q * np.nan, q * np.nan]])  # padding needs no logits
    verify = transform(speculative.accept)
    tokens, accepted = verify(np.log([p, p, p]), logits, draft, key=jax.random.key(0))
    assert (accepted == np.array([[1, 0]])).all() and (tokens[:, 0, 0] == 1).all()
    assert (tokens[:, 0, 2] == -1).all() and (tokens[:, 1, 1:] == -1).all()
    for new in (tokens[:, 0, 1], tokens[:, 1, 0]):
        assert stats.chisquare(np.bincount(new), 5000 * p).pvalue > 0.001


@pytest.mark.parametrize(
    ("draft", "mask", "message", "traced"),
    [
        ([1, 2], -np.inf, "probability under logits is 0", [1, -1, -1]),
        ([2, 1], jnp.finfo(jnp.bfloat16).min, "probability under logits is 0", [-1, -1, -1]),
        ([-1, 1], -np.inf, "padding at the end", [-1, -1, -1]),
        ([1, -2], -np.inf, "-1 for padding", [1, -1, -1]),
    ],
)
def test_a_draft_that_cannot_have_been_drawn_is_a_wrong_value(draft, mask, message, traced):
    logits = jnp.array([[0, 0, mask]] * 2, jnp.bfloat16)
    given = jnp.array([[-9.0, 0, -1]] * 3), logits, np.array(draft)
    with pytest.raises(ValueError, match=message):
        speculative.accept(*given, key=jax.random.key(0))
    assert jax.jit(speculative.accept)(*given, key=jax.random.key(0)).tokens.tolist() == traced


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_the_manuals_recipe_follows_its_target_from_half_precision(dtype):
    page = (Path(__file__).parents[2] / "docs" / "language_models.md").read_text("utf-8")
    recipe = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[1].splitlines()
    sampling = [x for x in recipe if x.startswith(("p, q =", "draft =", "tokens, accepted ="))]
    head = jnp.zeros((1, 300), dtype).at[0, 0].set(4)
    model = jnp.ones((3000, 5, 1), dtype), head
    names = {"jax": jax, "jnp": jnp, "speculative": speculative, "large": model, "small": model}
    names |= {"keys": jax.random.split(jax.random.key(0), 4), "target": model[0] @ head}
    exec("\n".join(sampling), names)
    tokens = np.asarray(names["tokens"])
    assert names["q"].dtype == np.float32
    assert stats.binomtest((tokens == 0).sum(), tokens.size, 1 / (1 + 299 / np.e**4)).pvalue > 0.001


@pytest.mark.parametrize("sharded", ["rows", "key"])
def test_shard_map_may_split_the_rows_or_the_keys(sharded):
    mesh = jax.make_mesh((1,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))
    specs = [jax.P("x") if x == sharded else jax.P() for x in ("rows", "key")]

    def verify(logits, keys):
        return speculative.accept(logits, logits[:, 1:], logits[:, 1:].argmax(-1), key=keys[0])

    given = jnp.asarray(LARGE), jax.random.split(jax.random.key(0), 1)
    mapped = jax.shard_map(verify, mesh=mesh, in_specs=tuple(specs), out_specs=jax.P("x"))
    assert (jax.jit(mapped)(*given).tokens == verify(*given).tokens).all()


def test_a_word_of_probability_1e_minus_9_has_that_chance_at_each_step(monkeypatch):
    """Each draw is an exact Gumbel maximum, so its chances are the softmax of its input."""
    chances, outcomes = [], iter([[0, 0], 3, 900 - 3 * 256])

    def forced(log_weights, key):
        chances.append(special.softmax(np.float64(log_weights), -1))
        return jnp.array(next(outcomes))

    # The small model is sure of word 0, and the large one leaves 1e-9 to word 900 and 3e-9 to 5.
    target, logits = np.full((2, 2, 1000), -np.inf, np.float32)
    target[:, [0, 5, 900]], logits[:, 0] = np.log([1, 3e-9, 1e-9]), 0
    monkeypatch.setattr(_drawing, "_drawn", forced)
    with jax.disable_jit(), np.errstate(invalid="ignore"):
        tokens, _ = speculative.accept(target, logits[:1], [0], key=jax.random.key(0))
    keeping, block, word = chances
    assert tokens.tolist() == [900, -1]
    assert keeping[0, 0] * block[3] * word[900 - 3 * 256] == pytest.approx(1e-9, rel=1e-5, abs=0)


def test_the_noise_of_a_draw_resolves_a_chance_of_1e_minus_9(monkeypatch):
    """One float32 uniform is a multiple of 2^-23, and so would the noise's upper tail be."""
    noises, gumbel = [], jax.random.gumbel

    def recorded(*given, **options):
        noises.append(gumbel(*given, **options))
        return noises[-1]

    monkeypatch.setattr(jax.random, "gumbel", recorded)
    _drawing._drawn(jnp.zeros(2**21), jax.random.key(0))
    tail = -np.expm1(-np.exp(-np.sort(np.float64(noises[0]))[-200:]))
    assert stats.kstest(tail * 2**23 % 1, "uniform").pvalue > 0.01


def test_words_in_several_blocks_follow_the_target():
    words = np.array([0, 255, 256, 600, 699])
    target, logits = np.full((2, 1, 2, 700), -np.inf, np.float32)
    wanted = np.array([0.1, 0.3, 0.2, 0.15, 0.25])
    target[..., words], logits[..., 0] = np.log(wanted), 0
    draft = np.zeros((20_000, 1), int)
    tokens, _ = speculative.accept(target, logits[:, :1], draft, key=jax.random.key(0))
    counts = np.bincount(tokens[:, 0], minlength=700)[words]
    assert stats.chisquare(counts, 20_000 * wanted).pvalue > 0.01
