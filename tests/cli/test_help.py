"""--help is short, and --help-all is whole."""

import re

import pytest
from click.testing import CliRunner

from ffmcli.cli.group import NAMES, SUMMARIES, ffm


def page(name, flag):
    # On a terminal of 80 columns, click fills 78.
    result = CliRunner().invoke(ffm, [name, flag], terminal_width=78)
    assert result.exit_code == 0
    return result.output


@pytest.mark.parametrize("name", NAMES)
def test_help_fits_on_a_screen_and_has_examples(name):
    text = page(name, "--help")
    assert len(text.splitlines()) <= 60
    assert max(map(len, text.splitlines())) <= 80
    assert f"ffm {name}" in text.partition("Examples:")[2]
    assert "--help-all" in text
    assert SUMMARIES[name] in text


@pytest.mark.parametrize("name", NAMES)
def test_help_all_has_every_option(name):
    listed = set(re.findall(r"--?[a-z][-a-z0-9]*", page(name, "--help-all").split("Examples:")[0]))
    flags = {flag for each in ffm.get_command(None, name).params for flag in each.opts}
    assert {flag for flag in flags if flag.startswith("-")} <= listed
