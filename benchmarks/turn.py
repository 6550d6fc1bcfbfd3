"""What `troth_middleware` adds to an agent's turn: python -m benchmarks.turn --data FOLDER"""

import argparse
import asyncio
import json
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median, quantiles
from unittest.mock import patch

from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from troth.integration import troth_middleware
from troth.memory import LocalEmbeddings, Memory

TURNS, THREAD_TURNS = 100, 10
SHORT, LONG = 20, 200
USER = "reader"


class Corpus:
    """The first conversation is the user's past. The others give distinct messages and replies."""

    def __init__(self, folder):
        past, *others = map(json.loads, (folder / "locomo.jsonl").read_text().splitlines())
        self.past = past["sessions"]
        self._asked = iter(dict.fromkeys(q["question"] for one in (past, *others) for q in one["questions"]))
        said = (m["content"] for one in others for session in one["sessions"] for m in session["messages"])
        self._said = iter(dict.fromkeys(said))

    def turns(self, count, *, questions=False):
        return [(next(self._asked if questions else self._said), next(self._said)) for _ in range(count)]


def agent_for(turns, middleware):
    model = FakeListChatModel(responses=[reply for _, reply in turns])
    return create_agent(model, middleware=middleware, checkpointer=InMemorySaver())


def call(text, thread):
    return {"messages": [HumanMessage(text)]}, {"configurable": {"user_id": USER, "thread_id": thread}}


def side_by_side(memory, turns, name, thread_turns):
    """Milliseconds for each turn without and with the middleware, interleaved."""
    agents, times = (agent_for(turns, []), agent_for(turns, troth_middleware(memory))), ([], [])
    for n, (text, _) in enumerate(turns):
        for agent, kept in zip(agents, times, strict=True):
            started = time.perf_counter()
            agent.invoke(*call(text, f"{name}-{n // thread_turns}"))
            kept.append(1000 * (time.perf_counter() - started))
    return times


def first_call(memory, turns):
    """Seconds for one call that brings a whole history, all of it still to be routed and recorded."""
    given, config = call(turns[-1][0], f"history-{len(turns)}")
    given["messages"][:0] = [m for text, reply in turns[:-1] for m in (HumanMessage(text), AIMessage(reply))]
    agent, started = agent_for(turns, troth_middleware(memory)), time.perf_counter()
    agent.invoke(given, config)
    return time.perf_counter() - started


async def longest_stalls(memory, turns):
    """For each turn under `ainvoke`, how late a 1 ms timer on the same loop was at worst."""
    agent, stalls = agent_for(turns, troth_middleware(memory)), []
    for n, (text, _) in enumerate(turns):
        running, worst = asyncio.create_task(agent.ainvoke(*call(text, f"async-{n // THREAD_TURNS}"))), 0.0
        while not running.done():
            started = time.perf_counter()
            await asyncio.sleep(0.001)
            worst = max(worst, 1000 * (time.perf_counter() - started) - 1)
        await running
        stalls.append(worst)
    return stalls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    corpus = Corpus(parser.parse_args().data)
    embedded, spent, run = Counter(), [], LocalEmbeddings._run

    def counting(self, text):
        started = time.perf_counter()
        vector = run(self, text)
        embedded[text] += 1
        spent.append(1000 * (time.perf_counter() - started))
        return vector

    with tempfile.TemporaryDirectory() as folder, Memory(Path(folder, "turn.db")) as memory:
        scope = memory.user(USER)
        for session in corpus.past:
            scope.import_messages(session["messages"], session=str(session["id"]))
        scope.remember_many([{"text": text} for text, _ in corpus.turns(20)])
        pages = sum(len(session.pages) for session in scope.sessions())
        side_by_side(memory, corpus.turns(5), "warm", THREAD_TURNS)

        turns = corpus.turns(TURNS, questions=True)
        with patch.object(LocalEmbeddings, "_run", counting):
            bare, full = side_by_side(memory, turns, "usual", THREAD_TURNS)
        long_bare, long_full = side_by_side(memory, corpus.turns(LONG), "long", LONG)
        brief, lengthy = (first_call(memory, corpus.turns(count)) for count in (SHORT, LONG))
        stalls = asyncio.run(longest_stalls(memory, corpus.turns(30)))

    added = [b - a for a, b in zip(bare, full, strict=True)]
    growth = [b - a for a, b in zip(long_bare, long_full, strict=True)]
    early, late = median(growth[SHORT - 10 : SHORT]), median(growth[LONG - 10 :])
    once = sum(embedded[text.strip()] for text, _ in turns) / len(turns)
    rows = [
        ("A turn without the middleware, p50", f"{median(bare):.1f} ms", ""),
        ("Added by `troth_middleware`, p50", f"{median(added):.1f} ms", ""),
        ("Added by `troth_middleware`, p95", f"{quantiles(added, n=20)[-1]:.1f} ms", ""),
        ("Of that, embedding (message and reply), mean", f"{sum(spent) / len(turns):.1f} ms", ""),
        ("Embeddings of each user message", f"{once:.2f}", "1"),
        (f"Added at turn {SHORT} of one thread, p50", f"{early:.1f} ms", ""),
        (f"Added at turn {LONG} of one thread, p50", f"{late:.1f} ms", ""),
        (f"One call that brings {SHORT} new turns of history", f"{brief:.2f} s", ""),
        (f"One call that brings {LONG}", f"{lengthy:.2f} s, {lengthy / brief:.1f} times", "about 10 times"),
        ("Longest stall of the event loop in an async turn, p50", f"{median(stalls):.1f} ms", ""),
    ]
    print(f"{TURNS} turns in threads of {THREAD_TURNS}, on a wall of {pages} pages and 20 facts.\n")
    print("| Measure | Figure | Target |\n|---|---|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
