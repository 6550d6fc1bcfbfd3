"""Runs one peer on Troth's own vectors. It is a script for the peers' environment, and imports no Troth.

    python peer_stores.py PEER FOLDER

FOLDER holds job.json and vectors.npy, and gets result.json. `benchmarks.peers` makes and reads them.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

K = 10
Walls = dict[str, list[str]]  # each user's texts
Embed = Callable[[str], list[float]]
Search = Callable[[str, str], list[int]]  # a user and a query, to places in that user's texts


def langgraph(walls: Walls, embed: Embed, folder: Path) -> Search:
    from langgraph.store.memory import InMemoryStore

    store = InMemoryStore(
        index={"dims": 384, "embed": lambda texts: [embed(t) for t in texts], "fields": ["text"]}
    )
    for user, texts in walls.items():
        for place, text in enumerate(texts):
            store.put((user,), str(place), {"text": text})
    return lambda user, query: [int(item.key) for item in store.search((user,), query=query, limit=K)]


def chroma(walls: Walls, embed: Embed, folder: Path) -> Search:
    import chromadb

    client = chromadb.PersistentClient(str(folder / "chroma"), chromadb.Settings(anonymized_telemetry=False))
    collection = client.create_collection(
        "memories", embedding_function=None, metadata={"hnsw:space": "cosine"}
    )
    for user, texts in walls.items():
        for start in range(0, len(texts), 1000):
            some = texts[start : start + 1000]
            collection.add(
                ids=[f"{user} {place}" for place in range(start, start + len(some))],
                embeddings=[embed(text) for text in some],
                documents=some,
                metadatas=[{"user": user}] * len(some),
            )

    def search(user: str, query: str) -> list[int]:
        found = collection.query(query_embeddings=[embed(query)], n_results=K, where={"user": user})
        return [int(key.split()[-1]) for key in found["ids"][0]]

    return search


def mem0(walls: Walls, embed: Embed, folder: Path) -> Search:
    from mem0 import Memory

    class Given:
        def embed(self, text: str, memory_action: Any = None) -> list[float]:
            return embed(text)

    # It builds an LLM client and an embedder's whether or not they are used. Neither is called here.
    unused = {
        "provider": "openai",
        "config": {"api_key": "unused", "openai_base_url": "http://unused.invalid"},
    }
    store = {"provider": "qdrant", "config": {"path": ":memory:", "embedding_model_dims": 384}}
    os.chdir(folder)
    memory = Memory.from_config(
        {"llm": unused, "embedder": unused, "vector_store": store, "history_db_path": ":memory:"}
    )
    memory.embedding_model, memory.llm = Given(), None
    for user, texts in walls.items():
        for place, text in enumerate(texts):
            memory.add(
                [{"role": "user", "content": text}], user_id=user, metadata={"place": place}, infer=False
            )

    def search(user: str, query: str) -> list[int]:
        found = memory.search(query, top_k=K, filters={"user_id": user})["results"]
        return [hit["metadata"]["place"] for hit in found]

    return search


def main(peer: str, folder: Path) -> None:
    os.environ.update(
        MEM0_TELEMETRY="False",
        MEM0_DIR=str(folder / "mem0"),
        ANONYMIZED_TELEMETRY="False",
        LANGSMITH_TRACING="false",
        HF_HUB_OFFLINE="1",
    )
    job = json.loads((folder / "job.json").read_text())
    vectors = dict(zip(map(str.strip, job["texts"]), np.load(folder / "vectors.npy").tolist(), strict=True))
    build = {"langgraph": langgraph, "chroma": chroma, "mem0": mem0}[peer]
    search = build(job["walls"], lambda text: vectors[text.strip()], folder)
    search(*job["queries"][0])
    hits, seconds = [], []
    for user, query in job["queries"]:
        started = time.perf_counter()
        hits.append(search(user, query))
        seconds.append(time.perf_counter() - started)
    (folder / "result.json").write_text(json.dumps({"hits": hits, "seconds": seconds}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
