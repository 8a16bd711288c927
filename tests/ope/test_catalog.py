"""What holds for every estimator and every format, so a new one is tested as soon as it is listed."""

import pandas as pd
import pytest
from toys import fixed

import rleval
from rleval.catalog import ESTIMATORS, FORMATS
from rleval.datasets.detection import reader_of


@pytest.mark.parametrize("name", ESTIMATORS)
def test_on_its_own_log_a_policy_has_the_logged_mean_with_a_trusted_interval(name):
    log = pd.DataFrame({"obs": 0.0, "action": [0, 1] * 100, "action_prob": 0.5, "reward": [2, 4] * 100})
    row = rleval.estimate(fixed([0.5, 0.5]), log, estimators=[name]).loc[name]
    assert row["value"] == pytest.approx(3, abs=0.01)
    assert row["low"] < 3 < row["high"]
    assert (row["trusted"], row["recommended"]) == (True, True)


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_leaves_other_files_alone_and_names_one_that_it_cannot_read(name, tmp_path):
    (path := tmp_path / "notes.txt").write_text("Not a log.\n")
    assert not reader_of(name).recognises(path)
    with pytest.raises(rleval.InputError, match=r"notes\.txt"):
        rleval.read_dataset(path, format=name)
