"""Nights that are killed at seeded moments, or run out of disk, and are resumed."""

import json
import os
import random
import shlex
import signal
import subprocess
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from mlflow import MlflowClient
from servers import BIN, can_unshare, environment, eventually, living
from toys import SUPPORT

import rleval

KILLS = int(os.environ.get("RLEVAL_KILLS", "2"))
KILLS_A_NIGHT = 4
"""One of a worker, and the others of the flow."""
DATASETS = ("online", "gate-candidate", "gate-champion")

SABOTEUR = '''
"""Counts the flow's writes and renames in its home, and strikes just before one of them."""
import os, signal, sys
from pathlib import Path

home, moment, how = os.environ["RLEVAL_HOME"], int(os.environ["MOMENT"]), os.environ["HOW"]
count = 0

def watch(event, arguments):
    global count
    if how == "kill" and event == "os.remove" and str(arguments[0]).endswith("journal.json"):
        os.kill(os.getpid(), signal.SIGKILL)  # A resumed run writes less. This is its last moment.
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (is_write or event in ("os.rename", "os.link")) and str(arguments[0]).startswith(home):
        count += 1
        if count == moment and how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if count == moment and how == "fill":
            free = os.statvfs(home).f_bavail * os.statvfs(home).f_frsize
            assert free < 100_000_000, "This is not the small disk of the test."
            Path(home, "ballast").write_bytes(bytes(free))
        Path(os.environ["MISHAPS_IN"], "moments").write_text(str(count))

if Path(sys.argv[0]).name == "rleval" and os.environ.setdefault("FLOW", str(os.getpid())) == str(os.getpid()):
    sys.addaudithook(watch)
'''


class Nights:
    def __init__(self, folder, write_config):
        self.folder, self.home, self.notes = folder, folder / "home", folder / "notes"
        for each in (self.home, self.notes):
            each.mkdir()
        (folder / "saboteur.py").write_text(SABOTEUR)
        mishaps = (SUPPORT / "mishaps.py").read_text()
        (folder / "mishaps.py").write_text(f"{mishaps}\nimport saboteur\n")
        self.config = write_config(
            env="mishaps:Walk",
            collect={"policy": "mishaps:coin", "duration": 16},
            train={"function": "mishaps:train", "hyperparameters": {"shares": [0.6, 0.9]}},
            evaluate={"duration": 16, "mode": "sample"},
            ope={"estimators": ["wis"]},
            gate={"max_episodes": 32, "seed": 7},
            execution={"workers": 2, "block_size": 4},
        )

    def run(self, name, *options, how="", moment=0):
        """Once it has ended, no process of it may be left, and nothing stored may be half-written."""
        command = [BIN / "rleval", "run", self.config, "--json", "--set", f"name={name}", *options]
        if how == "fill":
            command = self.on_a_small_disk(command)
        env = environment(self.home, MISHAPS_IN=self.notes, HOW=how, MOMENT=moment)
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=400)
        eventually(lambda: not self.processes(), 30)
        self.read_everything()
        return done

    def on_a_small_disk(self, command):
        """The home moves to a tmpfs that only this command sees, and back."""
        home, small = (shlex.quote(str(self.folder / name)) for name in ("home", "small"))
        script = (
            f"mkdir -p {small} && mount -t tmpfs -o size=64m none {small} && cp -a {home}/. {small} && "
            f'mount --bind {small} {home} || exit 99; "$@"; code=$?; umount -l {home}; '
            f"rm -r {small}/ballast {home}/*/ && cp -a {small}/. {home} && exit $code; exit 99"
        )
        return ["unshare", "-m", "sh", "-c", script, "-", *command]

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("MISHAPS_IN") == str(self.notes):
                    found.append(process)
        return living(found)

    def read_everything(self):
        for path in [*self.home.glob("runs/*/**/*"), *self.home.glob("artifacts/*/**/*")]:
            if any(part.startswith(".") for part in path.relative_to(self.home).parts):
                continue  # A draft, under a name that nothing reads.
            if path.parent.name == "datasets" or path.name in DATASETS:
                assert len(rleval.read_dataset(path))
            elif path.suffix == ".policy":
                assert rleval.load_policy(path).output == "probs"
            elif path.suffix == ".parquet":
                assert len(pd.read_parquet(path))

    def finished(self, name, *options):
        """What a night found, and the versions that it left."""
        done = self.run(name, *options)
        assert done.returncode == 0, done.stderr
        result = json.loads(done.stdout)
        client = MlflowClient(result["tracking_uri"])
        runs = [client.get_run(each["run_id"]) for each in (result, *result["checkpoints"])]
        assert not client.search_runs([result["experiment_id"]], "attributes.status = 'RUNNING'")
        return {
            "figures": [(each["online"], each["ope"]) for each in result["checkpoints"]],
            "gate": result["gate"],
            "episodes": [sorted(each.dataset.digest for each in run.inputs.dataset_inputs) for run in runs],
            "versions": sorted(each.version for each in client.search_model_versions(f"name = '{name}'")),
        }

    def crown_a_weak_champion(self, name):
        self.finished(name, "--set", "train.hyperparameters.shares=[0.1]")


@pytest.mark.slow
def test_killed_at_seeded_moments_and_out_of_disk_a_night_ends_like_an_undisturbed_one(
    tmp_path, write_config
):
    nights, chance = Nights(tmp_path, write_config), random.Random(0)
    has_champion = KILLS > KILLS_A_NIGHT
    if has_champion:
        nights.crown_a_weak_champion("calm")
    undisturbed = nights.finished("calm")
    moments, episodes = int((nights.notes / "moments").read_text()), 3 * 16
    assert undisturbed["gate"]["outcome"] == ("better" if has_champion else "first")

    for night, first in enumerate(range(0, KILLS, KILLS_A_NIGHT)):
        name, kills = f"night-{night}", min(KILLS_A_NIGHT, KILLS - first)
        if has_champion:
            nights.crown_a_weak_champion(name)
        (nights.notes / "resets").write_text("")
        (nights.notes / "die").write_text(str(chance.randrange(1, episodes)))
        if night == 0 and can_unshare():
            full = nights.run(name, how="fill", moment=chance.randrange(moments // 3, moments // 2))
            assert (full.returncode, "No space left" in full.stderr) == (1, True), full.stderr
        for moment in sorted(chance.sample(range(1, moments), kills - 1)):
            killed = nights.run(name, "--resume", how="kill", moment=moment)
            assert killed.returncode == -signal.SIGKILL, killed.stderr
        resumed = nights.finished(name, "--resume")
        assert not (nights.notes / "die").exists()
        assert resumed == undisturbed
        assert not list(nights.home.glob("resume/*/journal.json"))
