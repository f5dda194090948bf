"""The Python interface. Its public names are those that `ffmcli` itself exports."""

from ffmcli.api.candidates import Candidates
from ffmcli.api.jobs import Tuning, cv, predict_parts, train, tune
from ffmcli.api.learner import Learner
from ffmcli.api.model import Model, load
from ffmcli.api.recommender import Recommender

__all__ = [
    "Candidates",
    "Learner",
    "Model",
    "Recommender",
    "Tuning",
    "cv",
    "load",
    "predict_parts",
    "train",
    "tune",
]
