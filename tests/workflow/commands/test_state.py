"""Checking a saved file batch after batch, with a state that counts each row once."""

import json
import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxreject import monitoring, policies, workflow

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"


def batch(seed, rows=200, worse=0.0):
    rng = np.random.default_rng(seed)
    sure = rng.random(rows)
    right = 1.0 * (rng.random(rows) < sure - worse)
    return pd.DataFrame(
        {"id": [f"{seed}-{i}" for i in range(rows)], "confidence": sure, "correct": right}
    )


def only(rows, labelled):
    return rows.assign(correct=rows.correct.where(labelled))


@pytest.fixture
def check(run):
    workflow.fit(batch(0, 3000), risk=0.2, out="r.json")
    return lambda rows, state="s.json", **more: workflow.evaluate(
        "r.json", rows, state=state, **more
    )


def test_one_files_evidence_is_the_product_of_its_bets_in_any_order(check):
    rows = batch(1, 500, 0.1)
    error = 1 - rows.correct[~workflow.apply("r.json", rows).rejected]
    expected = np.mean([np.prod(1 + x / 0.2 * (error - 0.2)) for x in (0.01, 0.03, 0.1, 0.3)])
    for given in (rows, rows.sort_values("correct")):
        assert check(given, None).evidence == pytest.approx(expected)


def test_a_state_sees_a_change_that_the_whole_file_hides(check, run):
    days = [batch(day, worse=0.3 * (day > 30)) for day in range(1, 35)]
    results = list(map(check, days))
    assert [x.contradicted for x in results[:30]] == [False] * 30 and results[-1].contradicted
    assert not check(pd.concat(days), None).contradicted
    batch(99).to_csv("a.csv", index=False)
    code, out, _ = run("evaluate", "r.json", "a.csv", "--state", "s.json", "--out", "report")
    assert code == 1 and "Contradicted: in batch 3" in out and "after batch 35" in out
    assert "The evidence over time" in Path("report/evaluation.html").read_text("utf-8")
    steps, evidence = json.loads(Path("report/evaluation.json").read_text())["curves"]["evidence"]
    assert steps == list(range(1, 36)) and evidence[:34] == [x.evidence for x in results]


def test_no_row_is_counted_twice(check):
    days = [batch(x) for x in range(1, 5)]
    expected = [check(x, "apart.json").evidence for x in days]
    for given, day in (
        (days[:1], 1),
        (days[:1], 1),
        ([days[0][::-1].round(3)], 1),
        ([pd.concat(days[:2]).sample(frac=1, random_state=0)], 2),
        (days[1:3], 3),
        ([days[1][50:60], days[3]], 4),
        (days[2:3], 4),
    ):
        result = check(pd.concat(given))
        assert (result.batches, result.evidence) == (day, pytest.approx(expected[day - 1]))
    assert result.warnings == ["200 of these 200 rows were counted before, and not again"]


def test_a_row_counts_when_its_label_first_arrives(check):
    rows, arrival = batch(1, 900, 0.1), np.arange(900) % 3
    for day in range(3):
        expected = check(rows[arrival == day], "apart.json")
        result = check(only(rows, arrival <= day))
        assert (result.batches, result.labelled) == (day + 1, 300 * (day + 1))
        assert result.evidence == pytest.approx(expected.evidence)


def test_a_corrected_batch_takes_its_place_and_its_alarm_goes(check):
    days = [batch(x) for x in range(1, 5)]
    expected = [check(x, "right.json") for x in days][-1]
    for rows in (days[0], days[1].assign(correct=0), *days[2:]):
        assert check(rows).contradicted == (rows is not days[0])
    unchanged = check(days[1])
    assert unchanged.contradicted and "--replace 2" in unchanged.warnings[-1]
    result = check(days[1], replace=2)
    assert (result.contradicted, result.batches) == (False, 4)
    assert result.curves["evidence"] == expected.curves["evidence"]
    assert "had 200 labels, and now has 150" in check(days[1][50:], replace=2).warnings[-1]
    assert check(days[1]).batches == 5
    with pytest.raises(ValueError, match="no batch 9"):
        check(days[1], replace=9)


