"""Coverage-guided fuzzing of one reader, or of one target in fuzz_api.py. `make fuzz` runs it."""

import contextlib
import io
import json
import math
import random
import struct
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import atheris

with atheris.instrument_imports(include=["ffmcli", "fuzz_api"]):
    from every_kind import TEXT_VARIANTS, features, table, table_model, text_model
    from fuzz_api import TARGETS

    import ffmcli
    from ffmcli.api import Model
    from ffmcli.encoding.nested import as_json
    from ffmcli.export.formats import write_tsv
    from ffmcli.io import text, text_chunks
    from ffmcli.io.json_records import read_records
    from ffmcli.model_io import libffm_model, model_file, pruning
    from ffmcli.options.options import Options
    from ffmcli.rows.interner import Interner
    from ffmcli.serving.json_rows import JsonSource
    from ffmcli.tables import dialects
    from ffmcli.util.listeners import Listener

ROWS = ["1 0:1:1 1:2:0.5 1:3:1 2:9:-2e0", "0 2:4:1 0:1:1", "1:2 1:18446744073709551615:1", "0"]
TEXTS = ["\n".join(ROWS), "+1 3:.5 7:1e-3\r\n-1\t4:1 # x", "\ufeff1 2 3\n\n0 4", "1 u:ann:1 i:up:2"]
TEXTS += ["2 qid:7 1:0.5\n0 qid:7 2:1"]
TABLES = [
    'y,a,b\r\n1,"x ""z""\n",\r\n\ufeffy,a,b\n0,"say \\"hi\\"",é\n', '1\t"a\t2\n0\tb"\t3',
    ' 1.5   "a b"  2\r', "1::a\\::b::c\n\n::::",
]  # fmt: skip
SEEDS = 20  # of the targets that train, each of which takes a while
COUNTED = [
    {"y": at % 3, "n": 5, "s": at % 3 - 2.5, "a": "xy"[at % 2], "b": at % 40 / 2}
    for at in range(240)
]
SERVED_ROW = features(table(1)[0])
MODELS = [
    {}, {"model": "fm", "factors": 9}, {"model": "linear"}, {"task": "multiclass", "min_count": 2},
    {"names": True, "per_field_ids": True, "accumulators": "feature"},
]  # fmt: skip


def read_text(content):
    """The first byte picks the dialect and the size of the chunks."""
    choice, stream = content[0] if content else 0, io.BytesIO(content[1:])
    dialect = text.Dialect(bool(choice & 1), bool(choice & 2), bool(choice & 2))
    chunks = text_chunks.stream_chunks(stream, "data", 4 << (choice >> 5) * 2)
    interner = Interner(dialect.names, bool(choice & 4))
    for job in text.parse_jobs(chunks, dialect):
        rows = job()
        rows.format_errors(5)
        block = interner.pack(rows)
        interner.renumbering(interner.count_features([block])[0])(block)


def read_table(content):
    """The first two bytes pick the dialect, the width and the size of the blocks."""
    first, second = content[:2].ljust(2, b"\0")
    dialect = dialects.CsvDialect(
        (",", "\t", " ", "::")[first & 3], (None, "", '"', "'")[first >> 2 & 3],
        (None, "", "\\", '"')[first >> 4 & 3], first & 67 == 66,
    )  # fmt: skip
    dialects.MAX_ROW_BYTES = 40 if first & 128 else 2_000_000
    width, size = second & 3, 1 << (second >> 2 & 7) * 2
    stream = io.BytesIO(content[2:])
    header = dialects.START, b"y,a,b", ["y", "a", "b"]
    for block in dialects.read_rows(stream, dialect, size, 1 + (second >> 5), width, *header):
        block.cells.validate(full=True)
        list(block.columns(range(width), block.states >= dialects.RowState.RAGGED))
        for row in range(len(block)):
            assert len(block.row(row)) in (0, width) or not width
            block.fault(row, width)


def read_model(content):
    model = model_file.parse_model(content)
    Model(model).info()
    write_tsv(model, io.BytesIO())
    if model.further_terms:
        Model(model).explain(
            ROWS[:3], by="field-pair", class_name=next(iter(Model(model).classes), None)
        )
    if model.encoding:
        Model(model).predict_row(COUNTED[0] | {"c": None})
        Model(model).evaluate([row | {"a": "x", "c": None} for row in COUNTED], threads=1)
    rows = [row[1:].removeprefix(":2") for row in ROWS[:3]]
    Model(model).predict(rows[:1] * 200 if model.profile else rows, threads=1)


