"""Pins a release for tests/test_promises.py, in a new folder that is named after its version.

    python tests/released/pin.py BIN VERSION

BIN is the bin folder of an environment that has the release with its extra `dev`. The lists below
have what the last release added; replace them with what the next one adds. A folder of pins never
changes once it is committed.
"""

import csv
import json
import os
import pickle
import random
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
    "unseen-mean": ("binary.ffm", "--unseen mean --min-count 4"),
    "unseen-mean-table": ("shop.csv", f"--label bought {SHOP} --unseen mean --model fm"),
    "unseen-pool": ("binary.ffm", "--unseen pool --min-count 4"),
    "16-bit": ("binary.ffm", "--precision 16"),
    "16-bit-fm": ("regression.ffm", "--precision 16 --model fm --task regression"),
    "ignored": ("binary.ffm", "--ignore 2"),
    "mcmc": ("binary.ffm", "--solver mcmc --draws 4"),
    "mcmc-table": (
        "shop.csv",
        "--solver mcmc --draws 4 --label stars --task regression -k 2 --columns user,item,age",
    ),
    "encoding-1": ("shop.csv", "--label size --task multiclass --columns user,item -k 2"),
    "join": (
        "shop.csv",
        "--label stars --task regression --columns user,item,title --join items.csv",
    ),
    "ranking-text": ("small-ids.ffm", "--task ranking --item 1 --ignore 2,3 -k 4"),
    "ranking-table": (
        "shop.csv",
        "--task ranking --item item --columns user,item,title --join items.csv -k 4",
    ),
}
# Models that other commands write: the data, and the command.
OTHER_MODELS = {
    "shrunk": ("binary.ffm", "ffm shrink ffm.model shrunk.model"),
    "streamed": (
        "binary.ffm",
        "ffm learn binary-train.ffm streamed.model --half-life 100 --max-features 99",
    ),
    "streamed-table": (
        "shop.csv",
        "ffm learn shop-train.csv streamed-table.model --init unseen-mean-table.model",
    ),
}
ENCODINGS = {
    "encoding-1.json": "--columns user,item",
    "encoding-2.json": "--columns user,item,title,age --join items.csv",
}
ESTIMATORS = {
    "FMClassifier-matrix": {"epochs": 8},
    "FFMClassifier-frame": {},
    "FMRegressor-frame": {"epochs": 8},
    "FFMRegressor-matrix": {"epochs": 8, "fields": [0] * 8 + [1] * 8},
}

# A case is one or more commands, joined by &&. Its numbers are pinned.
USING = """
ffm predict binary-test.ffm mcmc.model --std
ffm predict binary-test.ffm 16-bit.model
ffm predict shop-test.csv mcmc-table.model out.csv --std --clip --keep user --escape-formulas
ffm eval shop-test.csv join.model --by zip --json
ffm eval shop-test.csv ranking-table.model --metric ndcg@3
ffm recommend ranking-table.model out.csv --for users.csv --exclude seen.csv --top 2
ffm recommend ranking-text.model --top 1 --json
ffm similar ranking-table.model First --top 2
ffm export ranking-table.model out.npz
ffm export ffm.model out.onnx
ffm convert shop-test.csv --encoding-from encoding-1.json
ffm convert shop-test.csv --encoding-from encoding-2.json
"""
# These learn from data, and defaults may improve, so only their form is pinned.
TRAINING = """
ffm learn binary-test.ffm out.model --init streamed.model --predictions out.txt --history out.jsonl
"""
CALLS = """
ffmcli.load('mcmc.model').predict('binary-test.ffm', return_std=True)[1]
ffmcli.load('join.model').predict_row({'user': 'u0', 'item': 'i1'})
ffmcli.load('unseen-mean.model').predict_line('0:0:1 1:9999:1')
ffmcli.load('ffm.model').candidates(['1:100:1', '1:101:1']).predict('0:0:1')
ffmcli.load('ranking-table.model').recommend([{'user': 'u1'}], top=2)
ffmcli.load('ranking-table.model').vectors()['item_vectors']
unpickle('Model.pickle').predict('binary-test.ffm')
unpickle('Model.pickle').history
unpickle('Learner.pickle').predict('binary-test.ffm')
unpickle('Learner.pickle').learn(['1 0:0:1 1:100:1'])
unpickle('Learner-table.pickle').predict('shop-test.csv')
unpickle('sampler.pickle').predict(examples('FMRegressor', 'matrix', 'test')[0], return_std=True)[1]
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
    firsts = {0: 0, 1: 100, 2: 200, 7: 2**40, 9: 900}
    spellings = {"small-ids-{}.ffm": lambda f, id: f"{min(f, 3 + f // 9)}:{id * 4 + f % 4}"}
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
            "regression-{}.ffm": ([round(50 + 20 * score, 1) for score in scores], numbered),
        }
        for name, spell in spellings.items():
            files[name] = binary, [" ".join(f"{spell(f, i)}:{x}" for f, i, x in r) for r in rows]
        for name, (labels, lines) in files.items():
            write_lines(name.format(part), map("{} {}".format, labels, lines))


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
    for name, options in ENCODINGS.items():
        run(f"ffm convert shop-train.csv --label bought {options} --save-encoding {name}")
    return {
        f"{name}.model": [part_of(data, "train"), part_of(data, "test")]
        for name, (data, _) in (MODELS | OTHER_MODELS).items()
    }


def dump(name, thing):
    Path(f"{name}.pickle").write_bytes(pickle.dumps(thing, protocol=4))


def write_pickles():
    """Return the calls that use the estimators."""
    dump("Model", ffmcli.train("binary-train.ffm", valid="binary-test.ffm", epochs=3, min_count=4))
    for name, data, options in [
        ("Learner", "binary-train.ffm", {"max_features": 20}),
        ("Learner-table", "shop-train.csv", {"init": "streamed-table.model"}),
    ]:
        learner = ffmcli.Learner(**options)
        learner.learn(data)
        dump(name, learner)
    sampler = ffmcli.sklearn.FMRegressor(2, solver="mcmc", draws=4)
    dump("sampler", sampler.fit(*observe.examples("FMRegressor", "matrix", "train")))
    calls = []
    for stem, parameters in ESTIMATORS.items():
        name, form = stem.split("-")
        estimator = getattr(ffmcli.sklearn, name)(2, **parameters)
        dump(stem, estimator.fit(*observe.examples(name, form, "train")))
        method = "predict_proba" if "Classifier" in name else "predict"
        calls.append(f"unpickle('{stem}.pickle').{method}(examples({name!r}, {form!r}, 'test')[0])")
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
            if name not in ("Model", "Candidates", "Tuning"):  # which only come from calls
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


def pin(folder):
    files = folder / "files"
    for new in (folder, files):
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


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    python = Path(sys.argv[1]).absolute() / "python"
    if os.environ.pop("PYTHONPATH", None) or Path(sys.executable) != python:
        sys.exit(subprocess.call([python, *sys.argv]))
    import observe

    import ffmcli.sklearn

    pin(Path(__file__).resolve().parent / sys.argv[2])
