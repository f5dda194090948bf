"""Times the table of every item's neighbours beside implicit's, for the same vectors."""

import argparse
import json
import tempfile
from pathlib import Path

from measure import FFM, Figures, hardware, in_turns, print_table, ratio, run

PEERS = Path(__file__).with_name("ranking_peers.py").resolve()


def compare(model: Path, folder: Path, arguments: argparse.Namespace) -> list[object]:
    """Ours is the whole command. Theirs is one call, with the vectors in memory."""
    run([*FFM, "export", model, "vectors.npz"], folder)

    def ours() -> Figures:
        command = *FFM, "similar", model, "--all", "similar.csv", "-s", arguments.threads
        return {"cpu_seconds": run(command, folder).cpu_seconds}

    def theirs() -> Figures:
        job = json.dumps(["vectors.npz", arguments.threads])
        output = run([arguments.peers, PEERS, "neighbours", job], folder).output
        return dict(json.loads(output.splitlines()[-1]))

    found = in_turns({"ffm": (ours, arguments.runs), "implicit": (theirs, arguments.runs)})
    seconds = (f"{each['cpu_seconds']:.2f}" for each in found.values())
    return [model.name, *seconds, ratio(found["implicit"], found["ffm"], "cpu_seconds")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="from --task ranking")
    parser.add_argument("--peers", metavar="PYTHON", required=True, help="with implicit and pandas")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    arguments, rows = parser.parse_args(), []
    print(hardware(), end="\n\n")
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(compare(model.resolve(), Path(folder), arguments))
    print_table(["CPU seconds", "ffm", "implicit", "Ratio"], rows)


if __name__ == "__main__":
    main()
