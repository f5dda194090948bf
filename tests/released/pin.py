"""Pins a release for tests/test_promises.py, in a new folder that is named after its version.

    python tests/released/pin.py BIN DOCS

BIN is the bin folder of an environment that has the release with its extra `dev`, and DOCS is the
release's docs folder. A folder of pins never changes once it is committed.
"""

import csv
import json
import os
import pickle
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SHOP = (
    "--columns user,item,zip,price,age,share,tags,time --categorical zip --binned price "
    "--numeric age --raw-numeric share --multi tags=|"
)
# A model's name: its data, without -train or -test, and its options.
MODELS = {
    "ffm": ("binary.ffm", ""),
    "ffm-regression": ("regression.ffm", "--task regression -k 2"),
    "ffm-multiclass": ("multiclass.ffm", "--task multiclass --accumulators feature"),
    "fm": ("binary.svm", "--model fm -k 9"),
    "fm-regression": ("regression.ffm", "--model fm --task regression --norm"),
    "fm-multiclass": ("multiclass.ffm", "--model fm --task multiclass --min-count 4"),
    "linear": ("binary.svm", "--model linear --min-count 4"),
    "linear-regression": ("regression.ffm", "--model linear --task regression"),
    "linear-multiclass": ("multiclass.ffm", "--model linear --task multiclass"),
    "sgd": ("binary.ffm", "--optimizer sgd --no-norm -r 0.05"),
    "average": ("binary.ffm", "--average --accumulators feature -k 5"),
    "pools": ("binary.ffm", "--min-count 4"),
    "names": ("names.ffm", "--names --min-count 4"),
    "per-field-ids": ("per-field.ffm", "--per-field-ids --min-count 4"),
    "negative-rate": ("binary.ffm", "--negative-rate 0.1 --pos-weight 2"),
    "no-linear": ("binary.ffm", "--no-linear"),
    "table": ("shop.csv", f"--label bought {SHOP} --accumulators feature"),
    "table-regression": ("shop.csv", "--label stars --task regression --columns user,item"),
    "table-multiclass": ("shop.csv", f"--label size --task multiclass --model fm {SHOP}"),
}
# Models that other commands write: the data, and the command.
OTHER_MODELS = {
    "shrunk": ("binary.ffm", "ffm shrink pools.model shrunk.model"),
    "libffm": ("small-ids.ffm", "ffm-train -t 5 small-ids-train.ffm libffm.model"),
}
ESTIMATORS = ("FMClassifier", "FFMClassifier", "FMRegressor", "FFMRegressor")