def test_rows_without_ids_must_be_declared_new(check):
    first, second = (batch(x).drop(columns="id") for x in (1, 2))
    with pytest.raises(ValueError, match="give each an id, or --new-rows"):
        check(first)
    assert not Path("s.json").exists()
    assert [check(x, new_rows=True).batches for x in (first, second, first[::-1])] == [1, 2, 2]
    assert check(second.assign(correct=0), replace=2).contradicted
    alike = {"confidence": [0.9, 1, 1], "correct": [1] * 3}
    assert [check(alike, new_rows=True).batches for _ in range(2)] == [3, 4]


def test_ids_that_start_again_each_day_are_refused_and_change_nothing(check):
    first, second = (batch(x).round(1).assign(id=range(200)) for x in (1, 2))
    check(first)
    before = Path("s.json").read_bytes()
    with pytest.raises(ValueError, match="counted before with other scores"):
        check(second)
    assert Path("s.json").read_bytes() == before
    assert check(first.assign(id=1.0 * first.id)).batches == 1
    assert check(second, new_rows=True).batches == 2


def test_a_cluster_is_bet_on_once(check):
    old, new = (batch(x).assign(confidence=0.9, id=np.arange(200) // 4 + 50 * x) for x in (1, 2))
    check(old[:-2])
    result = check(pd.concat([old, new]))
    assert "2 new labels are in clusters that were counted" in result.warnings[-1]
    assert result.evidence == [check(x, "apart.json").evidence for x in (old[:-2], new)][-1]


@pytest.mark.slow
def test_the_state_holds_no_id_as_text_and_shows_few_points(check):
    for day in range(210):
        result = check(batch(day, 3).assign(confidence=0.99, id=lambda x: "secret" + x.id))
    steps, evidence = result.curves["evidence"]
    assert (len(steps), steps[0], steps[-1], evidence[-1]) == (200, 1, 210, result.evidence)
    assert b"secret" not in Path("s.json").read_bytes()


def test_a_history_in_memory_is_the_same_and_can_be_pickled(check):
    policy, history = workflow.Rejector.load("r.json").policy, monitoring.History()
    for day in (1, 2, 2, 3):
        rows = batch(day)
        log = dict(rows.drop(columns="id"))
        found = policies.evaluate(policy, log, history=history, ids=rows.id)
        assert found.evidence == check(rows).evidence
        history = pickle.loads(pickle.dumps(history))
    assert history.batches == 3


def test_how_far_a_batch_is_padded_does_not_change_its_evidence(run):
    def tokens(seed, texts, length, padded):
        rows = batch(seed, texts * length).drop(columns="id")
        log = {
            x: np.pad(rows[x].to_numpy().reshape(texts, -1), [(0, 0), (0, padded)]) for x in rows
        }
        return log, np.arange(length + padded) < np.full((texts, 1), length)

    rejector = workflow.fit(tokens(0, 300, 20, 0)[0], risk=0.2)
    short, long = (
        workflow.evaluate(
            rejector, log, weights=mask, state=f"{padded}.json", new_rows=True
        ).evidence
        for padded in (0, 15)
        for log, mask in [tokens(1, 50, 5, padded)]
    )
    assert short == pytest.approx(long) and short < 1


def test_a_report_does_not_replace_the_state(check):
    with pytest.raises(ValueError, match="overwritten by the report"):
        check(batch(1), "o/evaluation.json", out="o")


def test_a_state_belongs_to_one_certificate_and_replaces_no_other_file(check):
    check(batch(1))
    workflow.Rejector.load("r.json").save("copy.json")
    assert workflow.evaluate("copy.json", batch(2), state="s.json").batches == 2
    other_scale = json.loads(Path("r.json").read_text()) | {"lam": 3.0}
    Path("alike.json").write_text(json.dumps(other_scale))
    with closing(sqlite3.connect("other.db")) as connection:
        connection.execute("CREATE TABLE customers (name)")
    Path("cut.json").write_bytes(Path("s.json").read_bytes()[:5000])
    for saved, state, message in (
        ("alike.json", "s.json", "monitors another"),
        ("r.json", "other.db", "another program's database"),
        ("r.json", "cut.json", "is damaged"),
        (workflow.fit(batch(5, 3000), risk=0.2), "s.json", "monitors another"),
        (workflow.fit(batch(5), coverage=0.5), "new.json", "a certificate to monitor"),
        ("r.json", "r.json", "would be overwritten"),
        ("r.json", "copy.json", "is a rejector, not a monitor"),
        ("s.json", None, "is a monitor"),
    ):
        with pytest.raises(ValueError, match=message):
            workflow.evaluate(saved, batch(3), state=state)


# A state of format 3, which has counted `batch(1)` and then `batch(2, worse=0.5)`.


@pytest.fixture
def migrated(run):
    Path("s.json").write_bytes((FIXTURES / "log_risk_v3.state").read_bytes())
    saved = FIXTURES / "log_risk_v3.json"
    return lambda rows, state="s.json", **more: workflow.evaluate(saved, rows, state=state, **more)


def test_a_state_of_format_3_goes_on_with_its_evidence_its_alarm_and_its_growing_file(migrated):
    written = json.loads(Path("s.json").read_text())["history"]
    days = [batch(1), batch(2, worse=0.5), batch(3)]
    expected = [migrated(x, "afresh.db") for x in days][-1]
    with pytest.raises(ValueError, match="overlap batch 2"):
        migrated(days[1][::-1])
    result = migrated(pd.concat(days))
    assert result.curves["evidence"][1][:2] == written["evidence"]
    assert result.contradictions == list(written["contradictions"].values()) != []
    assert (result.batches, result.evidence) == (3, pytest.approx(expected.evidence))
    assert migrated(days[1][::-1]).batches == 3
    assert migrated(days[2], replace=3).contradicted
    with pytest.raises(ValueError, match="format 3"):
        migrated(days[1], replace=2)
    assert sorted(x.name for x in Path().iterdir()) == ["afresh.db", "s.json"]


def test_a_state_of_format_4_goes_on_with_its_evidence_its_alarm_and_its_rows(migrated):
    """It has counted the same two batches."""
    Path("s.db").write_bytes((FIXTURES / "log_risk_v4.state").read_bytes())
    days = [batch(1), batch(2, worse=0.5), batch(3)]
    expected = [migrated(x, "afresh.db") for x in days][-1]
    result = migrated(pd.concat(days[1:]), "s.db")
    assert (result.batches, result.contradicted) == (3, True)
    assert result.curves["evidence"][1] == pytest.approx(expected.curves["evidence"][1])
    assert not migrated(batch(2), "s.db", replace=2).contradicted


@pytest.mark.parametrize(("had_ids", "has_ids"), [(False, True), (False, False), (True, False)])
def test_a_batch_of_format_3_is_known_by_its_scores_where_ids_lack(migrated, had_ids, has_ids):
    content = json.loads(Path("s.json").read_text())
    for written in [] if had_ids else content["history"]["batches"]:
        written.update(ids="", values="")
    Path("s.json").write_text(json.dumps(content))

    window = pd.concat([batch(2, worse=0.5)[150:], batch(3)])
    with pytest.raises(ValueError, match="overlap batch 2"):
        migrated(window, new_rows=not has_ids)
    assert migrated(window[50:], new_rows=not has_ids).batches == 3


@pytest.mark.parametrize(
    "damage", [{"evidence": "x"}, {"evidence": []}, {"log_wealth": {"a": [1]}}, {"batches": [{}]}]
)
def test_a_damaged_state_of_format_3_is_refused_and_left(migrated, damage):
    content = json.loads(Path("s.json").read_text())
    damaged = json.dumps(content | {"history": content["history"] | damage})
    Path("s.json").write_text(damaged)
    with pytest.raises(ValueError, match="is damaged"):
        migrated(batch(3))
    assert Path("s.json").read_text() == damaged


# Each worker says when it has started, and then waits for a line before it checks its batches.
WORKER = """
import os, signal, sys
import numpy as np
from jaxreject import workflow
from jaxreject.monitoring._ledger import Ledger

saved, name, batches, rows = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
if name == "killed":  # once its rows are written, and before its batch is
    Ledger.put = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
log = {"confidence": np.full(rows, 0.99), "correct": np.ones(rows)}
workflow.evaluate(saved, log)
print(flush=True)
input()
for number in range(batches):
    ids = [f"{name}-{number}-{row}" for row in range(rows)]
    workflow.evaluate(saved, log | {"id": ids}, state="s.json")
"""


def workers(names, batches, rows):
    saved = str(FIXTURES / "log_risk_v3.json")
    started = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, saved, name, str(batches), str(rows)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for name in names
    ]
    for process in started:
        process.stdout.readline()
    for process in started:
        process.stdin.write(b"\n")
        process.stdin.flush()
    for process in started:
        process.communicate()
    return [process.returncode for process in started]


@pytest.mark.slow
def test_eight_processes_at_once_lose_no_batch_even_as_the_state_is_migrated(migrated):
    assert workers(list("abcdefgh"), batches=10, rows=50) == [0] * 8
    result = migrated(batch(3))
    assert (result.batches, result.contradicted) == (2 + 80 + 1, True)


def test_a_check_that_opened_the_old_file_leaves_the_new_ones_journal_alone(migrated, monkeypatch):
    """As when another process migrates the state and writes to it, before this one reads."""
    connect, writer = sqlite3.connect, None

    def overtaken(*arguments, **options):
        nonlocal writer
        monkeypatch.setattr(sqlite3, "connect", connect)
        to_old_file = connect(*arguments, **options)
        migrated(batch(3))
        writer = connect("s.json")
        writer.execute("PRAGMA synchronous = OFF")  # its journal is then valid from the start
        writer.execute("INSERT INTO monitor VALUES ('other', '1')")
        monkeypatch.setattr(sqlite3, "connect", once_written)
        return to_old_file

    def once_written(*arguments, **options):
        monkeypatch.setattr(sqlite3, "connect", connect)
        with closing(writer):
            assert Path("s.json-journal").exists()
            writer.commit()
        return connect(*arguments, **options)

    monkeypatch.setattr(sqlite3, "connect", overtaken)
    assert migrated(batch(4)).batches == 4


def test_a_check_of_another_file_leaves_the_lock_that_the_owners_may_wait_for(migrated):
    workflow.fit(batch(0, 3000), risk=0.3, out="other.json")
    with pytest.raises(ValueError, match="monitors another"):
        workflow.evaluate("other.json", batch(3), state="s.json")
    assert Path("s.json.lock").exists()
    assert migrated(batch(3)).batches == 3
    assert not Path("s.json.lock").exists()


@pytest.mark.parametrize("name", ["a b?mode=rw#1%20.db", "file:s.db", ":memory:"])
def test_a_states_name_is_only_a_name(migrated, name):
    Path("s.json").rename(name)
    assert [migrated(batch(day), name).batches for day in (3, 4)] == [3, 4]
    assert [x.name for x in Path().iterdir()] == [name]


def test_a_process_that_is_killed_as_it_writes_leaves_the_state_whole(migrated):
    expected = migrated(batch(3))
    before = Path("s.json").read_bytes()
    assert workers(["killed"], batches=1, rows=200_000) == [-9]
    assert Path("s.json").read_bytes() != before  # so it was in mid-write
    result = migrated(batch(3))
    assert (result.batches, result.evidence) == (3, expected.evidence)
    assert Path("s.json").read_bytes() == before


def test_replacing_a_batch_by_other_rows_is_refused_and_changes_nothing(check):
    check(batch(1, worse=0.2))
    before = check(batch(2, worse=0.2)).evidence
    with pytest.raises(ValueError, match="only 5 of the 200 that batch 2 counted"):
        check(pd.concat([batch(2, worse=0.2)[:5], batch(3)]), replace=2)
    again = check(batch(2, worse=0.2))
    assert (again.evidence, again.batches) == (before, 2)
