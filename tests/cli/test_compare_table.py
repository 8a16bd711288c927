import json

import numpy as np
import pytest
from method_scores import table
from typer.testing import CliRunner

import rleval
from rleval.cli.app import app

SCORES = table(new=[[7.5, 1], [7, 2], [8, 3]], old=[[5.5, 0], [5, 0.5], [6, 1]])
PAIR = ["--candidate", "new", "--baseline", "old"]


def compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def scores(tmp_path):
    SCORES.to_csv(tmp_path / "scores.csv", index=False)
    return tmp_path / "scores.csv"


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv", lambda path: SCORES.to_csv(path)),
        ("a.csv", lambda path: SCORES.rename(columns=str.title).to_csv(path, sep=";", decimal=",")),
        ("a.tsv", lambda path: SCORES.to_csv(path, sep="\t")),
        ("a.parquet", lambda path: SCORES.set_index(["method", "task"]).to_parquet(path)),
        ("a.jsonl", lambda path: SCORES.to_json(path, orient="records", lines=True)),
    ],
)
def test_a_table_is_read_as_other_tools_save_it(tmp_path, name, write):
    write(tmp_path / name)
    found = json.loads(compare(tmp_path / name, *PAIR, "--statistic", "mean", "--json").stdout)
    assert (found["outcome"], found["difference"], found["n"]) == ("better", 1.75, 3)


def test_columns_and_scales_are_named_by_flags(tmp_path):
    SCORES.rename(columns={"run": "seed", "score": "eval/return"}).to_csv(tmp_path / "a.csv")
    flags = "--column run=seed --column score=eval/return --normalize t0=-2,8 --normalize t1=0,3"
    found = json.loads(
        compare(tmp_path / "a.csv", *PAIR, *flags.split(), "--statistic", "mean", "--json").stdout
    )
    assert found["difference"] == pytest.approx(np.mean([2 / 10, 1.5 / 3]))


def test_a_regression_exits_3_and_the_page_is_still_written(scores, tmp_path):
    done = compare(
        scores, *PAIR, "--direction", "min", "--statistic", "mean", "--report", tmp_path / "a/b.html"
    )
    assert (done.exit_code, "regressed: new is worse than old" in done.stdout) == (3, True)
    assert "scores: regressed" in (tmp_path / "a/b.html").read_text()


def test_with_no_methods_named_it_gives_the_tables(scores):
    done = compare(scores)
    assert (done.exit_code, "2 methods on 2 tasks, from 12 training runs" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--candidate new", "both --candidate and --baseline"),
        ("--paired", "--paired: this is for comparing two sets of episodes"),
        ("other.csv --candidate new", "--candidate: this is for comparing one table"),
        ("--normalize t0=3", "expected TASK=LOW,HIGH"),
        ("--column seed", "expected ROLE=NAME"),
        ("--column runs=seed", "Did you mean 'run'"),
        ("--column score=reward", "no header with a column 'reward'"),
        ("--report SAME", "would overwrite the scores"),
    ],
)
def test_flags_that_cannot_be_honoured_are_refused(scores, flags, words):
    with pytest.raises(rleval.InputError, match=words):
        compare(scores, *(scores if each == "SAME" else each for each in flags.split()))