def read_libffm(content):
    """Random bytes seldom have the size that their header calls for, so also try them padded."""
    with contextlib.suppress(ffmcli.FfmError):
        read_model(content)
    if len(content) >= libffm_model.HEADER.size:
        size = libffm_model.file_size(*libffm_model.HEADER.unpack_from(content)[:3])
        if 0 < size < 1 << 16:
            read_model((content * (size // len(content) + 1))[:size])


def serve_lines(content):
    """The first line is a context, and all are candidates. The first byte picks the model."""
    model = text_model(sorted(TEXT_VARIANTS)[content[0] % len(TEXT_VARIANTS) if content else 0])
    lines = content[1:].split(b"\n")
    alone = model.predict_line(lines[0], raw=True)
    for among_lines in model.predict(lines[:1], raw=True, threads=1):  # none if it is blank
        assert math.isclose(alone, among_lines, abs_tol=1e-9)
    model.candidates(lines).top(lines[0], len(content))


def serve_json(content):
    """Each line as the coprocess reads it, and as Python's values."""
    model, pieces = table_model("fm"), iter([content[:40], content[40:]])
    arrivals = [*read_records(lambda: next(pieces, b""))]
    encoder = model._server.encoder
    for job in JsonSource("pipe", arrivals, encoder, Listener(), Options.of(), True).jobs():
        job().format_errors(5)
    for record in (record for each in arrivals for record in each.values()):
        if isinstance(record, dict):
            assert 0 <= model.predict_row(SERVED_ROW | json.loads(as_json(record))) <= 1


def learn_stream(content):
    """The first byte picks the options."""
    choice, lines = content[0] if content else 0, content[1:].split(b"\n")
    learner = ffmcli.Learner(
        names=bool(choice & 1), model=("ffm", "fm")[choice >> 1 & 1],
        min_count=1 + (choice >> 2 & 1),
        max_features=(0, 16)[choice >> 3 & 1], forget_after=(None, 3)[choice >> 4 & 1],
        precision=(32, 16)[choice >> 5 & 1], on_error="skip", threads=1,
    )  # fmt: skip
    for at in range(0, len(lines), 3):
        learner.learn(lines[at : at + 3])
    model_file.model_from_bytes(learner.model().__getstate__()[0])


def small_boosted_model():
    """Its first trees, with a number, statistics, and an id that is in two fields."""
    cells = [(at % 2, at // 2 % 2, 1 + at % 7) for at in range(400)]
    lines = [f"{(a + b + (x > 5)) % 2} 0:{1 + a}:1 1:{2 + b}:1 2:9:{x}" for a, b, x in cells]
    with mock.patch("ffmcli.boosting.growing.MOST_ROUNDS", 3):
        model = ffmcli.train(lines, boost=True, model="linear", epochs=1, threads=1)._model
    assert model.further_terms
    return model


def seeds(reader):
    if reader == "json":
        return [json.dumps(row).encode() + b"\n{}" for row in table(20)]
    if reader == "lines":
        return [bytes([at]) + each.encode() for each in TEXTS for at in range(len(TEXT_VARIANTS))]
    if reader == "stream":
        return [bytes([choice]) + each.encode() * 3 for each in TEXTS for choice in (0, 27, 60)]
    if reader in TARGETS:
        return [random.Random(seed).randbytes(600) for seed in range(SEEDS)]
    if reader == "text":
        return [bytes([choice]) + each.encode() for each in TEXTS for choice in (0, 225, 6)]
    if reader == "table":
        return [bytes([at, 255]) + each.encode() for each in TABLES for at in (0, 1, 2, 35, 194)]
    if reader == "libffm":
        return [struct.pack("<iiiB", 5, 3, k, 1) + b"\0\0\0?" * 120 * -(-k // 4) for k in (4, 5)]
    models = [ffmcli.train(ROWS, epochs=1, **options)._model for options in MODELS]
    rows = [{"y": at % 2, "a": "xy"[at % 2], "b": at / 2, "c": "2024-01-31"} for at in range(4)]
    models += [pruning.shrunk(models[0]), ffmcli.train(rows, label="y", epochs=1)._model]
    counted = {"label": "y", "out_of": "n", "offset": "s", "epochs": 1, "model": "linear"}
    models += [ffmcli.train(COUNTED, task=task, **counted)._model for task in ("binary", "poisson")]
    models.append(ffmcli.train(ROWS * 60, epochs=1, model="linear", valid=ROWS)._model)
    return [Model(model).__getstate__()[0] for model in [*models, small_boosted_model()]]


def main():
    program, reader, *flags = sys.argv
    readers = {"text": read_text, "table": read_table, "model": read_model, "libffm": read_libffm}
    readers |= {"lines": serve_lines, "json": serve_json, "stream": learn_stream}
    read = (readers | TARGETS)[reader]
    warnings.simplefilter("ignore")

    def attempt(content):
        with contextlib.suppress(ffmcli.FfmError):
            read(content)

    corpus = Path(tempfile.mkdtemp(prefix=f"{reader}-", dir="."))
    for number, seed in enumerate(seeds(reader)):
        (corpus / str(number)).write_bytes(seed)
    for variant in TEXT_VARIANTS if reader == "lines" else ():
        text_model(variant)
    attempt(seed)  # so that late imports do not count against the time limit
    atheris.Setup([program, str(corpus), *flags], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
