"""The manual's examples run, and its links and flags exist."""

import os
import re
import subprocess

import pytest
from helpers import ROOT, SCRIPTS, ffm, manual_blocks, manual_code

import ffmcli
import ffmcli.sklearn
from ffmcli.cli.group import NAMES, Commands

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NUMBER = r"[-+]?\d+\.\d+"


# What cannot run as it stands: a scheduler, an endless pipe, and a minute of tuning.
STAND_INS = {
    "train --cluster": "train -t 2 --cluster",
    "tcp://scheduler:8786": "local:2",
    "tail -f": "cat",
    "--budget 60": "--trials 2",
}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if manual_blocks(page, "sh")], ids=lambda page: page.name
)
def test_shell_examples_print_what_the_page_shows(samples, page):
    environment = os.environ | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}
    script = "".join(manual_blocks(page, "sh"))
    for shown, used in STAND_INS.items():
        script = script.replace(shown, used)
    printed = subprocess.check_output(["sh", "-ec", script], env=environment, text=True)
    for shown in manual_blocks(page, "text"):
        # Kernels differ in their last digits, so numbers need only be near.
        words = (re.escape(word) for word in re.sub(NUMBER, "§", shown).split())
        found = re.search(r"\s+".join(words).replace("§", f"({NUMBER})"), printed)
        assert found, shown
        printed = printed[found.end() :]
        expected = [float(number) for number in re.findall(NUMBER, shown)]
        assert [*map(float, found.groups())] == pytest.approx(expected, abs=2e-3)
    if page.name == "serving.md":
        probability = manual_code(page)["probability"]
        assert float(printed) == pytest.approx(probability, rel=1e-5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_is_outside_the_blocks_that_are_run(page):
    text = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    assert not re.findall(r"(?m)^    (?:.*\| )?ffm.*", text)


def test_python_examples(samples):
    assert len(manual_code("python.md")["probabilities"]) == 1000
    assert manual_code("streams.md")["learner"].progress["rows"] == 5000
    assert "rmse = 0." in ffm("predict", "ratings.csv", "films.model", "out").stdout
    page = (ROOT / "docs/python.md").read_text()
    members = [name for name in dir(ffmcli.Model) if not name.startswith("_")]
    for name in [*ffmcli.__all__, *ffmcli.sklearn.__all__, *members]:
        assert re.search(rf"`(ffmcli\.)?{name}\b", page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / path).exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / path).read_text())
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page",
    [
        "commands",
        "formats",
        "models",
        "tables",
        "explaining",
        "joins",
        "validation",
        "ranking",
        "streams",
        "serving",
        "boosting",
        "counts",
        "drift",
    ],
)
def test_flags_exist(page):
    parameters = [each for name in NAMES for each in Commands().get_command(None, name).params]
    known = {flag for each in parameters for flag in (*each.opts, *each.secondary_opts)}
    mentioned = re.findall(r"--[a-z][-a-z0-9]+", (ROOT / f"docs/{page}.md").read_text())
    assert set(mentioned) - known <= {"--help"}
