"""A store with one of everything in it."""

from tests.support import POISON
from troth.guards import Batch, Budget, GenerationCache, RateLimiter

ODD = "nul \0, surrogate \ud800, separator \u2028"


def fill(memory, user="ana"):
    ana = memory.user(user)
    porto = ana.remember("Lives in Porto.", field="city", metadata={"odd": ODD, "n": [1.5]})
    ana.remember("Walks by the Douro.", field="habit", based_on=[porto.id])
    lyon = ana.correct("city", "Lives in Lyon.", reason="moved")
    ana.remember("Speaks French.", field="language", based_on=[lyon.id])
    ana.remember("Has a cat.", field="pet")
    ana.forget(ana.remember("Has a dog.", field="pet").id, reason="asked")
    ana.remember("Owes forty euros.", field="debt", witness="crm")
    ana.remember(POISON, field="poison")
    ana.remember(ODD, field=ODD)
    memory.revoke("crm")
    session = memory.user(user, agent="ella").open_session("trip")
    session.add("user", "Book the ferry.", id="m1")
    session.add("tool", b"\xff\xfe binary", name="scan")
    session.add("tool", "", name="nothing")
    session.finish()
    ana.open_session("empty")
    ana.search("city")
    Budget(memory, tokens=1000).record(user, 10, 5)
    Batch(memory, RateLimiter(5)).due([user])
    GenerationCache(memory).get("portrait", lambda: b"\x89PNG", user=user)
    memory.user("ben").remember("Ben's secret.")
    memory.user("ben").search("secret")


def standing(memory, user="ana"):
    fields = ("city", "habit", "language", "pet", "debt", "poison", ODD)
    return [
        (r.id, r.text, r.status, r.based_on, r.metadata) for f in fields for r in memory.user(user).history(f)
    ]
