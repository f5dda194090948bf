"""What the tuner tries with --solver mcmc: a short chain for each of a few models, then a long one.

The sampler has no rates or penalties to search, and a longer chain with more draws is nearly always
better. So short chains rank the models, and the best of them gets the time that is left.
"""

from dataclasses import dataclass
from typing import Any

from ffmcli.model.kinds import FFM, FM
from ffmcli.model.model import Model
from ffmcli.model.solvers import MCMC
from ffmcli.options.options import Options
from ffmcli.training.stats import DataStats

SHAPES = ((FFM, 4), (FM, 16), (FFM, 8), (FM, 32))
SHORT_SWEEPS, MOST_SWEEPS = 50, 2000
MOST_DRAWS, MOST_DRAW_BYTES = 128, 256 << 20
SAFE_SHARE = 0.85  # of the time left; a chain that is cut off gives no model


@dataclass(frozen=True)
class Probe:
    """How a short chain did."""

    chosen: dict[str, Any]
    badness: float
    sweep_seconds: float
    draw_bytes: int

    @classmethod
    def of(cls, chosen: dict[str, Any], badness: float, seconds: float, model: Model) -> "Probe":
        draws = len(model.weights.bias)
        return cls(chosen, badness, seconds / model.epochs, model.weight_bytes // draws)


def short_chains(options: Options, stats: DataStats) -> list[dict[str, Any]]:
    """Values for the options that were not given."""
    found: list[dict[str, Any]] = []
    for kind, factors in SHAPES:
        if kind.is_field_aware and not stats.vocabulary.has_fields:
            continue
        values = {"solver": MCMC, "model": kind, "factors": factors, "epochs": SHORT_SWEEPS}
        if "model" in options.given and options.model.is_field_aware and not kind.is_field_aware:
            continue  # FM's long vectors would make a huge FFM
        if not options.model.has_pairs:
            del values["factors"]
        chosen = {name: value for name, value in values.items() if name not in options.given}
        if chosen not in found:
            found.append(chosen)
    return found


def long_chain(options: Options, best: Probe, seconds: float) -> dict[str, Any] | None:
    """None if the time is too short to gain anything, or if -t was given."""
    sweeps = MCMC.defaults["epochs"]
    if seconds < float("inf"):
        sweeps = min(int(SAFE_SHARE * seconds / best.sweep_seconds), MOST_SWEEPS)
    if "epochs" in options.given or sweeps <= SHORT_SWEEPS:
        return None
    draws = min(max(MOST_DRAW_BYTES // best.draw_bytes, MCMC.defaults["draws"]), MOST_DRAWS)
    if options.max_memory or "draws" in options.given:
        return best.chosen | {"epochs": sweeps}
    return best.chosen | {"epochs": sweeps, "draws": draws}
