import contextlib
import gc

import hypothesis
import pytest
from helpers import SAMPLES, copy_samples, ffm

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    # Otherwise each full garbage collection walks through every imported library.
    gc.freeze()
    # On small matrices, BLAS's threads only spin on the cores that other tests need.
    with contextlib.suppress(ImportError):
        import threadpoolctl

        threadpoolctl.threadpool_limits(1)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def samples(tmp_path):
    """Copies of the samples in the working directory."""
    copy_samples(tmp_path)


@pytest.fixture(scope="session")
def click_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("clicks") / "model"
    ffm("train", "-s", 1, "-t", 5, SAMPLES / "tr.ffm", path)
    return path
