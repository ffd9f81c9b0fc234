"""A router's own log, read back by `evaluate`, against its models' whole outputs."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import test_serving as forms
from test_serving import ROWS, fitted, rows_of

from jaxreject import workflow


def served(router, outputs, features=None):
    rows = {name: rows_of(x) for name, x in outputs.items()}
    models = {name: own.__getitem__ for name, own in rows.items()}
    return [
        router.run(models, i, features=None if features is None else features[i])
        for i in range(ROWS)
    ]


def log_of(answers):
    return [{"id": f"r{i}", **answer.record} for i, answer in enumerate(answers)]


def figures(result):
    return result.coverage, result.risk, result.price, result.evidence or 0, result.drift


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (forms.simulated, {}),
        (forms.as_words, {"abstain": 6}),
        (forms.as_probabilities, {}),
        (forms.with_a_person, {}),
        (forms.with_token_prices, {}),
        (forms.with_failures, {}),
    ],
)
def test_a_log_with_every_request_audited_says_what_the_whole_outputs_say(run, form, options):
    router = fitted(form, budget=None, within=0.15, **options)
    labels, outputs = form(1)
    expected = workflow.evaluate(router, stage=outputs, labels=labels)
    assert expected.contradicted is not None or form is forms.with_failures

    log = log_of(served(router.with_audit(1), outputs))
    Path("log.jsonl").write_text("".join(json.dumps(x, allow_nan=False) + "\n" for x in log))
    pd.DataFrame(log).to_csv("log.csv", index=False)
    for given in (log, "log.jsonl", "log.csv"):
        found = workflow.evaluate(router, given, labels)
        assert found.contradicted is not None
        if expected.contradicted is None:  # only the log can tell a failure from a call not made
            found = found._replace(evidence=None)
        assert figures(found) == pytest.approx(figures(expected), rel=1e-5)


def test_an_audit_changes_no_answer_and_a_record_tells_each_call():
    router, (_, outputs) = fitted(forms.as_logs, baseline="large"), forms.with_failures(1)
    auditing = pickle.loads(pickle.dumps(router.with_audit(0.3, seed=0)))
    plain, audited = served(router, outputs), served(auditing, outputs)
    assert np.mean([x.record["audited"] for x in audited]) == pytest.approx(0.3, abs=0.05)
    for before, after in zip(plain, audited, strict=True):
        assert after[:2] == before[:2] and after.called[: len(before.called)] == before.called
        assert "large" in after.called if after.record["audited"] else after.record == before.record
        assert after.price == sum(forms.PRICES[name] for name in after.called)
        for name in forms.PRICES:
            status = "failed" if name in after.errors else "answered"
            assert after.record[f"{name}_call"] == (
                status if name in after.called else "not called"
            )


def test_without_an_audit_the_gap_is_not_tested():
    router, (labels, outputs) = fitted(forms.as_logs, budget=None, within=0.15), forms.as_logs(1)
    found = workflow.evaluate(router, log_of(served(router, outputs)), labels)
    assert found.risk == workflow.evaluate(router, stage=outputs, labels=labels).risk
    assert found.contradicted is None and "with an audit" in found.warnings[-1]


def test_late_labels_on_the_audited_requests_raise_the_alarm(run):
    router, (labels, outputs) = fitted(forms.as_logs, budget=None, within=0.15), forms.as_logs(1)
    for name in ("small", "medium"):
        outputs[name] = outputs[name].assign(prediction=(labels + 1) % 4)
    log = pd.DataFrame(log_of(served(router.with_audit(0.3, seed=0), outputs)))
    late = log[["id"]].assign(label=labels)[log.audited]
    results = [workflow.evaluate(router, log, late[:count], state="s") for count in (0, 5, None)]
    assert [(x.labelled, x.batches, x.contradicted) for x in results] == [
        (0, 0, None),
        (5, 1, False),
        (len(late), 2, True),
    ]


def test_agreement_with_the_baseline_needs_no_labels():
    _, outputs = forms.as_logs(0)
    router = workflow.cascade([(x, forms.PRICES[x], y) for x, y in outputs.items()], risk=0.3)
    answers = served(router.with_audit(0.3, seed=0), outputs)
    found = workflow.evaluate(router, log_of(answers))
    drawn = [x for x in answers if x.record["audited"]]
    disagreement = np.mean([x.prediction != x.record["large_prediction"] for x in drawn])
    assert (found.labelled, found.contradicted) == (len(drawn), False)
    assert found.risk == pytest.approx(disagreement) and disagreement > 0


def test_grades_may_be_added_to_the_log_and_features_are_in_it():
    rng = np.random.default_rng(0)
    topic = rng.standard_normal((ROWS, 2))
    right = {"a": topic[:, 0] > 0, "b": topic[:, 0] <= 0}
    logs = {x: {"confidence": rng.random(ROWS), "correct": y} for x, y in right.items()}
    router = workflow.cascade([(x, 1, y) for x, y in logs.items()], features=topic, budget=1.2)
    log = pd.DataFrame(log_of(served(router, logs, topic)))
    is_graded = np.arange(ROWS) % 3 == 0
    for name, own in right.items():
        log[f"{name}_correct"] = np.where(is_graded & (log.answered_by == name), own, np.nan)
    found = workflow.evaluate(router, log)
    is_right = np.where(log.answered_by == "a", right["a"], right["b"])
    assert (found.labelled, found.risk) == (300, pytest.approx(1 - is_right[is_graded].mean()))


@pytest.fixture
def saved_log(run):
    """A router, its log, the labels, and what `evaluate` finds in that."""
    router, (labels, outputs) = fitted(forms.as_logs), forms.as_logs(1)
    log = pd.DataFrame(log_of(served(router.with_audit(0.3, seed=0), outputs)))
    return router, log, labels, figures(workflow.evaluate(router, log, labels))


def test_a_logs_case_and_spacing_do_not_matter(saved_log):
    router, log, labels, expected = saved_log
    log = log.assign(
        small_call=" " + log.small_call.str.upper(), audited=log.audited.map(" {} ".format)
    )
    log.rename(columns=lambda title: title.replace("_", " ").title()).to_csv("log.csv", index=False)
    assert figures(workflow.evaluate(router, "log.csv", labels)) == pytest.approx(expected)


def test_every_line_of_a_log_is_accounted_for(saved_log):
    router, log, labels, expected = saved_log
    header, *lines = log.to_csv(index=False).splitlines(keepends=True)
    Path("log.csv").write_text("".join(["Monday\n", header, *lines[:5], header, *lines[5:]]))
    found = workflow.evaluate(router, "log.csv", labels)
    assert figures(found) == pytest.approx(expected)
    assert "lines 1, 8 skipped" in found.inputs["stage small"]["notes"]

    log.assign(small_price=np.where(log.index == 3, -1, log.small_price)).to_csv(
        "log.csv", index=False
    )
    with pytest.raises(ValueError, match=r"log\.csv, line 5"):
        workflow.evaluate(router, "log.csv", labels)


def test_a_stray_quotation_mark_swallows_no_row_of_a_log(saved_log):
    router, log, _, _ = saved_log
    text = log.assign(note=[f"n{i}" for i in log.index]).to_csv(index=False)
    Path("log.csv").write_text(text.replace(",n3\n", ',"n3\n').replace(",n9\n", ',n9"\n'))
    with pytest.raises(ValueError, match="a quoted cell runs over lines"):
        workflow.evaluate(router, "log.csv")


def test_a_logs_ids_may_have_any_title(saved_log):
    router, log, labels, expected = saved_log
    log = log.rename(columns={"id": "request"})
    shuffled = log[["request"]].assign(label=labels).sample(frac=1, random_state=0)
    for given in (labels, shuffled):
        found = workflow.evaluate(router, log, given, id_column="request")
        assert figures(found) == pytest.approx(expected)
    with pytest.raises(ValueError, match="no input has a column 'ticket'"):
        workflow.evaluate(router, log, labels, id_column="ticket")


def test_failed_calls_draw_a_warning_only_beyond_the_fitted_rate():
    labels, outputs = forms.with_failures(1)
    router = fitted(lambda _: (labels, outputs))
    usual = pd.DataFrame(log_of(served(router, outputs)))
    assert (usual.filter(like="_call") == "failed").any(axis=None)
    assert not [
        x
        for x in workflow.evaluate(router, usual, labels).warnings
        if "failed in" in x or "blank" in x
    ]

    first = str(served(router, outputs)[0].called[0])
    models = {name: rows_of(x).__getitem__ for name, x in outputs.items()} | {
        first: lambda i: 1 / 0
    }
    outage = log_of(router.run(models, i) for i in range(ROWS))
    warnings = workflow.evaluate(router, outage, labels).warnings
    assert any(x.startswith(f"{first} failed in {ROWS} of its {ROWS} calls") for x in warnings)


def test_a_key_after_a_log_is_not_ignored(saved_log):
    router, log, _, _ = saved_log
    log.to_csv("log.csv", index=False)
    with pytest.raises(ValueError, match="leave out ':small_score'"):
        workflow.evaluate(router, "log.csv:small_score")


def test_what_is_not_this_routers_log_is_refused():
    router, (_, outputs) = fitted(forms.as_logs), forms.as_logs(1)
    log = pd.DataFrame(log_of(served(router, outputs)))
    for given, message in [
        (outputs["small"], "or else its answers' records"),
        (log.drop(columns="medium_call"), "is it this cascade's log"),
        (log.drop(columns="audited"), "no column 'audited'"),
        (
            log.assign(small_score=1e30, medium_call="not called", large_call="not called"),
            "is it this cascade's\\?",
        ),
        (log.assign(small_call="skipped"), "'skipped' is not one of"),
    ]:
        with pytest.raises(ValueError, match=message):
            workflow.evaluate(router, given)