# A case is one or more commands, joined by &&. Its numbers are pinned.
USING = """
ffm predict binary-test.ffm shrunk.model
ffm predict regression-test.ffm ffm-regression.model
ffm predict multiclass-test.ffm fm-multiclass.model
ffm predict binary-test.ffm negative-rate.model out.txt --raw
ffm predict --on-error skip bad.ffm ffm.model
ffm predict --no-labels unlabelled.txt fm.model
ffm predict shop-test.csv table-multiclass.model out.csv --keep user,tags
ffm predict shop-test.csv table.model out.parquet --keep item --raw
ffm eval binary-test.ffm ffm.model
ffm eval --json --weights weights.txt binary-test.ffm pools.model
ffm eval regression-test.ffm ffm-regression.model
ffm eval --json multiclass-test.ffm ffm-multiclass.model
ffm info table-multiclass.model
ffm info --json names.model
ffm info libffm.model
ffm explain binary-train.ffm ffm.model --top 5
ffm explain binary-train.ffm pools.model --by field-pair --json
ffm explain names-train.ffm names.model --by feature-pair --top 4
ffm explain shop-test.csv table-multiclass.model --by field --class large
ffm explain binary-test.ffm negative-rate.model --row 2
ffm explain regression-test.ffm fm-regression.model --row 1 --json
ffm recommend pools.model --for users.ffm --from items.ffm --top 3
ffm recommend ffm.model --for users.ffm --from items.ffm --min-count 5 --top 2 --raw --json
ffm recommend table-regression.model --for users.csv --from items.csv --exclude seen.csv --json
ffm similar table-regression.model item=i1 --top 3
ffm similar names.model user:w0 --min-count 5 --top 3 --json
ffm export table-regression.model out.json
ffm export names.model out.npz
ffm export fm-multiclass.model - --to tsv
ffm export ffm-regression.model out.tsv
ffm export libffm.model out.libffm --to libffm
ffm shrink ffm.model out.model && ffm predict binary-test.ffm out.model
ffm convert shop-test.csv --encoding-from encoding.json
ffm-predict small-ids-test.ffm libffm.model out.txt
ffm predict bad.ffm ffm.model out.txt
ffm predict absent.ffm ffm.model
ffm info binary-test.ffm
ffm train -k 0 binary-train.ffm out.model
ffm train --no-such-flag binary-train.ffm
"""
# These learn from data, and defaults may improve, so only their form is pinned.
TRAINING = """
ffm train -t 2 binary-train.ffm
ffm train -t 2 -p binary-test.ffm --auto-stop --metric auc --metric logloss \
    --history out.jsonl --checkpoint checkpoint.model --plot out.png binary-train.ffm out.model
ffm train -t 2 --init ffm-regression.model --valid-fraction 0.2 regression-train.ffm out.model
ffm cv -t 2 --folds 2 --predictions out.txt binary-test.ffm
ffm cv -t 2 --folds 2 --task regression --json regression-train.ffm
ffm tune --trials 2 -t 2 binary-train.ffm out.model
ffm convert seen.csv --label stars --task regression --min-count 1 --save-encoding out.json
ffm-train -t 2 -p small-ids-test.ffm small-ids-train.ffm out.libffm
"""
CALLS = """
ffmcli.load('pools.model').predict_line('0:0:1 1:9999:1 2:200:0.5')
ffmcli.load('names.model').predict_line(b'user:w0:1 item:new:1', raw=True)
ffmcli.load('ffm-multiclass.model').predict_line('0:0:1 1:100:1')
ffmcli.load('ffm-multiclass.model').classes
ffmcli.load('table-multiclass.model').classes
ffmcli.load('ffm.model').predict(['0:0:1 1:100:1', '0:1:2'], raw=True, threads=2)
ffmcli.load('pools.model').predict(np.eye(3, 202) + np.eye(3, 202, 100))
ffmcli.load('pools.model').predict(sparse.eye(2, 99, 97), fields=[0] * 99)
ffmcli.load('table.model').predict(pd.read_csv('shop-test.csv', dtype={'zip': str}))
ffmcli.load('table-regression.model').predict([{'user': 'u0', 'item': 'new'}])
ffmcli.load('ffm.model').evaluate('binary-test.ffm', metric=['auc', 'f1'])
ffmcli.load('fm.model').evaluate(np.eye(4), labels=[1, 0, 0, 1])
ffmcli.load('ffm.model').predict('bad.ffm')
ffmcli.load('ffm.model').predict('binary-test.ffm', factors=2)
ffmcli.load('binary-test.ffm')
ffmcli.train('shop-train.csv', encoding_from='encoding.json', epochs=1).info()['columns']
unpickle('Model.pickle').predict('binary-test.ffm')
unpickle('Model.pickle').history
"""


