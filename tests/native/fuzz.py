"""Coverage-guided fuzzing of one reader, or of one target in fuzz_api.py. `make fuzz` runs it."""

import contextlib
import io
import random
import struct
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ffmcli", "fuzz_api"]):
    from fuzz_api import TARGETS

    import ffmcli
    from ffmcli.api import Model
    from ffmcli.core.interner import Interner
    from ffmcli.io import text, text_chunks
    from ffmcli.model_io import libffm_model, model_file
    from ffmcli.model_io.exports import write_tsv
    from ffmcli.tables import dialects

ROWS = ["1 0:1:1 1:2:0.5 1:3:1 2:9:-2e0", "0 2:4:1 0:1:1", "1:2 1:18446744073709551615:1", "0"]
TEXTS = ["\n".join(ROWS), "+1 3:.5 7:1e-3\r\n-1\t4:1 # x", "\ufeff1 2 3\n\n0 4", "1 u:ann:1 i:up:2"]
TEXTS += ["2 qid:7 1:0.5\n0 qid:7 2:1"]
TABLES = [
    'y,a,b\r\n1,"x ""z""\n",\r\n\ufeffy,a,b\n0,"say \\"hi\\"",é\n', '1\t"a\t2\n0\tb"\t3',
    ' 1.5   "a b"  2\r', "1::a\\::b::c\n\n::::",
]  # fmt: skip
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
    header = b"y,a,b", 1, ["y", "a", "b"]
    for block in dialects.read_rows(stream, dialect, size, 1 + (second >> 5), width, *header):
        block.cells.validate(full=True)
        list(block.columns(range(width)))
        for row in range(len(block)):
            assert len(block.row(row)) in (0, width) or not width
            block.fault(row, width)


def read_model(content):
    model = model_file.parse_model(content)
    Model(model).info()
    write_tsv(model, io.BytesIO())
    Model(model).predict([row[1:].removeprefix(":2") for row in ROWS[:3]], threads=1)


def read_libffm(content):
    """Random bytes seldom have the size that their header calls for, so also try them padded."""
    with contextlib.suppress(ffmcli.FfmError):
        read_model(content)
    if len(content) >= libffm_model.HEADER.size:
        size = libffm_model.file_size(*libffm_model.HEADER.unpack_from(content)[:3])
        if 0 < size < 1 << 16:
            read_model((content * (size // len(content) + 1))[:size])


def seeds(reader):
    if reader in TARGETS:
        return [random.Random(seed).randbytes(600) for seed in range(300)]
    if reader == "text":
        return [bytes([choice]) + each.encode() for each in TEXTS for choice in (0, 225, 6)]
    if reader == "table":
        return [bytes([at, 255]) + each.encode() for each in TABLES for at in (0, 1, 2, 35, 194)]
    if reader == "libffm":
        return [struct.pack("<iiiB", 5, 3, k, 1) + b"\0\0\0?" * 120 * -(-k // 4) for k in (4, 5)]
    models = [ffmcli.train(ROWS, epochs=1, **options)._model for options in MODELS]
    table = [{"y": at % 2, "a": "xy"[at % 2], "b": at / 2, "c": "2024-01-31"} for at in range(4)]
    models += [model_file.shrunk(models[0]), ffmcli.train(table, label="y", epochs=1)._model]
    return [Model(model).__getstate__()[0] for model in models]


def main():
    program, reader, *flags = sys.argv
    readers = {"text": read_text, "table": read_table, "model": read_model, "libffm": read_libffm}
    read = (readers | TARGETS)[reader]
    warnings.simplefilter("ignore")

    def attempt(content):
        with contextlib.suppress(ffmcli.FfmError):
            read(content)

    corpus = Path(tempfile.mkdtemp(prefix=f"{reader}-", dir="."))
    for number, seed in enumerate(seeds(reader)):
        (corpus / str(number)).write_bytes(seed)
    attempt(seed)  # so that late imports do not count against the time limit
    atheris.Setup([program, str(corpus), *flags], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
