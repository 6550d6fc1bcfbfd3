"""Ledger events through LangChain's callbacks: to a sink of your own, and for any other retriever."""

from langchain_core.vectorstores import InMemoryVectorStore

from troth.integration import LedgerCallbackHandler, MemoryRetriever
from troth.memory import LocalEmbeddings, Memory


def ship(events):
    for event in events:
        print(event.model_dump_json())


with Memory(":memory:") as memory:
    memory.user("ana").remember("Is a vegetarian.")
    retriever = MemoryRetriever(memory=memory, user_id="ana")
    retriever.invoke("Am I a vegetarian?", {"callbacks": [LedgerCallbackHandler(ship)]})

    # Another retriever's documents are recorded by id, once the run names a principal.
    handbook = InMemoryVectorStore(LocalEmbeddings())
    handbook.add_texts(["Lunch is served at noon."], ids=["handbook-12"])
    config = {
        "callbacks": [LedgerCallbackHandler(memory.ledger)],
        "metadata": {"principal": "ana", "namespace": "handbook"},
    }
    handbook.as_retriever().invoke("When is lunch?", config)
    print(memory.ledger.stats().by_namespace)
