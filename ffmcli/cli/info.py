"""ffm info"""

from dataclasses import asdict

from ffmcli.cli import console as text
from ffmcli.cli.flags import argument, json_option, subcommand
from ffmcli.core.errors import printable
from ffmcli.formats.model_file import load_model
from ffmcli.formats.naming import class_names, encoding_of


@subcommand("info", (), "ffm info model", "ffm info --json model")
@argument("model_path", "MODEL")
@json_option
def command(model_path: str, as_json: bool) -> None:
    """Describe a model, ours or libffm's, and verify its checksum."""
    model = load_model(model_path, verify=True)
    settings, vocabulary = asdict(model.settings), model.vocabulary
    ours = model.file_format != "libffm"
    facts = {
        "format": model.file_format,
        "checksum": "ok" if ours else "none in this format",
        **{name: settings.pop(name) for name in ("model", "task", "factors")},
        "features": len(vocabulary),
        "fields": len(vocabulary.field_ids),
        **{name: settings.pop(name) for name in ("linear", "norm")},
    }
    classes = settings.pop("classes")
    if classes:
        facts["classes"] = [
            int(name) if name == str(int(label)) else name
            for name, label in zip(class_names(model), classes, strict=True)
        ]
    if ours:  # libffm's file does not say how it was trained
        facts |= {
            "epochs": model.epochs,
            "names": vocabulary.names is not None,
            "per_field_ids": vocabulary.per_field_ids,
            "weight_bits": 8 * model.weights.vectors.itemsize,
            "optimizer_state": model.accumulators is not None,
            **settings,
        }
    if model.encoding:
        encoding = encoding_of(model)
        facts["label"] = encoding.label
        facts["columns"] = {column.name: column.kind for column in encoding.columns}
    if as_json:
        print(text.as_json(facts))
        return
    for name, value in facts.items():
        if isinstance(value, bool):
            value = "yes" if value else "no"
        elif isinstance(value, list):
            value = " ".join(map(str, value))
        elif isinstance(value, dict):
            value = ", ".join(f"{column} ({kind})" for column, kind in value.items())
        print(f"{name}: {printable(f'{value:.6g}' if isinstance(value, float) else str(value))}")
