import io
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import fork_server
import numpy as np

from ffmcli.cli.group import Commands
from ffmcli.data.reader import Reader
from ffmcli.model.provenance import Provenance
from ffmcli.model_io.model_file import load_model, write_model
from ffmcli.options.options import Options
from ffmcli.scoring.predicting import Scoring
from ffmcli.trainers import train
from ffmcli.util.listeners import Listener

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT / "samples"
SAMPLE_NAMES = [
    *(f"{name}.ffm" for name in ("tr", "te", "ratings-tr", "ratings-te")),
    *(f"{name}.csv" for name in ("clicks", "events", "films", "plays", "plays-test")),
    *(f"{name}.csv" for name in ("ratings", "users", "viewers", "views", "views-next")),
]
SCRIPTS = Path(sys.executable).parent


def copy_samples(folder):
    """Only the data, without what `make demo` and the manual's examples leave beside it."""
    for name in SAMPLE_NAMES:
        shutil.copy(SAMPLES / name, folder)


def run(program, *words, status=0, stdin=None, new_process=False, **details):
    """Run an installed command; its output comes back as text.

    On Linux it runs in a fork that has its modules loaded. Where the process is the subject, pass
    `new_process`, or one of `Popen`'s options other than `cwd`.
    """
    words = [str(word) for word in words]
    content = stdin.encode() if isinstance(stdin, str) else stdin or b""
    if new_process or details.keys() - {"cwd"} or sys.platform != "linux":
        command = [SCRIPTS / program, *words]
        result = subprocess.run(command, input=content, capture_output=True, timeout=120, **details)
    else:
        result = fork_server.run([program, *words], input=content, timeout=120, **details)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def ffm(*words, **details):
    return run("ffm", *words, **details)


def ffm_here(*words):
    """Run a subcommand in this process, which is quicker. Its errors are raised."""
    name, *rest = map(str, words)
    Commands().get_command(None, name).main(rest, standalone_mode=False)


def ffm_json(*words):
    return json.loads(ffm(*words, "--json").stdout)


def refusal(*words, status=1, **details):
    """The one error line of a command that must fail."""
    lines = ffm(*words, status=status, **details).stderr.splitlines()
    assert [line for line in lines if "error:" in line] == lines[-1:]
    return lines[-1]


def start(*words, **details):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([SCRIPTS / "ffm", *map(str, words)], **pipes | details)


# A child's peak starts at its parent's size, so a small process starts the command.
PEAK_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)"""


def ffm_measured(*words, **details):
    """Like `ffm`; the result also has the process's `peak` memory, in bytes."""
    launch = ["-Sc", PEAK_LAUNCHER, SCRIPTS / "ffm"]
    result = run(sys.executable, *launch, *words, new_process=True, **details)
    result.stderr, _, peak = result.stderr.rstrip().rpartition("\n")
    result.peak = int(peak) * (1 if sys.platform == "darwin" else 1024)
    return result


def numbers(text):
    return np.loadtxt(text.splitlines(), ndmin=1)


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(name)


def write_rows(name, labels, rows):
    """A row is a list of (field, id, value)."""
    lines = (
        " ".join([f"{label:.17g}", *(f"{field}:{id}:{value:.9g}" for field, id, value in row)])
        for label, row in zip(labels, rows, strict=True)
    )
    return write(name, "\n".join(lines) + "\n")


def learned_bytes(path, with_profile=True):
    """The model's file as it would be without its provenance."""
    model, file = load_model(str(path)), io.BytesIO()
    profile = model.profile if with_profile else None
    write_model(replace(model, provenance=Provenance(), profile=profile), file)
    return file.getvalue()


def read_rows(path):
    lines = [line.split() for line in Path(path).read_text().splitlines()]
    entries = ([token.split(":") for token in line[1:]] for line in lines)
    rows = [[(int(field), int(id), float(value)) for field, id, value in row] for row in entries]
    return np.array([float(line[0]) for line in lines]), rows


class Log(Listener):
    def __init__(self):
        self.notes, self.warnings, self.epochs = [], [], []
        self.note, self.warn = self.notes.append, self.warnings.append
        self.epoch = self.epochs.append


def fit(data, valid=None, log=None, old=None, **options):
    options = Options.of(**{"threads": 1} | options)
    return train(str(data), valid and str(valid), options, log or Listener(), old)


def scores(model, data, log=None, **options):
    options, log = Options.of(**options), log or Listener()
    blocks = Scoring(model, options, log).run(Reader(options, log, model).open(str(data)))
    return np.concatenate([scored.scores for scored in blocks]).squeeze()


def manual_blocks(page, language):
    """The fenced code of one page, by its path from the docs folder."""
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text())


def manual_code(page):
    """Run a page's Python; return the names that it defined."""
    names = {}
    for block in manual_blocks(page, "python"):
        exec(block, names)
    return names


def sigmoid(score):
    return 1 / (1 + np.exp(-score))


def log_loss(model, path):
    score = scores(model, path)
    return np.mean(np.logaddexp(0, score) - read_rows(path)[0] * score)
