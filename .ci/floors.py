"""Print pip constraints that hold each dependency at the lowest version that pyproject.toml admits.

Packages that are named as arguments get their version in constraints.txt instead.
"""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [each for name, needs in project["optional-dependencies"].items() if name != "dev" for each in needs]
versions = {}
for requirement in [*project["dependencies"], *extras]:
    name = re.split(r"[^\w.-]", requirement)[0]
    if floor := re.search(r">=([\w.]+)", requirement):
        versions[name] = floor[1]
    elif name not in versions:
        sys.exit(f"pyproject.toml: {requirement} states no lowest version.")
pinned = dict(re.findall(r"(?m)^(\S+)==(\S+)", Path("constraints.txt").read_text(encoding="utf-8")))
versions |= {name: pinned[name] for name in sys.argv[1:]}
print(*(f"{name}=={version}" for name, version in versions.items()), sep="\n")
