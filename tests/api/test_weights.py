"""`weights=` takes numbers, and they do what a file of them does."""

import numpy as np
import pandas as pd
import pytest
from helpers import write
from sklearn.metrics import log_loss

import ffmcli

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")
LABELS, WEIGHTS = np.arange(60) % 2, np.arange(60) % 4 + 0.5
LINES = [f"{y} 0:{n % 3}:1 1:{5 + n % 4}:1" for n, y in enumerate(LABELS)]
DATA = {
    "lines": (LINES, {}),
    "table": ([{"x": "abcd"[n % 4]} for n in range(60)], {"labels": LABELS}),
    "matrix": (np.eye(4)[np.arange(60) % 4], {"labels": LABELS, "fields": [0, 0, 1, 1]}),
}


@pytest.mark.parametrize("form", DATA)
@pytest.mark.parametrize("kind", [np.array, list, pd.Series])
def test_numbers_weigh_as_a_file_does(form, kind):
    (data, given), weights = DATA[form], kind(WEIGHTS)
    path = write("weights", "\n".join(map(str, WEIGHTS)))
    options = given | {"epochs": 2, "threads": 1}
    model, by_file, plain = (
        ffmcli.train(data, weights=w, **options) for w in (weights, path, None)
    )
    predicted = model.predict(data)
    assert predicted.tolist() == by_file.predict(data).tolist() != plain.predict(data).tolist()
    expected = log_loss(LABELS, predicted, sample_weight=WEIGHTS)
    assert model.evaluate(data, weights=weights, **given)["logloss"] == pytest.approx(expected)
    assert ffmcli.cv(data, weights=weights, **options) == ffmcli.cv(data, weights=path, **options)


def test_the_options_of_tuning_train_again():
    tuned = ffmcli.tune(LINES, weights=WEIGHTS, trials=1, threads=1)
    assert tuned.options["weights"].tolist() == WEIGHTS.tolist()
    again = ffmcli.train(LINES, **tuned.options)
    np.testing.assert_allclose(again.predict(LINES), tuned.model.predict(LINES), rtol=1e-5)


@pytest.mark.parametrize(
    "weights",
    [
        WEIGHTS[1:],
        [*WEIGHTS, 1],
        -WEIGHTS,
        WEIGHTS * np.nan,
        WEIGHTS[:, None],
        ["a"] * 60,
        {0: 1},
        2,
    ],
)
def test_other_weights_are_refused(weights):
    with pytest.raises(ffmcli.DataError, match="weights"):
        ffmcli.train(LINES, weights=weights)
