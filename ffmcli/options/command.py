"""Options as the command that a model records."""

import shlex

from ffmcli.options.options import RESOURCES, SPECS, Options, as_words

# They change how a run goes, and not what is to be learned.
LEFT_OUT = ("checkpoint", *(name for name, spec in SPECS.items() if spec.group == RESOURCES))
FILES = {"init": "OLD", "weights": "WEIGHTS", "encoding_from": "ENCODING"}


def recorded_command(start: str, options: Options, has_valid: bool, continues: bool) -> str:
    """`start` is the command with its arguments. Each file has a name in capitals for its path."""
    words = ["-p", "VALID"] if has_valid else []
    for name in SPECS:
        if name == "init" and continues:
            words += as_words(name, FILES[name])
        elif name not in options.given or name in LEFT_OUT:
            continue
        elif name == "join":
            for number, join in enumerate(options.join, 1):
                words += ["--join", f"SIDE{number}={join.key}" if join.key else f"SIDE{number}"]
        else:
            words += as_words(name, FILES.get(name, getattr(options, name)))
    # Columns that join a data frame have a NUL in their names, which no command can hold.
    return f"{start} {shlex.join(words)}".replace("\0", "").rstrip()
