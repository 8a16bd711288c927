"""`rleval check`"""

import sys
from pathlib import Path

from rleval.cli.terminal import output_reserved
from rleval.config import load_config


def check_config(path: Path, overrides: list[str], quick: bool) -> None:
    with output_reserved():
        config = load_config(path, overrides)
        if not quick:
            from rleval.cli.rehearsal import rehearse

            for line in rehearse(config, str(path)):
                print(line, file=sys.stderr)
    print(config.to_yaml(), end="")