def write_lines(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def skewed(chance, count):
    return min(int(chance.expovariate(0.45)), count - 1)


def text_row(chance):
    """Entries of field, id within the field, and value."""
    row = [(0, skewed(chance, 12), 1), (1, skewed(chance, 12), 1), (7, 0, chance.randint(1, 9) / 4)]
    return row + [(2, id, 0.5) for id in chance.sample(range(3), chance.randrange(3))]


def write_text_data(chance):
    words = {0: "user", 1: "item", 2: "thème", 7: "price", 9: "new"}
    firsts = {0: 0, 1: 100, 2: 200, 7: 2**40, 9: 900}
    spellings = {
        "names-{}.ffm": lambda f, id: f"{words[f]}:w{id}",
        "per-field-{}.ffm": lambda f, id: f"{f}:{id}",
        "small-ids-{}.ffm": lambda f, id: f"{min(f, 3 + f // 9)}:{id * 4 + f % 4}",
    }
    for part, count in (("train", 120), ("test", 12)):
        rows = [text_row(chance) for _ in range(count)]
        if part == "test":
            rows[1][0], rows[2][1] = (0, 50, 1), (1, 51, 2)  # unseen ids
            rows[3][2], rows[4][1] = (9, 0, 1), (1, 0, 0)  # an unseen field, and a zero
        scores = [a[1] % 3 + a[1] % 2 * (b[1] % 2) + chance.gauss(0, 0.4) for a, b, *_ in rows]
        binary = [int(score > 1) for score in scores]
        numbered = [" ".join(f"{f}:{firsts[f] + id}:{x}" for f, id, x in row) for row in rows]
        files = {
            "binary-{}.ffm": (binary, numbered),
            "binary-{}.svm": (binary, [re.sub(r"\d+:(\d+:)", r"\1", row) for row in numbered]),
            "regression-{}.ffm": ([round(50 + 20 * score, 1) for score in scores], numbered),
            "multiclass-{}.ffm": ([(3, 5, 10)[round(score) % 3] for score in scores], numbered),
        }
        for name, spell in spellings.items():
            files[name] = binary, [" ".join(f"{spell(f, i)}:{x}" for f, i, x in r) for r in rows]
        for name, (labels, lines) in files.items():
            write_lines(name.format(part), map("{} {}".format, labels, lines))
    write_lines("weights.txt", [1, 2, 0.5] * 4)
    write_lines("bad.ffm", ["1 0:0:1 1:100:1", "0 0:x:1", "0 0:1:1"])
    write_lines("unlabelled.txt", ["0 100", "", "1 101 200"])
    write_lines("users.ffm", ["0 0:0:1", "0 0:1:1", "0 0:50:1"])
    write_lines("items.ffm", [f"0 1:{100 + id}:1 2:{200 + id % 3}:1" for id in (0, 1, 2, 3, 52)])


def write_tables(chance):
    for part, count in (("train", 120), ("test", 12)):
        rows = []
        for _ in range(count):
            user, item = skewed(chance, 30), skewed(chance, 30)
            score = user % 3 + user % 2 * (item % 2) + chance.gauss(0, 0.4)
            rows.append({
                "user": f"u{user}", "item": f"i{item}",
                "zip": chance.choice(["01", "02", "10", ""]),
                "price": chance.choice([0.5, 1.25, 2, 9.9, 30, ""]),
                "age": chance.randint(18, 80), "share": round(chance.random(), 2),
                "tags": "|".join(chance.sample(["a", "b, c", "é"], chance.randrange(3))),
                "time": f"2024-0{chance.randint(2, 3)}-0{chance.randint(1, 2)} 1{user % 2}:30:00",
                "bought": "yes" if score > 1 else "no", "stars": round(1 + score, 1),
                "size": ("small", "medium", "large")[round(score) % 3],
            })  # fmt: skip
        rows[0] |= {"user": "u77", "item": "i77", "zip": "77", "tags": "rare|a"}
        if part == "test":
            rows[1] |= {"user": "u99", "zip": "99", "tags": "new", "time": "2025-12-31 23:00:00"}
            rows[2] |= {"item": "i99", "price": 1000, "age": "", "share": "", "time": ""}
        with open(f"shop-{part}.csv", "w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, rows[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
    write_lines("users.csv", ["user", "u0", "u1", "u99"])
    write_lines("items.csv", ["item,title", "i0,First", "i1,Second", "i2,Third", "i99,New"])
    write_lines("seen.csv", ["user,item,stars", "u0,i0,1.5", "u1,i2,4"])


def part_of(data, part):
    return data.replace(".", f"-{part}.")


def run(line, check=True):
    program, *words = shlex.split(line)
    command = [Path(sys.executable).parent / program, *words]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=check)


def write_models():
    """Return each model's training and test data."""
    for name, (data, options) in MODELS.items():
        run(f"ffm train -s 1 -t 8 {options} {part_of(data, 'train')} {name}.model")
    for _, line in OTHER_MODELS.values():
        run(line)
    run(f"ffm convert shop-train.csv --label bought {SHOP} --save-encoding encoding.json")
    return {
        f"{name}.model": [part_of(data, "train"), part_of(data, "test")]
        for name, (data, _) in (MODELS | OTHER_MODELS).items()
    }


def write_pickles():
    """Return the calls that use them."""
    model = ffmcli.train("binary-train.ffm", valid="binary-test.ffm", epochs=3, min_count=4)
    Path("Model.pickle").write_bytes(pickle.dumps(model, protocol=4))
    calls = []
    for name in ESTIMATORS:
        for form in ("matrix", "frame"):
            fields = [0] * 8 + [1] * 8 if form == "matrix" and "FFM" in name else None
            estimator = getattr(ffmcli.sklearn, name)(2, epochs=8, fields=fields)
            estimator.fit(*observe.examples(name, form, "train"))
            path, test = f"{name}-{form}.pickle", f"examples({name!r}, {form!r}, 'test')"
            Path(path).write_bytes(pickle.dumps(estimator, protocol=4))
            methods = ["predict", *["predict_proba", "decision_function"] * ("Classifier" in name)]
            calls += [f"unpickle({path!r}).{method}({test}[0])" for method in methods]
            calls += [f"unpickle({path!r}).{end}" for end in (f"score(*{test})", "get_params()")]
            calls += [f"unpickle({path!r}).{end}" for end in ("n_iter_", "model_.info()")]
    return calls


def record(case, exact, files):
    steps = []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(shutil.copytree(files, folder, dirs_exist_ok=True))
        for line in case.split(" && "):
            before, result = set(os.listdir()), run(line, check=False)
            written = {name: observe.content(name) for name in sorted({*os.listdir()} - before)}
            steps.append({
                "line": " ".join(line.split()), "status": result.returncode,
                "stdout": result.stdout, "stderr": result.stderr, "files": written,
            })  # fmt: skip
        os.chdir(files)
    return {"exact": exact, "steps": steps}


def interface():
    """The parameters of each public function and method, and the bases of each exception."""
    functions, exceptions = {}, {}
    for module in (ffmcli, ffmcli.sklearn):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if isinstance(thing, type) and issubclass(thing, Exception):
                exceptions[path] = observe.bases(thing)
                continue
            if name != "Model":  # which comes from `load` or `train`
                functions[path] = observe.parameters(thing)
            for member in dir(thing) if isinstance(thing, type) else ():
                method = getattr(thing, member)
                if member[0] != "_" and getattr(method, "__module__", "").startswith("ffmcli"):
                    functions[f"{path}.{member}"] = observe.parameters(method)
    return {"functions": functions, "exceptions": exceptions}


def write_json(path, entries):
    """An entry a line."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def pin(folder, docs):
    files = folder / "files"
    for new in (folder, files, folder / "help"):
        new.mkdir()
    os.chdir(files)
    write_text_data(random.Random(1))
    write_tables(random.Random(2))
    models = write_models()
    write_json(folder / "models.json", models)

    cases = dict.fromkeys(USING.strip().splitlines(), True)
    cases |= dict.fromkeys(TRAINING.strip().splitlines(), False)
    records = {" ".join(case.split()): record(case, exact, files) for case, exact in cases.items()}
    write_json(folder / "commands.json", records)

    calls = [f"ffmcli.load({model!r}).info()" for model in models]
    calls += [f"ffmcli.load({model!r}).predict({test!r})" for model, (_, test) in models.items()]
    calls += [*CALLS.strip().splitlines(), *write_pickles()]
    write_json(folder / "calls.json", {call: observe.answer(call) for call in calls})
    for name, entries in interface().items():
        write_json(folder / f"{name}.json", entries)

    names = re.findall(r"(?m)^  (\w+)  ", run("ffm --help").stdout)
    for command in ["ffm", "ffm-train", "ffm-predict", *(f"ffm {name}" for name in names)]:
        page = folder / "help" / f"{command.replace(' ', '_')}.txt"
        page.write_text(run(f"{command} --help").stdout)
    for page, name in (("python.md", "manual.txt"), ("model-file.md", "numpy-reader.txt")):
        blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (docs / page).read_text())
        (folder / name).write_text("\n".join(blocks))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    python = Path(sys.argv[1]).absolute() / "python"
    if os.environ.pop("PYTHONPATH", None) or Path(sys.executable) != python:
        sys.exit(subprocess.call([python, *sys.argv]))
    import observe

    import ffmcli.sklearn

    pin(Path(__file__).resolve().parent / ffmcli.__version__, Path(sys.argv[2]).resolve())
