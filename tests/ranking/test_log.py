"""Reading a log: its times, its columns' roles, its types of event and its baskets."""

from contextlib import closing

import numpy as np
import pytest
from events import planted, write_csv
from helpers import Log, fit

from ffmcli.options.options import Options
from ffmcli.ranking.matching import Matching
from ffmcli.ranking.trainer import RankingTrainer
from ffmcli.training.raw_dataset import RawDataset
from ffmcli.training.request import Request
from ffmcli.util.errors import DataError

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
PAIRS = planted()
START = 1_700_000_000
ORDER = np.random.default_rng(1).permutation(len(PAIRS)).tolist()


def ranking(data, valid=None, log=None, **options):
    return fit(data, valid, log, **{"task": "ranking", "item": "item", "epochs": 2} | options)


def times_by_part(data, valid=None, refits=False, **options):
    """Of the training rows, and of the held-out ones."""
    options = Options.of(task="ranking", item="item", refit=refits, **options)
    request, trainer = Request.of(options, bool(valid)), RankingTrainer()
    raw = RawDataset.read(data, valid, request, Log(), new_rows=trainer.new_rows)
    if refits:
        request = Request.of(options.without("refit"), False)
        raw = raw.all_rows(Request.of(options, True), Log(), trainer.new_rows)
    with closing(raw):
        events, found = trainer.prepare(raw, request, raw.split, reused=True), []
        for held in (False, True):
            parts = [*events.timed_blocks(raw.train, events.stats.grown, raw.split, held)]
            assert all(len(block) == len(times) for block, times in parts)
            found.append(np.concatenate([times for _, times in parts]).tolist())
    return found


@pytest.mark.parametrize("spell", [int, lambda seconds: np.datetime64(seconds, "s")])
def test_the_latest_events_are_held_out_and_each_row_keeps_its_time(spell):
    rows = [(*pair, START + at, int(at % 7 > 0)) for pair, at in zip(PAIRS, ORDER, strict=True)]
    header = ["user", "item", "t", "clicked"]
    write_csv("log.csv", header, ((u, i, spell(t), y) for u, i, t, y in rows))
    times = [time for _, _, time, clicked in rows if clicked]
    cut = sorted(times)[len(times) * 3 // 4]
    trained, held = times_by_part("log.csv", time="t", label="clicked", valid_fraction=0.25)
    assert trained == [time for time in times if time < cut]
    assert held == [time for time in times if time >= cut]


def test_refitting_and_later_files_have_their_times():
    rows = [(*pair, at) for pair, at in zip(PAIRS, ORDER, strict=True)]
    write_csv("a.csv", ["user", "item", "t"], rows[:3000])
    write_csv("b.csv", ["user", "item", "t"], rows[3000:])
    write_csv("bare.csv", ["user", "item"], PAIRS[3000:])
    assert times_by_part("a.csv", "b.csv", refits=True, time="t") == [ORDER, []]
    model = ranking("a.csv", "bare.csv", time=3)
    assert model.settings.time == "t"
    assert [column.name for column in model.encoding.columns] == ["user", "item"]
    job = Matching(model, Options.of(), Log())
    assert job.events("b.csv").event_times.tolist() == ORDER[3000:]
    assert job.events("bare.csv").event_times is None
    with pytest.raises(DataError, match="needs the column of times"):
        ranking("a.csv", "bare.csv", time="t", refit=True)
