import pandas as pd
import pytest
from helpers import bump
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import bochner


@pytest.mark.filterwarnings("ignore::bochner.Warning", "ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator():
    results = check_estimator(bochner.Regressor(effort="quick"))
    assert sum(result["status"] == "passed" for result in results) > 40


def test_cross_validation_on_a_frame_with_named_inputs(rng):
    frame = pd.DataFrame({"b": rng.uniform(2, 3, 60), "a": rng.uniform(-1, 1, 60)})
    regressor = bochner.Regressor({"a": (-1, 1), "b": (2, 3)}, effort="quick")
    assert cross_val_score(regressor, frame, bump(frame[["a", "b"]].to_numpy()), cv=3).min() > 0.9999
