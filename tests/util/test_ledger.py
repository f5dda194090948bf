"""The ledger of claims on memory, and the limit that its refusals name."""

import re

import numpy as np
import pytest
from helpers import SAMPLES, ffm, refusal, write

from ffmcli.util.errors import FfmError
from ffmcli.util.memory import MIB, Ledger


def named_limit(message):
    return int(re.search(r"raise --max-memory to (\d+)M", str(message))[1])


def test_a_claim_can_be_raised_and_released_and_a_refusal_changes_nothing():
    memory = Ledger(200 * MIB)
    free = memory.free
    memory.claim("rows", 60 * MIB)
    memory.add("rows", 40 * MIB)
    with pytest.raises(FfmError):
        memory.add("rows", 5 * MIB)
    assert memory.free == free - 100 * MIB
    with memory.temporarily():
        memory.release("rows")
        memory.claim("a model", free)
    assert memory.free == free - 100 * MIB


def test_a_refusal_names_the_largest_claims():
    memory = Ledger(200 * MIB)
    for name, size in {"small": 1, "large": 50, "middling": 20}.items():
        memory.claim(name, size * MIB)
    with pytest.raises(FfmError) as error:
        memory.claim("the lists", 40 * MIB, "lower --top")
    assert str(error.value) == (
        "the lists would take 40.0 MiB beside the program itself (96.0 MiB), large (50.0 MiB), "
        "middling (20.0 MiB), and the limit is 200.0 MiB; raise --max-memory to 207M or more, or "
        "lower --top"
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_named_limit_is_the_least_that_holds_though_shares_grow_with_it(seed):
    random = np.random.default_rng(seed)
    held, divisor = int(random.integers(100 * MIB)), int(random.integers(2, 9))
    wanted = int(2 ** random.uniform(28, 44))

    def job(mebibytes):
        memory = Ledger(mebibytes * MIB)
        memory.record("a model", held)
        memory.set_aside("batches", lambda ledger: ledger.free // divisor)
        memory.claim("values", wanted)

    with pytest.raises(FfmError) as error:
        job(int(random.integers(1, 256)))
    job(named_limit(error.value))
    with pytest.raises(FfmError):
        job(named_limit(error.value) - 1)


def test_training_takes_the_limit_that_it_named():
    rows = "".join(f"{at % 2} 0:{at % 2}:1 1:{2 + at // 2}:1\n" for at in range(20_000))
    words = "train", "-k", 1024, "-t", 1, write("data", rows), "/dev/null", "--max-memory"
    ffm(*words, f"{named_limit(refusal(*words, '100M'))}M")


def test_a_model_and_its_table_are_in_one_ledger():
    ffm("train", SAMPLES / "clicks.csv", "model", "--label", "clicked", "-t", 1)
    words = "predict", SAMPLES / "clicks.csv", "model", "out", "--max-memory"
    message = refusal(*words, "150M")
    assert "Arrow (" in message and "the model (" in message
    ffm(*words, f"{named_limit(message)}M")
