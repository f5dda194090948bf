"""Answers each JSON line that asks for a list, with a model that may be replaced meanwhile."""

import gc
import json
from collections.abc import Iterator, Mapping
from typing import Any

from ffmcli.encoding.nested import DECODER, Number
from ffmcli.io.inputs import STANDARD_STREAM, display_name, open_input
from ffmcli.io.json_records import read_object, read_records
from ffmcli.io.outputs import open_output
from ffmcli.model.model import Model
from ffmcli.model_io.for_scoring import load_for_scoring
from ffmcli.options.options import Options
from ffmcli.options.rules import check_for_model
from ffmcli.serving.coprocess import JSON_BYTES_AT_ONCE
from ffmcli.serving.recommender import PreparedRecommender
from ffmcli.serving.reloading import ModelWatcher
from ffmcli.serving.requests import Request
from ffmcli.util.errors import DataError, ModelError, OptionError, counted, quoted
from ffmcli.util.listeners import Listener
from ffmcli.util.memory import MODEL
from ffmcli.util.names import listed

MOST_DIGITS = 18
Line = dict[str, Any] | str  # or why it is bad


def arrivals(path: str) -> Iterator[dict[int, Line]]:
    """Numbers keep their spelling, as the cells of a file do."""
    with open_input(path) as stream:
        yield from read_records(
            lambda: stream.read1(JSON_BYTES_AT_ONCE), lambda line: read_object(line, DECODER)
        )


def as_count(value: Any) -> Any:
    """What is no count is left for `Request` to refuse."""
    if isinstance(value, Number) and len(value) <= MOST_DIGITS:
        return json.loads(value)
    return value


def request_of(line: Line, top: int, caps: Mapping[str, int]) -> Request:
    """`top` and `caps` hold unless the line has its own."""
    if isinstance(line, str):
        raise DataError(line)
    given: dict[str, Any] = dict.fromkeys(Request.__dataclass_fields__)
    for key in line:
        if key not in given:
            raise DataError(f"a request has no key {quoted(key)}; its keys are {listed(given)}")
    given |= line
    given["top"] = top if given["top"] is None else as_count(given["top"])
    if given["cap"] is None:
        given["cap"] = caps
    elif isinstance(given["cap"], dict):
        given["cap"] = {name: as_count(limit) for name, limit in given["cap"].items()}
    return Request.of(**given)


class RequestServer:
    def __init__(
        self, path: str, options: Options, listener: Listener, top: int, caps: Mapping[str, int]
    ) -> None:
        self.path, self.options, self.listener = path, options, listener
        self.top, self.caps = top, caps
        self.current = self.prepare(load_for_scoring(path, options.new_ledger()))

    def prepare(self, model: Model) -> PreparedRecommender:
        check_for_model(self.options, model)
        recommender = PreparedRecommender(model, self.options, self.listener)
        recommender.caps(tuple(self.caps.items()))  # a bad --cap is no request's fault
        return recommender

    def load_another(self) -> Model:
        gc.collect()  # the recommender before this one, whose caches refer to it
        memory = self.options.new_ledger()
        memory.record(MODEL, self.current.model.resident_bytes)
        return load_for_scoring(self.path, memory)

    def successor(self, model: Model) -> PreparedRecommender:
        new, old = self.prepare(model), self.current
        if new.key != old.key:
            raise ModelError(f"the new {self.path} has another key; restart to serve it")
        if lost := [name for name in old.names if name not in new.names]:
            raise ModelError(f"the new {self.path} lacks {listed(lost)}; restart to serve it")
        return new

    def run(self, path: str, watcher: ModelWatcher | None) -> None:
        answered = bad = 0
        with open_output(STANDARD_STREAM) as out:
            for lines in arrivals(path):
                if watcher:
                    old = self.current
                    new = watcher.replacement(old.model, self.load_another, self.successor, False)
                    self.current = new or old
                    del old
                for number, line in lines.items():
                    answer: dict[str, Any]
                    try:
                        request = request_of(line, self.top, self.caps)
                        answer = {"items": self.current.recommend(request)}
                        answered += 1
                    except (DataError, OptionError) as error:
                        why = f"{display_name(path)}:{number}: {error}"
                        if self.options.on_error != "skip":
                            raise DataError(why) from None
                        answer = {"error": why}
                        bad += 1
                    out.write(json.dumps(answer, default=str).encode() + b"\n")
                    out.flush()
        if bad:
            self.listener.warn(f"answered {counted(bad, 'bad request')} with an error")
        self.listener.note(f"made {counted(answered, 'list')}")
