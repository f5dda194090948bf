"""Writes the files in this folder. Everything in them is drawn at random from planted models."""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
DEVICES = ["phone", "desktop", "tablet"]
COUNTRIES = ["US", "DE", "BR", "JP", "IN", "FR"]
TOPICS = ["sport", "news", "travel", "food", "games", "music"]
GENRES = ["Comedy", "Drama", "Horror", "Sci-fi", "Romance", "Thriller"]
MOODS = ["Silent", "Last", "Crimson", "Hidden", "Distant", "Broken", "Golden", "Frozen"]
PLACES = ["Harbour", "Orbit", "Garden", "Signal", "Winter", "Frontier", "Letter", "Tide", "Maze"]
SITES, ADS, USERS = 12, 10, 150


def write_table(name: str, header: list[str], rows: list[list[object]]) -> None:
    with (HERE / name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def write_split(prefix: str, lines: list[str], training: int) -> None:
    (HERE / f"{prefix}tr.ffm").write_text("".join(lines[:training]))
    (HERE / f"{prefix}te.ffm").write_text("".join(lines[training:]))


def clicks(random: np.random.Generator) -> None:
    """Sites suit some ads, ads suit some devices, and a high bid or an evening helps."""
    site_taste, ad_style = random.normal(0, 1.3, (SITES, 2)), random.normal(0, 1.3, (ADS, 2))
    ad_on_device = random.normal(0, 0.8, (ADS, len(DEVICES)))
    country_effect, topic_effect = random.normal(0, 0.5, (2, 6))
    lines, table = [], []
    for number in range(6000):
        site, ad, device, country = random.integers([SITES, ADS, len(DEVICES), len(COUNTRIES)])
        topics = np.sort(random.choice(len(TOPICS), random.integers(3), replace=False))
        bid = round(random.lognormal(0, 0.4), 2)
        time = datetime(2024, 3, 1) + timedelta(minutes=int(random.integers(28 * 24 * 60)))
        score = site_taste[site] @ ad_style[ad] + ad_on_device[ad, device] + country_effect[country]
        score += topic_effect[topics].sum() + bid + 0.6 * (time.hour >= 18) - 2.2
        clicked = int(random.logistic() < score)
        entries = [f"0:{site}:1", f"1:{30 + ad}:1", f"2:{50 + device}:1", f"3:{60 + country}:1"]
        entries += [f"4:{70 + time.hour // 6}:1", f"5:80:{bid:g}"]
        entries += [f"6:{90 + topic}:1" for topic in topics]
        lines.append(f"{clicked} {' '.join(entries)}\n")
        table.append([
            number + 1, time, f"site-{site:02}", f"ad-{ad:02}", DEVICES[device], COUNTRIES[country],
            bid, "|".join(TOPICS[topic] for topic in topics), ["no", "yes"][clicked],
        ])  # fmt: skip
    write_split("", lines, 5000)
    header = ["id", "time", "site", "ad", "device", "country", "bid", "topics", "clicked"]
    write_table("clicks.csv", header, table[:3000])


def ratings(random: np.random.Generator) -> None:
    """Each user likes some genres; children dislike horror, and seniors like drama."""
    titles = [f"{mood} {place}" for mood in MOODS for place in PLACES]
    genres = random.integers(len(GENRES), size=len(titles))
    quality, generosity = random.normal(0, 0.4, len(titles)), random.normal(0, 0.3, USERS)
    taste = random.normal(0, 0.7, (USERS, 2)) @ random.normal(0, 0.7, (2, len(GENRES)))
    ages = random.choice(["child", "adult", "senior"], USERS)
    planted = {("child", "Horror"): -1.5, ("senior", "Drama"): 1.0}
    lines, table = [], []
    for pair in random.choice(USERS * len(titles), 5000, replace=False):
        user, film = divmod(pair, len(titles))
        genre = GENRES[genres[film]]
        liking = 3.3 + quality[film] + generosity[user] + taste[user, genres[film]]
        liking += planted.get((ages[user], genre), 0) + random.normal(0, 0.35)
        rating = f"{np.clip(round(2 * liking) / 2, 0.5, 5):g}"
        lines.append(f"{rating} 0:{user}:1 1:{USERS + film}:1\n")
        table.append([f"u{user:03}", ages[user], titles[film], genre, rating])
    write_split("ratings-", lines, 4200)
    write_table("ratings.csv", ["user", "age", "film", "genre", "rating"], table)
    films: list[list[object]] = [[title, GENRES[genres[at]]] for at, title in enumerate(titles)]
    write_table("films.csv", ["film", "genre"], films)
    users: list[list[object]] = [[f"u{user:03}", age] for user, age in enumerate(ages)]
    write_table("users.csv", ["user", "age"], users)
    write_table("viewers.csv", ["user", "age"], users[:2])
    write_table("events.csv", ["user", "film", "rating"], [row[::2] for row in table])
    by_age = [[planted.get((age, genre), 0) for genre in GENRES] for age in ages]
    plays(np.random.default_rng(3), titles, (taste + np.array(by_age))[:, genres])
    views(np.random.default_rng(4), titles, genres)


def plays(random: np.random.Generator, titles: list[str], liking: np.ndarray) -> None:
    """Users play what is popular and to their taste. The last six films are new, and unplayed."""
    appeal = np.exp(2.5 * liking[:, :-6] + random.normal(0, 0.8, len(titles) - 6))
    table: list[list[object]] = [
        [f"u{user:03}", titles[film]]
        for user, own in enumerate(appeal)
        for film in random.choice(len(own), random.integers(8, 18), False, own / own.sum())
    ]
    table = [table[at] for at in random.permutation(len(table))]
    write_table("plays.csv", ["user", "film"], table[400:])
    write_table("plays-test.csv", ["user", "film"], table[:400])


def views(random: np.random.Generator, titles: list[str], genres: np.ndarray) -> None:
    """A genre's films are a series. Most often a user goes on with it, and else picks any film."""
    order = np.argsort(genres, kind="stable").tolist()
    following = dict(zip(order, [*order[1:], order[0]], strict=True))
    earlier: list[list[object]] = []
    last: list[list[object]] = []
    for user in range(USERS):
        films, count = [int(random.integers(len(titles)))], random.integers(8, 18)
        while len(films) < count:
            film = following[films[-1]] if random.random() < 0.6 else random.integers(len(titles))
            if film not in films:
                films.append(int(film))
        days = np.sort(random.choice(180, count, replace=False)).tolist()
        rows: list[list[object]] = [
            [f"u{user:03}", titles[film], f"{datetime(2025, 1, 1) + timedelta(day):%Y-%m-%d}"]
            for film, day in zip(films, days, strict=True)
        ]
        earlier += rows[:-1]
        last.append(rows[-1])
    write_table("views.csv", ["user", "film", "day"], sorted(earlier, key=lambda row: str(row[2])))
    write_table("views-next.csv", ["user", "film", "day"], last)


if __name__ == "__main__":
    clicks(np.random.default_rng(1))
    ratings(np.random.default_rng(2))
