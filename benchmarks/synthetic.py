"""Writes rows for timing. Their labels carry some signal, but judge accuracy on real data."""

import argparse
from pathlib import Path

import numpy as np

SHAPES = ("clicks", "real-valued", "multi-valued", "few-of-many")
BATCH = 20_000
# As in Criteo's display-ad log: 13 binned counts, then 26 categories of very uneven size.
CLICK_FIELD_SIZES = np.concatenate([np.full(13, 100), np.geomspace(3, 1e7, 26)]).astype(np.int64)


def draw(shape: str, rows: int, ids: int, random: np.random.Generator) -> list[str]:
    fields = np.tile(np.arange(39), (rows, 1))
    if shape == "multi-valued":  # 12 fields, four of them with five features each
        fields = np.tile(np.repeat(np.arange(12), [1] * 8 + [5] * 4), (rows, 1))
    elif shape == "few-of-many":
        fields = np.sort(np.argsort(random.random((rows, 200)))[:, :10])
    sizes = CLICK_FIELD_SIZES[fields * 7 % 39]
    features = (random.zipf(1.2, fields.shape) % sizes * 200 + fields) * 2_654_435_761 % ids
    values = np.ones(fields.shape)
    if shape == "real-valued":
        values = random.lognormal(0, 0.5, fields.shape).round(3)
    taste = np.sin(features * 12.9898) * values
    score = 0.3 * taste.sum(axis=1) + (taste[:, :4] * taste[:, 4:8]).sum(axis=1) - 1
    labels = random.logistic(size=rows) < score
    entries = np.stack([fields, features, values], axis=2).reshape(rows, -1)
    line = "%d" + " %d:%d:%g" * fields.shape[1] + "\n"
    return [line % (label, *row) for label, row in zip(labels, entries.tolist(), strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("rows", type=int)
    parser.add_argument("out", type=Path)
    parser.add_argument("--ids", type=int, default=1_000_003, help="size of the id range")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    random = np.random.default_rng(args.seed)
    with args.out.open("w") as out:
        for done in range(0, args.rows, BATCH):
            out.writelines(draw(args.shape, min(BATCH, args.rows - done), args.ids, random))


if __name__ == "__main__":
    main()
