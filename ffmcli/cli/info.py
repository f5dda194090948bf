"""ffm info"""

from typing import Any

from ffmcli.cli import console as text
from ffmcli.cli.flags import argument, json_option, subcommand
from ffmcli.model_io.facts import facts_of
from ffmcli.model_io.model_file import load_model
from ffmcli.util.errors import counted, printable


def format_join(join: dict[str, Any]) -> str:
    rows = counted(join["rows"], "row")
    return f"{', '.join(join['columns'])} by {', '.join(join['keys'])} ({rows})"


@subcommand("info", (), "ffm info model", "ffm info --json model")
@argument("model_path", "MODEL")
@json_option
def command(model_path: str, as_json: bool) -> None:
    """Describe a model and its origin, and verify its checksum."""
    model = load_model(model_path)
    checksum = "none in this format" if model.file_format == "libffm" else "ok"
    facts = {"format": model.file_format, "checksum": checksum, **facts_of(model)}
    if as_json:
        print(text.as_json(facts))
        return
    for name, value in facts.items():
        if isinstance(value, bool):
            value = "yes" if value else "no"
        elif name == "joins":
            value = "; ".join(map(format_join, value))
        elif name == "crosses":
            value = "; ".join(map(" with ".join, value)) or "none"
        elif name == "validation":
            value = ", ".join(f"{metric} = {text.format_metric(x)}" for metric, x in value.items())
        elif isinstance(value, list):
            value = " ".join(map(str, value))
        elif isinstance(value, dict):
            value = ", ".join(f"{column} ({kind})" for column, kind in value.items())
        print(f"{name}: {printable(f'{value:.6g}' if isinstance(value, float) else str(value))}")
