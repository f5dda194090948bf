"""Runs RecTools' SASRec for next_item.py, in the Python that has it: sasrec.py EPOCHS REPEATS"""

import sys

import pandas as pd
import torch
from pytorch_lightning import seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

epochs, repeats = map(int, sys.argv[1:])
torch.set_num_threads(1)
seed_everything(0)
log = pd.read_csv("train.csv")
events = pd.DataFrame(
    {
        Columns.User: log["user"],
        Columns.Item: log["item"],
        Columns.Weight: 1.0,
        Columns.Datetime: pd.to_datetime(log["time"], unit="s"),
    }
)
dataset = Dataset.construct(events)
# Small and untuned, so that it finishes on a CPU. The full softmax is RecTools' default.
model = SASRecModel(
    n_blocks=2,
    n_heads=1,
    n_factors=64,
    session_max_len=50,
    dropout_rate=0.2,
    loss="softmax",
    lr=0.001,
    batch_size=32,
    epochs=epochs,
)
model.fit(dataset)
users = pd.read_csv("test.csv")["user"].unique()
lists = model.recommend(
    users, dataset, 10, filter_viewed=not repeats, on_unsupported_targets="warn"
)
lists.rename(columns={Columns.User: "user", Columns.Item: "item"}).to_csv("sasrec.csv", index=False)
