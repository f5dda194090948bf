"""The Python interface. Its public names are those that `ffmcli` itself exports."""

from ffmcli.api.jobs import predict_parts, train
from ffmcli.api.model import Model, load

__all__ = ["Model", "load", "predict_parts", "train"]
