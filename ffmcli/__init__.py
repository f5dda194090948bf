"""Factorization machines for click prediction, ratings and other sparse data.

The names in `__all__`, and the estimators in `ffmcli.sklearn`, are public. All else may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ffmcli.util.errors import (
    DataError,
    FfmError,
    FfmWarning,
    ModelError,
    OptionError,
    TrainingError,
)

__version__ = "0.3.0"
__all__ = [
    "Candidates", "DataError", "FfmError", "FfmWarning", "Learner", "Model", "ModelError",
    "OptionError", "Recommender", "TrainingError", "Tuning", "cv", "load", "predict_parts",
    "train", "tune",
]  # fmt: skip

if TYPE_CHECKING:
    from ffmcli.api import (
        Candidates,
        Learner,
        Model,
        Recommender,
        Tuning,
        cv,
        load,
        predict_parts,
        train,
        tune,
    )
else:
    # Imported late, so that the command can set up its process before NumPy loads.
    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'ffmcli' has no attribute {name!r}")
        return getattr(importlib.import_module("ffmcli.api"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
