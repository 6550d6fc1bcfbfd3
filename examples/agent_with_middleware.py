"""An agent that remembers across threads, and takes a correction."""

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from troth.integration import StandInChatModel, memory_tools, troth_middleware
from troth.memory import Memory

# A real model, such as "openai:gpt-5", chooses its own tool calls. The stand-in is told them.
remember = {"text": "Lives in Porto.", "field": "city", "quote": "I live in Porto"}
correct = {"field_or_id": "city", "text": "Lives in Lyon.", "quote": "I moved to Lyon"}
model = StandInChatModel(
    calls={
        "I live in Porto.": [("remember_fact", remember)],
        "I moved to Lyon.": [("correct_memory", correct)],
    }
)

with Memory(":memory:") as memory:
    agent = create_agent(
        model, memory_tools(memory), middleware=troth_middleware(memory), checkpointer=InMemorySaver()
    )
    for thread, text in enumerate(
        ["I live in Porto.", "Where do I live?", "I moved to Lyon.", "Where do I live?"]
    ):
        config = {"configurable": {"user_id": "ana", "thread_id": f"thread-{thread}"}}
        reply = agent.invoke({"messages": [{"role": "user", "content": text}]}, config)["messages"][-1]
        print(text, "->", reply.text)

    for record in memory.user("ana").history("city"):
        print(f"{record.status}: {record.text}")
