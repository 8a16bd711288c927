"""Peak memory and CPU time to read a long log that another tool wrote, and to estimate from it.

Each log is written first. A process of its own then reads it and runs all the estimators.
"""

import argparse
import base64
import json
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lz4.frame
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import rleval

LENGTH, PIECE = 50, 100_000


def chance(observations, gain):
    return 1 / (1 + np.exp(gain * observations[:, 0]))


def piece(start, length):
    """Four features drift, and the action pushes the first, whose square is the cost."""
    generator, episodes = np.random.default_rng(start), PIECE // length
    seen, actions, chances = [generator.normal(size=(episodes, 4)).astype(np.float32)], [], []
    for _ in range(length):
        up = chance(seen[-1], 1.0)
        actions.append(generator.random(episodes) < up)
        chances.append(np.where(actions[-1], up, 1 - up))
        push = np.outer(actions[-1] - 0.5, [0.4, 0, 0, 0])
        seen.append((0.9 * seen[-1] + push + 0.1 * generator.normal(size=(episodes, 4))).astype(np.float32))
    seen, rows = np.stack(seen, axis=1), start + np.arange(PIECE)
    following = seen[:, 1:].reshape(-1, 4)
    return {
        "eps_id": rows // length,
        "t": rows % length,
        "obs": seen[:, :-1].reshape(-1, 4),
        "new_obs": following,
        "actions": np.stack(actions, axis=1).ravel().astype(int),
        "action_logp": np.log(np.stack(chances, axis=1).ravel()),
        "rewards": -(following[:, 0] ** 2),
        "terminateds": np.zeros(PIECE, bool),
        "truncateds": rows % length == length - 1,
    }


def as_table(steps):
    episodes = steps["eps_id"]
    columns = {"episode": np.char.add("visit-", episodes.astype(str)), "step": steps["t"]}
    columns["time"] = np.datetime_as_string(np.datetime64("2026-03-01T00:00:00") + episodes + steps["t"])
    columns |= {f"obs_{place}": steps["obs"][:, place] for place in range(4)}
    columns |= {f"next_obs_{place}": steps["new_obs"][:, place] for place in range(4)}
    columns |= {"action": steps["actions"], "action_logp": steps["action_logp"], "reward": steps["rewards"]}
    columns |= {"truncated": steps["truncateds"], "info.country": np.array(["DE", "NO", "US"])[episodes % 3]}
    return pa.table(columns)


def write_tables(path, pieces, writer):
    first = as_table(next(pieces))
    with writer(path, first.schema) as file:
        file.write_table(first)
        for steps in pieces:
            file.write_table(as_table(steps))


def write_lines(path, pieces):
    with path.open("w") as file:
        for steps in pieces:
            file.write(as_table(steps).to_pandas().to_json(orient="records", lines=True))


def write_rllib_json(path, pieces):
    def cell(name, values):
        if "obs" not in name:
            return values.tolist()
        return base64.b64encode(lz4.frame.compress(pickle.dumps(values, protocol=5))).decode()

    with path.open("w") as file:
        for steps in pieces:
            for start in range(0, PIECE, 200):
                batch = {name: cell(name, values[start : start + 200]) for name, values in steps.items()}
                print(json.dumps({"type": "SampleBatch"} | batch), file=file)


def write_rllib_parquet(path, pieces):
    path.mkdir()
    for number, steps in enumerate(pieces):
        del steps["t"]
        steps["eps_id"] = steps["eps_id"].astype(str)
        steps |= {
            name: pa.FixedSizeListArray.from_arrays(steps[name].ravel(), 4) for name in ("obs", "new_obs")
        }
        pq.write_table(pa.table(steps), path / f"part-{number}.parquet")


FORMATS = {
    "parquet": ("log.parquet", lambda path, pieces: write_tables(path, pieces, pq.ParquetWriter)),
    "csv": ("log.csv", lambda path, pieces: write_tables(path, pieces, pyarrow.csv.CSVWriter)),
    "jsonl": ("log.jsonl", write_lines),
    "rllib_json": ("output-1.json", write_rllib_json),
    "rllib_parquet": ("output", write_rllib_parquet),
}


def job(path, options):
    def probabilities(observations):
        return np.column_stack([1 - (up := chance(observations, 1.1)), up])

    policy = rleval.load_policy(probabilities, output="probs")
    start = time.process_time()

    def done(stage):
        nonlocal start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(f"{stage} {time.process_time() - start:.1f} s ({peak / 1e9:.2f} GB)", end=", ", flush=True)
        start = time.process_time()

    log = rleval.read_dataset(path)
    done("read")
    if not options.only_read:
        table = rleval.estimate(policy, log, by=options.by)
        done("estimate")
        print(f"recommended {table.loc[table['recommended'], 'value'].round(4).to_dict()}", end=", ")
    print(log)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(FORMATS), help=f"of {list(FORMATS)}")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--length", type=int, default=LENGTH, help="of an episode; 1 makes a bandit's log")
    parser.add_argument("--by", help="info.country, for the tables")
    parser.add_argument("--only-read", action="store_true")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        return job(options.job, options)
    print("After each stage: its CPU time, and the peak memory so far (target: at most 2 GB).")
    for name in options.formats:
        for rows in options.rows:
            with tempfile.TemporaryDirectory() as folder:
                file, write = FORMATS[name]
                write(Path(folder) / file, (piece(start, options.length) for start in range(0, rows, PIECE)))
                print(f"{name}, {rows:,} rows: ", end="", flush=True)
                subprocess.run([sys.executable, *sys.argv, "--job", str(Path(folder) / file)], check=True)
    return None


if __name__ == "__main__":
    main()
