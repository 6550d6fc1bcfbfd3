"""A retriever in a chain. One chain serves every user; the config says whose memory it reads."""

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough

from troth.integration import (
    MemoryRetriever,
    StandInChatModel,  # any chat model goes in its place
)
from troth.memory import Memory


def labelled(documents):
    """Each memory with its tier and date, escaped so that it cannot pose as anything else."""
    return "".join(document.metadata["rendered"] for document in documents)


with Memory(":memory:") as memory:
    memory.user("ana").remember("Lives in Porto.", field="city")
    memory.user("ana").correct("city", "Lives in Lyon.", reason="moved")
    memory.user("bob").remember("Lives in Oslo.", field="city")

    prompt = ChatPromptTemplate([("system", "Answer from the memories."), ("user", "{memories}\n{question}")])
    chain = (
        {"memories": MemoryRetriever(memory=memory, k=4) | labelled, "question": RunnablePassthrough()}
        | prompt
        | StandInChatModel()
        | StrOutputParser()
    )
    for user in ("ana", "bob"):
        print(user, "->", chain.invoke("Where do I live?", {"configurable": {"user_id": user}}))
