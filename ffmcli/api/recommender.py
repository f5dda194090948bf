"""Lists for live visitors, for Python."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ffmcli.serving.requests import Request

if TYPE_CHECKING:
    from ffmcli.serving.recommender import PreparedRecommender


class Recommender:
    """Comes from `Model.recommender`. Threads and forks may share it."""

    def __init__(self, prepared: "PreparedRecommender") -> None:
        self._prepared = prepared

    def __repr__(self) -> str:
        return f"<ffmcli.Recommender: {len(self._prepared.positions):,} items>"

    def recommend(
        self,
        user: Any = None,
        items: Iterable[Any] = (),
        *,
        top: int = 10,
        exclude: Iterable[Any] = (),
        where: Mapping[Any, Any] | None = None,
        cap: Mapping[Any, int] | None = None,
    ) -> list[dict[str, Any]]:
        """A record with the item's columns, `rank` and `score` for each place in the list.

        `items` are the session's, oldest first. Unknown ones are passed over, and an unknown `user`
        is a new one. `where={"genre": ["drama", "crime"]}` keeps to items with any of these values.
        `cap={"brand": 2}` allows the list two items of each brand.
        """
        return self._prepared.recommend(Request.of(user, items, top, exclude, where, cap))
