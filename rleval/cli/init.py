"""`rleval init`"""

import json
import shlex
from importlib.resources import files
from pathlib import Path

from rleval.config.schema import json_schema
from rleval.errors import InputError


def write_starter(folder: Path) -> None:
    starter = files("rleval.starter")
    contents = {name: (starter / name).read_text("utf-8") for name in ("rleval.yaml", "controller.py")}
    if present := [str(folder / name) for name in contents if (folder / name).exists()]:
        raise InputError(
            f"Nothing was written, so as not to replace {' and '.join(present)}. Name another folder."
        )
    contents["rleval.yaml"] = "# yaml-language-server: $schema=rleval.schema.json\n" + contents["rleval.yaml"]
    contents["rleval.schema.json"] = json.dumps(json_schema(), indent=1) + "\n"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            (folder / name).write_text(content, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{folder} cannot be written to: {error.strerror}.") from error
    print(f"Wrote {', '.join(contents)}. Next:\n  rleval run {shlex.quote(str(folder / 'rleval.yaml'))}")
