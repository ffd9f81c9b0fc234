"""`Router.run`, one input at a time, against `route` on whole tables."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest

from jaxreject import workflow

ROWS, PRICES = 900, {"small": 1, "medium": 3, "large": 9}
WORDS = np.array(["Paris", "rome", "New York", "0012", *(f"town {i}" for i in range(30))], object)


def simulated(seed, classes=4):
    """The labels, and the logits of three models. The small one never knows class 0."""
    rng = np.random.default_rng(seed)
    labels, noise = rng.integers(0, classes, ROWS), rng.standard_normal((3, ROWS, classes))
    skill = np.array([1.6, 2.0, 3.2])[:, None, None] * np.eye(classes)[labels]
    skill[0, labels == 0] = np.roll(2 * np.eye(classes)[0], 1)
    return labels, dict(zip(PRICES, 1.5 * (skill + noise), strict=True))


def log(logits, words=None):
    answers = logits.argmax(-1)
    top = np.exp(logits).max(-1) / np.exp(logits).sum(-1)
    return pd.DataFrame(
        {"confidence": top, "prediction": answers if words is None else words[answers]}
    )


def as_words(seed):
    labels, logits = simulated(seed, 20)
    return WORDS[labels], {name: log(x, WORDS) for name, x in logits.items()}


def as_logs(seed):
    labels, logits = simulated(seed)
    return labels, {name: log(x) for name, x in logits.items()}


def as_probabilities(seed):
    labels, logits = simulated(seed)
    probs = {name: np.exp(x) / np.exp(x).sum(-1, keepdims=True) for name, x in logits.items()}
    return WORDS[labels], {name: pd.DataFrame(x, columns=WORDS[:4]) for name, x in probs.items()}


def as_votes(seed):
    """Their scores tie but for rounding, so that a cut may lie between neighbouring floats."""
    labels, probs = as_probabilities(seed)
    rng = np.random.default_rng(seed)
    votes = {name: rng.multinomial(9, x) for name, x in probs.items()}
    return labels, {name: pd.DataFrame(x, columns=WORDS[:4]) for name, x in votes.items()}


def with_a_person(seed):
    labels, outputs = simulated(seed)
    return labels, outputs | {"large": np.where(np.arange(ROWS) % 50, labels, 0)}


def with_token_prices(seed):
    labels, outputs = as_logs(seed)
    tokens = np.random.default_rng(seed).integers(1, 4, ROWS) / 2
    return labels, {name: dict(x.assign(price=tokens)) for name, x in outputs.items()}


def with_an_unused_price(seed):
    labels, outputs = with_token_prices(seed)
    return labels, {name: pd.DataFrame(x) for name, x in outputs.items()}


def with_failures(seed):
    labels, outputs = as_logs(seed)
    for i, x in enumerate(outputs.values()):
        x.loc[np.random.default_rng([seed, i]).random(ROWS) < 0.2 * seed, "confidence"] = np.nan
    return labels, outputs


def fitted(form, **options):
    labels, outputs = form(0)
    stage = [(name, PRICES[name], x) for name, x in outputs.items()]
    return workflow.cascade(stage, labels, **{"budget": 4} | options)


def rows_of(table):
    return table if isinstance(table, np.ndarray) else pd.DataFrame(table).to_dict("records")


def check_agreement(router, sources, rows, count, features=None):
    """Returns the sets of calls that were seen."""
    routes = workflow.route(router, list(sources.items()), features=features)
    seen = set()
    for i in range(count):
        calls = []

        def model(name, calls=calls):
            return lambda row: calls.append(name) or rows[name][row]

        own = None if features is None else features[i]
        answer = router.run({name: model(name) for name in sources}, i, features=own)
        assert (answer.answered_by or "") == routes.answered_by[i]
        assert "+".join(answer.called) == routes.called[i]
        assert calls == [x for x in answer.called if x != "abstain"]
        assert answer.price == pytest.approx(routes.price[i], rel=1e-6)
        wanted = routes.prediction[i : i + 1].tolist()[0]
        wanted = None if wanted == "" else wanted
        assert (answer.prediction, type(answer.prediction)) == (wanted, type(wanted))
        seen.add(answer.called)
    return seen


@pytest.fixture(params=["chain", "learned"])
def kind(request, monkeypatch):
    """Makes that kind of router win."""
    monkeypatch.setattr(
        "jaxreject.cascades._search._CLEAR", 1e6 if request.param == "chain" else -1e6
    )
    return request.param


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (simulated, {}),
        (as_logs, {}),
        (as_words, {}),
        (as_probabilities, {}),
        (as_votes, {}),
        (with_a_person, {}),
        (with_token_prices, {}),
        (with_an_unused_price, {}),
        (with_failures, {}),
        (as_logs, {"abstain": 6}),
        (as_words, {"abstain": 6}),
    ],
)
@pytest.mark.slow
def test_run_gives_what_route_gives(form, options, kind):
    router, (_, outputs) = fitted(form, **options), form(1)
    assert router.to_dict()["rule"]["type"] == kind
    rows = {name: rows_of(x) for name, x in outputs.items()}
    assert len(check_agreement(router, outputs, rows, ROWS)) > 1


@pytest.mark.parametrize("task", ["arc", "imdb", "mmlu", "mmlu_subjects", "rafdb", "yelp"])
@pytest.mark.slow
def test_run_gives_what_route_gives_on_real_services(task, kind, data):
    table = pd.read_csv(data / f"priced/{task}.csv", nrows=2500)
    prices = pd.read_csv(data / "priced/prices.csv").query("task == @task")
    prices = dict(zip(prices.model, prices.price, strict=True))
    prices = prices or {"llama3_8b": 1, "mixtral_8x7b": 3, "llama3_70b": 5, "gpt4_1106": 20}
    logs = {
        name: table.filter(regex=f"^{name}_[a-z]+$").rename(columns=lambda x: x.split("_")[-1])
        for name in prices
    }
    stage = [(name, prices[name], x[:1500]) for name, x in logs.items()]
    labels = table.label[:1500] if "label" in table else None
    router = workflow.cascade(stage, labels, budget=0.45 * max(prices.values()))
    assert router.to_dict()["rule"]["type"] == kind
    rows = {name: rows_of(x) for name, x in logs.items()}
    assert len(check_agreement(router, logs, rows, len(table))) > 1


def test_features_choose_the_first_model():
    rng = np.random.default_rng(0)
    topic = rng.standard_normal((ROWS, 2))
    right = {"a": topic[:, 0] > 0, "b": topic[:, 0] <= 0}
    logs = {
        x: pd.DataFrame({"confidence": rng.random(ROWS), "correct": y}) for x, y in right.items()
    }
    frame = pd.DataFrame(topic, columns=["x", "y"])
    router = workflow.cascade([(x, 1, y) for x, y in logs.items()], features=frame, budget=1.2)
    rows = {name: rows_of(x) for name, x in logs.items()}
    assert {("a",), ("b",)} <= check_agreement(router, logs, rows, ROWS, topic)

    models = dict.fromkeys("ab", lambda: 0.5)
    assert router.run(models, features={"y": -3, "x": 3}).called == ("a",)
    for features, message in [(None, "give features="), ([1], "takes 2"), ({"x": 1}, "keys")]:
        with pytest.raises(ValueError, match=message):
            router.run(models, features=features)


@pytest.mark.slow
def test_predictions_keep_their_type():
    for form in (simulated, as_logs, as_words, as_probabilities):
        labels, outputs = form(1)
        routes = workflow.route(fitted(form), list(outputs.items()))
        assert routes.prediction.dtype.kind == labels.dtype.kind
        assert (routes.prediction == labels).mean() > 0.6


@pytest.fixture(scope="module")
def router():
    return fitted(as_logs)


def doubtful(**others):
    return {x: lambda: {"confidence": 0.3, "prediction": 2} for x in PRICES} | others


def raising(error):
    def model():
        raise error

    return model


MALFORMED = [
    None,
    "sorry",
    {},
    [0.3, 2],
    {"confidence": 0.9},
    {"prediction": 1},
    {"confidence": "high", "prediction": 1},
    {"confidence": np.nan, "prediction": 1},
    {"confidence": 0.9, "prediction": ""},
    {"confidence": 0.9, "prediction": [1, 2]},
    {"confidence": np.ones(3), "prediction": 1},
]


@pytest.mark.parametrize("stage", PRICES)
def test_a_failed_call_goes_down_the_fallback_order(router, stage):
    """The stages before it fail too, so that it is reached."""
    order = router.run(dict.fromkeys(PRICES, raising(OSError()))).called
    before = dict.fromkeys(order[: order.index(stage)], raising(OSError()))
    errors = [raising(x) for x in (RuntimeError("down"), TimeoutError(), StopIteration())]
    for model in [*errors, *(lambda x=x: x for x in MALFORMED)]:
        answer = router.run(doubtful(**before, **{stage: model}))
        assert answer.errors.keys() == {*before, stage}
        assert answer.price == sum(PRICES[x] for x in answer.called)
        assert answer.answered_by not in answer.errors
        assert answer.prediction == (None if stage == order[-1] else 2)


def test_when_every_call_fails_the_result_says_so(router):
    error = ConnectionError("down")
    answer = router.run(dict.fromkeys(PRICES, raising(error)))
    assert answer[:2] == (None, None) and answer.errors == dict.fromkeys(PRICES, error)


@pytest.mark.parametrize(
    "output",
    [[0.5, 0.5], [2, 1, 0, 3], [np.nan] * 4, [0] * 4, [-0.5, 1.5, 0, 0], "Paris", {"Oslo": 1}],
)
@pytest.mark.slow
def test_a_malformed_distribution_is_a_failed_call(output):
    answer = fitted(as_probabilities).run(dict.fromkeys(PRICES, lambda: output))
    assert answer.answered_by is None and answer.errors.keys() == PRICES.keys()


@pytest.mark.parametrize(
    ("confidence", "fails"), [(10, True), (np.inf, True), (1.0001, False), (-10, False)]
)
def test_a_confidence_far_above_the_fitted_ones_is_a_failed_call(router, confidence, fails):
    router = workflow.Router.from_dict(router.to_dict())
    reply = {"confidence": confidence, "prediction": 2}
    answer = router.run(dict.fromkeys(PRICES, lambda: reply))
    routes = workflow.route(router, dict.fromkeys(PRICES, pd.DataFrame([reply])))
    assert (answer.answered_by or "") == routes.answered_by[0]
    assert ("+".join(answer.called), answer.price) == (routes.called[0], routes.price[0])
    assert (answer.answered_by is None) == fails
    assert ("on its sure side" in " ".join(routes.warnings)) == fails
    causes = [str(error) for error in answer.errors.values()]
    assert len(causes) == 3 * fails
    assert all(f"confidence of {confidence:g} lies far outside" in cause for cause in causes)


@pytest.mark.parametrize(("score", "fails"), [(-np.inf, True), (-900, True), (1, False)])
def test_a_score_far_below_the_fitted_ones_is_a_failed_call(score, fails):
    doubt = np.linspace(2, 50, 90)
    small, large = {"score": doubt, "correct": doubt < 40}, {"correct": doubt > 0}
    router = workflow.cascade([("small", 1, small), ("large", 9, large)], budget=4)
    answer = router.run({"small": lambda: score, "large": lambda: "yes"})
    assert answer.answered_by == ("large" if fails else "small")
    assert (f"score of {score:g} lies far outside" in str(answer.errors.get("small"))) == fails


def test_a_probability_after_a_fit_on_log_probabilities_is_a_failed_call():
    chance = np.linspace(0.05, 1, 90)
    small = {"confidence": np.log(chance), "correct": chance > 0.3}
    router = workflow.cascade(
        [("small", 1, small), ("large", 9, {"correct": chance > 0})], budget=6
    )
    models = {"small": lambda confidence: confidence, "large": lambda _: "yes"}
    assert router.run(models, np.log(0.95)).answered_by == "small"
    assert router.run(models, 0.05).answered_by == "large"


def test_an_infinite_confidence_is_kept_if_the_fit_saw_some():
    odds = np.r_[np.linspace(0, 50, 80), [np.inf] * 10]
    small, large = {"confidence": odds, "correct": odds > 9}, {"correct": odds >= 0}
    router = workflow.cascade([("small", 1, small), ("large", 9, large)], budget=4)
    assert router.run({"small": lambda: np.inf, "large": lambda: "yes"}).called == ("small",)


def test_an_answer_that_is_no_class_is_a_failed_call():
    answer = fitted(with_a_person).run(dict.fromkeys(PRICES, lambda: "spam"))
    assert str(answer.errors["large"]) == "its answer 'spam' is not one of the classes"


def test_wrong_models_are_refused_before_any_call(router):
    calls = []
    models = dict.fromkeys(PRICES, lambda: calls.append(1))
    for wrong in ({"small": models["small"]}, models | {"Large": print}, list(models.values())):
        with pytest.raises(ValueError, match="keys small, medium, large"):
            router.run(wrong)
    with pytest.raises(ValueError, match="must be a function"):
        router.run(models | {"large": 3})
    assert not calls
    with pytest.raises(TypeError, match="run_async"):
        router.run(dict.fromkeys(PRICES, lambda: asyncio.sleep(0)))
    with pytest.raises(KeyboardInterrupt):
        router.run(dict.fromkeys(PRICES, raising(KeyboardInterrupt())))


@pytest.mark.parametrize("stage", PRICES)
def test_a_timeout_fails_one_call_and_cancellation_ends_the_run(router, stage):
    others = dict.fromkeys(PRICES, raising(OSError()))

    async def main():
        late = others | {stage: lambda: asyncio.wait_for(asyncio.Event().wait(), 0.001)}
        answer = await router.run_async(late)
        assert isinstance(answer.errors[stage], TimeoutError) and len(answer.called) == 3

        started, ended = asyncio.Event(), []

        async def hanging():
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                ended.append(stage)

        task = asyncio.create_task(router.run_async(others | {stage: hanging}))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert ended == [stage]

    asyncio.run(main())


@pytest.mark.parametrize(
    "clean_up", [raising(OSError("closing")), lambda: None, doubtful()["small"]]
)
def test_a_cancelled_run_calls_no_other_model_whatever_the_clean_up_does(router, clean_up):
    calls = []

    async def model():
        calls.append(1)
        try:
            await asyncio.sleep(1)
        except asyncio.CancelledError:
            return clean_up()

    async def main():
        task = asyncio.create_task(router.run_async(dict.fromkeys(PRICES, model)))
        while not calls:
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and len(calls) == 1
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await router.run_async(dict.fromkeys(PRICES, model))
        assert len(calls) <= 2

    asyncio.run(main())


def test_a_task_group_that_fails_inside_a_call_cancels_nothing(router):
    async def child():
        raise OSError

    async def model():
        async with asyncio.TaskGroup() as group:
            group.create_task(child())

    answer = asyncio.run(router.run_async(dict.fromkeys(PRICES, model)))
    assert answer.errors.keys() == PRICES.keys()


def test_any_reply_that_is_still_to_come_needs_run_async(router):
    reply = {"confidence": 0.3, "prediction": 2}

    async def main(pool):
        for model in (
            lambda: asyncio.create_task(asyncio.sleep(0, reply)),
            lambda: asyncio.get_running_loop().run_in_executor(pool, reply.copy),
            lambda: pool.submit(reply.copy),
        ):
            with pytest.raises(TypeError, match="call run_async"):
                router.run(dict.fromkeys(PRICES, model))
            assert await router.run_async(dict.fromkeys(PRICES, model)) == router.run(doubtful())

    with ThreadPoolExecutor(1) as pool:
        asyncio.run(main(pool))


def test_run_async_needs_no_loop_of_asyncio(router):
    async def model():
        return {"confidence": 0.3, "prediction": 2}

    with pytest.raises(StopIteration) as stop:
        router.run_async(dict.fromkeys(PRICES, model)).send(None)
    assert stop.value.value == router.run(doubtful())


@pytest.mark.parametrize("form", [as_words, simulated])
@pytest.mark.slow
def test_concurrent_runs_give_the_sequential_answers(form, kind):
    router, (_, outputs) = fitted(form), form(1)
    models = {name: rows_of(x).__getitem__ for name, x in outputs.items()}
    wanted = [router.run(models, i) for i in range(200)]

    def slow(model):
        return lambda i: asyncio.sleep(i % 7 / 1000, model(i))

    async def main():
        waiting = {name: slow(x) for name, x in models.items()}
        return await asyncio.gather(*(router.run_async(waiting, i) for i in range(200)))

    assert asyncio.run(main()) == wanted
    fresh = pickle.loads(pickle.dumps(router))
    with ThreadPoolExecutor(200) as pool:
        assert list(pool.map(lambda i: fresh.run(models, i), range(200))) == wanted


@pytest.mark.parametrize("form", [as_words, simulated, as_probabilities, with_a_person])
def test_nothing_is_compiled_after_the_first_input(form, caplog):
    router, (_, outputs) = fitted(form), form(1)
    models = {name: rows_of(x).__getitem__ for name, x in outputs.items()}
    jax.clear_caches()
    router.run(models, 0)
    with jax.log_compiles():
        assert len({router.run(models, i).called for i in range(200)}) > 1
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


def test_logits_that_give_no_score_are_a_failed_call_with_a_cause():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=90)
    small, large = (rng.normal(size=(90, 3)) + skill * np.eye(3)[labels] for skill in (1, 5))
    router = workflow.cascade([("small", 1, small), ("large", 10, large)], labels, budget=5)
    broken = np.array([np.inf, -1, 0])
    answer = router.run({"small": lambda: broken, "large": lambda: large[0]})
    routes = workflow.route(router, {"small": broken[None], "large": large[:1]})
    assert answer.answered_by == routes.answered_by[0] == "large"
    assert list(answer.errors) == ["small"]
