"""The solver against dense least squares in float64, from the formulas in docs/ranking.md."""

import numpy as np
import pytest
from events import planted, write_csv
from helpers import write

import ffmcli
from ffmcli.native.rowloop import KERNELS

USERS, ITEMS, L2, CONFIDENCE = 24, 14, 1.5, 3.0
GENRES = [{item % 3, (item // 2) % 3} for item in range(ITEMS)]


def dense_scores(rows, totals, sides, factors):
    """`sides` have each row's features, and its key. `totals` are by keys, and `rows` by rows."""
    roots = np.sqrt(totals)
    weights = roots / roots[roots > 0].mean() / np.maximum(totals, 1e-300)
    weights = weights[np.ix_(sides[0][1], sides[1][1])] * rows
    shares = [1 / np.bincount(keys)[keys] for _, keys in sides]
    everywhere = np.outer(*shares) + CONFIDENCE * weights
    penalties = []
    for (features, keys), share, events, power in zip(
        sides, shares, (weights.sum(1), weights.sum(0)), (0.5, 0.25), strict=True
    ):
        own, usual = np.maximum(events @ features, 1), events.sum() / share.sum()
        shared = 2 * usual**power * np.sqrt(features.sum(0))
        penalties.append(L2 * np.where(np.arange(len(own)) <= keys.max(), own**power, shared))

    def solved(features, others, everywhere, weights, penalty):
        hessians = np.einsum("ij,ja,jb->iab", everywhere, others, others)
        system = np.einsum("if,ig,iab->fagb", features, features, hessians, optimize=True)
        size = features.shape[1] * factors
        system = system.reshape(size, size) + np.diag(penalty.repeat(factors))
        right = features.T @ (CONFIDENCE * weights) @ others
        return features @ np.linalg.solve(system, right.ravel()).reshape(-1, factors)

    contexts = np.random.default_rng(0).normal(0, 0.3, (len(rows), factors))
    for _ in range(250):
        items = solved(sides[1][0], contexts, everywhere.T, weights.T, penalties[1])
        contexts = solved(sides[0][0], items, everywhere, weights, penalties[0])
    return contexts @ items.T


def trained(factors, **options):
    return ffmcli.train(
        "events.csv", task="ranking", item="item", factors=factors, l2=L2, pos_weight=CONFIDENCE,
        epochs=400, **options,
    )  # fmt: skip


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("factors", [3, 8])
def test_ids_alone(kernel, factors, monkeypatch):
    monkeypatch.setenv("FFM_KERNEL", kernel)
    pairs = planted(USERS, ITEMS, 5, 3)
    write_csv("events.csv", ["user", "item"], pairs)
    plays = np.zeros((USERS, ITEMS))
    plays[tuple(zip(*pairs, strict=True))] = 1
    sides = [(np.eye(count), np.arange(count)) for count in (USERS, ITEMS)]
    model = trained(factors)
    every = [{"user": user, "item": item} for user in range(USERS) for item in range(ITEMS)]
    expected = dense_scores(plays, plays, sides, factors)
    assert expected.std() > 0.1
    np.testing.assert_allclose(model.predict(every), expected.ravel(), atol=1e-3)
    losses = [epoch["train_loss"] for epoch in model.history]
    assert np.diff(losses).max() < 1e-6 < losses[0] - losses[-1]


def test_side_features_weights_repeats_and_a_context_that_varies():
    random = np.random.default_rng(1)
    pairs = planted(USERS, ITEMS, 5, 3)
    events = [(*pair, random.integers(2), random.integers(1, 9)) for pair in pairs + pairs[:30]]
    write_csv("events.csv", ["user", "item", "device", "plays"], events)
    genres = ["|".join(f"g{genre}" for genre in own) for own in GENRES]
    write_csv("items.csv", ["item", "genres"], enumerate(genres))
    contexts = sorted({(user, device) for user, _, device, _ in events})
    rows, totals = np.zeros((len(contexts), ITEMS)), np.zeros((USERS, ITEMS))
    for user, item, device, plays in events:
        rows[contexts.index((user, device)), item] += plays
        totals[user, item] += plays
    users, devices = np.array(contexts).T
    has_genre = [[genre in own for genre in range(3)] for own in GENRES]
    sides = [
        (np.c_[np.eye(USERS)[users], np.eye(2)[devices]], users),
        (np.c_[np.eye(ITEMS), has_genre], np.arange(ITEMS)),
    ]
    model = trained(
        8, weight="plays", join="items.csv", multi="genres=|", categorical="device", threads=2
    )
    every = [{"user": u, "device": d, "item": i} for u, d in contexts for i in range(ITEMS)]
    expected = dense_scores(rows, totals, sides, 8)
    assert expected.std() > 0.1
    np.testing.assert_allclose(model.predict(every), expected.ravel(), atol=2e-3)


def test_threads_change_no_bit(monkeypatch):
    from ffmcli.ranking import event_data as data
    from ffmcli.ranking import side_solver

    monkeypatch.setattr(data, "EVENTS_A_THREAD", 100)
    monkeypatch.setattr(side_solver, "EVENT_FLOATS_AT_ONCE", 1 << 12)
    monkeypatch.setattr(side_solver, "FLOATS_AT_ONCE", 1 << 10)
    write("events.ffm", "".join(f"1 0:{u}:1 1:{i}:1 2:{i % 6}:1\n" for u, i in planted()))
    vectors = [
        ffmcli.train(
            "events.ffm", task="ranking", item="1,2", factors=32, threads=threads
        ).vectors()
        for threads in (1, 5)
    ]
    for name in ("context_vectors", "item_vectors"):
        assert np.array_equal(vectors[0][name], vectors[1][name])
