"""Prints what the installed project's extras require, for `pip install --requirement`."""

import re
from importlib.metadata import requires

for requirement in requires("ffmcli"):
    if not requirement.startswith("ffmcli"):
        print(re.sub(r"(;| and) extra == .*", "", requirement))
