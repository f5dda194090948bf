"""Numbers are written as printf writes them."""

import numpy as np

from ffmcli.native.formatting import format_numbers


def test_probabilities_are_written_as_printf_does():
    random = np.random.default_rng(0)
    ties = (random.integers(10**5, 10**6, 3000) + 0.5) / 10.0 ** random.integers(6, 11, 3000)
    edges = [0, 1, 0.5, 1e-4, 0.1, 0.99999951, 0.0999999951, 9.9999951e-5, -0.25, np.nan, 0.120001]
    values = np.concatenate([10 ** random.uniform(-6, 0.1, 50_000), ties, edges])
    assert format_numbers(values[:, None], 6).decode().split() == [f"{v:.6g}" for v in values]
