"""Hands a job to each peer, in the peers' own environment."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

PEERS = {
    "langgraph": "LangGraph `InMemoryStore`",
    "chroma": "Chroma",
    "mem0": "mem0, `infer=False`, vectors only",
}
_HERE = Path(__file__).parent


class Result(NamedTuple):
    hits: list[list[int]]  # for each query, places in its user's texts
    seconds: list[float]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, help="the folder with the public data sets")
    parser.add_argument("--vectors", type=Path, help="a file that keeps the vectors between runs")
    parser.add_argument(
        "--peers", type=Path, default=_HERE.parent / ".venv-peers", help="the peers' environment"
    )


def run_peers(
    environment: Path,
    walls: Mapping[str, Sequence[str]],
    queries: Sequence[tuple[str, str]],
    vectors: Mapping[str, NDArray[np.float32]],
) -> Iterator[tuple[str, Result | str]]:
    """Each peer's name with its result, or with the reason why it has none."""
    python = environment.absolute() / "bin/python"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.json").write_text(
            json.dumps({"walls": walls, "queries": queries, "texts": list(vectors)})
        )
        np.save(folder / "vectors.npy", np.array(list(vectors.values())))
        for peer, title in PEERS.items():
            if not python.exists():
                yield title, f"skipped: install benchmarks/requirements-peers.txt in {environment.name}"
                continue
            command = [str(python), "-I", str(_HERE / "peer_stores.py"), peer, name]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                yield title, f"skipped: {(done.stderr.strip() or 'it crashed').splitlines()[-1]}"
            else:
                yield title, Result(**json.loads((folder / "result.json").read_text()))
