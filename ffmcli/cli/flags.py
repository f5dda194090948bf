"""Builds commands from the one options type, with grouped help pages."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click
from click.core import ParameterSource

from ffmcli.cli.console import Console
from ffmcli.options import options as core
from ffmcli.options.options import SPECS, Options
from ffmcli.options.rules import check_command
from ffmcli.options.spec import flag
from ffmcli.util.memory import PROGRAM_BYTES

PATH = click.Path(readable=False, allow_dash=True)  # for completion; readers check it
OUTPUT, OTHER = core.OUTPUT, "Options"
SHOWS_ALL = "ffmcli.shows_all"  # in a context's `meta`
FLAG_WIDTH = 22  # of the help's first column


class GroupedOption(click.Option):
    def __init__(self, *names: Any, group: str = OTHER, **details: Any) -> None:
        super().__init__(*names, **details)
        self.group = group


class Command(click.Command):
    """--help shows its `common` flags, and --help-all every one, by group."""

    common: Sequence[str] = ()

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        sections: dict[str, list[click.Option]] = {}
        if self.common and not ctx.meta.get(SHOWS_ALL):
            by_flag = {name: each for each in options for name in each.opts}
            sections["Common options"] = [by_flag[name] for name in (*self.common, "--help-all")]
        else:
            for each in options:
                sections.setdefault(getattr(each, "group", OTHER), []).append(each)
        for title in sorted(sections, key=lambda title: title == OTHER):
            with formatter.section(title):
                formatter.write_dl([help_line(each, ctx) for each in sections[title]], FLAG_WIDTH)


def help_line(option: click.Option, context: click.Context) -> tuple[str, str]:
    """Our own text, without the range that click would add."""
    flags, _ = option.get_help_record(context) or ("", "")
    return flags, option.help or ""


def show_all_help(context: click.Context, _parameter: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        context.meta[SHOWS_ALL] = True
        click.echo(context.get_help())
        context.exit()


def help_all_option() -> GroupedOption:
    return GroupedOption(
        ["--help-all"],
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=show_all_help,
        help="Show every option.",
    )


def shared_option(name: str) -> GroupedOption:
    """An option that is not typed stays None, so `Options` supplies every default."""
    spec, default = SPECS[name], getattr(Options, name)
    long = f"{flag(name)}/{flag('no_' + name)}" if spec.negatable else flag(name)
    text = spec.help
    if default is True:
        text += " Default: on."
    elif spec.kind is not bool and default not in (None, ()):
        text += f" Default: {default}."
    details: dict[str, Any] = {"is_flag": True}
    if spec.kind is not bool:
        kind = PATH if spec.metavar in ("FILE", "FILE[=KEY]", "OLD", "PATH", "DIR") else spec.kind
        details = {
            "type": click.Choice(list(spec.choices)) if spec.choices else kind,
            "multiple": spec.repeated,
            "metavar": spec.metavar or {int: "N", float: "X"}.get(spec.kind),
        }
    return GroupedOption(
        [*filter(None, [spec.short]), long, name],
        group=spec.group,
        default=None,
        help=text,
        **details,
    )


def option(*names: str, group: str = OTHER, **details: Any) -> Callable[[Any], Any]:
    return click.option(*names, cls=GroupedOption, group=group, **details)


def argument(name: str, metavar: str | None = None, **details: Any) -> Callable[[Any], Any]:
    return click.argument(name, type=PATH, metavar=metavar, **details)


def typed_values(context: click.Context) -> dict[str, Any]:
    """What the command line holds, by the names that Python's functions use."""
    return {
        "json" if name == "as_json" else name: value
        for name, value in context.params.items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }


def subcommand(
    name: str, shared: Iterable[str], *examples: str, common: str = ""
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command whose function gets the `shared` options as one `options` argument.

    `common` are the flags that --help shows, between spaces. Without them it shows all.
    """
    shared = tuple(shared)

    def build(function: Callable[..., None]) -> click.Command:
        def call(**values: Any) -> None:
            check_command(name, typed_values(click.get_current_context()))
            if shared:
                given = {name: values.pop(name) for name in shared}
                values["options"] = options = Options.of(**given)
                if options.max_memory and options.memory_limit < PROGRAM_BYTES:
                    Console().warn(
                        f"--max-memory below {PROGRAM_BYTES >> 20}M bounds the rows and the "
                        "model, but not the process: Python itself needs much of that"
                    )
            function(**values)

        own = list(reversed(getattr(function, "__click_params__", [])))
        command = Command(
            name,
            callback=call,
            params=[*map(shared_option, shared), *own, help_all_option()],
            help=function.__doc__,
            epilog="\b\nExamples:\n" + "\n".join(f"  {example}" for example in examples),
        )
        command.common = common.split()
        return command

    return build


def top_option(default: int) -> Callable[[Any], Any]:
    return option(
        "--top",
        type=click.IntRange(1),
        default=default,
        metavar="N",
        group=OUTPUT,
        help=f"How many to list. Default: {default}.",
    )


def min_count_option(what: str) -> Callable[[Any], Any]:
    return option(
        "--min-count",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        group=OUTPUT,
        help=f"Leave out {what} seen fewer than N times in training.",
    )


def plot_option(what: str) -> Callable[[Any], Any]:
    return option("--plot", type=PATH, metavar="FILE", group=OUTPUT, help=f"{what}: png or svg.")


def silence_dask(
    _context: click.Context, _parameter: click.Parameter, cluster: str | None
) -> str | None:
    """Dask logs tracebacks for faults that we report in a line."""
    if cluster is not None:
        import logging

        logging.disable(logging.ERROR)
    return cluster


raw_option = option("--raw", is_flag=True, group=OUTPUT, help="Give scores, not probabilities.")
quiet_option = option("--quiet", is_flag=True, group=OUTPUT, help="Print only warnings and errors.")
json_option = option("--json", "as_json", is_flag=True, group=OUTPUT, help="Print JSON.")
escape_option = option(
    "--escape-formulas/--no-escape-formulas",
    default=True,
    group=OUTPUT,
    help="Put ' before a copied cell that a spreadsheet would run. Default: on.",
)
contexts_option = option(
    "--for",
    "contexts",
    type=PATH,
    metavar="CONTEXTS",
    group=core.RANKING,
    help="Rows to recommend for, such as users. Default: a ranking model's own.",
)
candidates_option = option(
    "--from",
    "candidates",
    type=PATH,
    metavar="CANDIDATES",
    group=core.RANKING,
    help="Rows to choose from, such as items. Default: a ranking model's own.",
)
exclude_option = option(
    "--exclude",
    type=PATH,
    metavar="SEEN",
    group=core.RANKING,
    help="Leave out pairs that occur in these rows, such as the training data.",
)
cluster_option = option(
    "--cluster",
    metavar="ADDRESS",
    group=core.RESOURCES,
    callback=silence_dask,
    help="A Dask scheduler, or local:N for N processes here. -s and --max-memory are then each "
    "worker's.",
)
valid_option = option(
    "-p", "--valid", type=PATH, metavar="FILE", group=core.VALIDATION, help="Validation data."
)
