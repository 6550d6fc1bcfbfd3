"""What the signals for chat must not crowd out: identifiers, facts and unspaced scripts."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from benchmarks.corpora import Corpus, K, identifiers, read_airline
from troth.memory import Memory, Scope

Row = tuple[str, int, float, str]  # what, how many cases, the share that pass, the target

_ASKING = ("{}", "What do we have on file for {}?", "can you pull up {} for me please")

# Model-written. The question shares no word with its fact.
FACTS = {
    "Is a vegetarian": "what should I cook tonight?",
    "Is allergic to peanuts": "which snacks are safe for me?",
    "Lives in Porto": "what city am I in?",
    "Works as a nurse on night shifts": "what is my job?",
    "Has a beagle called Biscuit": "how should I train my dog?",
    "Is afraid of flying": "should I take the plane or the train?",
    "Plays the cello": "which instrument do I practise?",
    "Is training for a marathon": "suggest a running plan",
    "Does not drink alcohol": "pick a wine for dinner",
    "Has two daughters, aged 4 and 7": "ideas for a day out with my kids?",
    "Has type 1 diabetes": "how much sugar can I have?",
    "Is learning Japanese": "which language do I study?",
    "Drives an electric Nissan Leaf": "where can I charge my car?",
    "Supports Arsenal": "which football team do I follow?",
    "Is saving for a house deposit": "can I afford a mortgage?",
    "Uses a wheelchair": "is the museum accessible for me?",
    "Was born on 12 March 1990": "when is my birthday?",
    "Sleeps badly after coffee": "should I have an espresso this evening?",
    "Loves science fiction novels": "recommend a book",
    "Is married to Sam": "who is my spouse?",
}
# Model-written: a turn, and a word of it as someone might type it.
SCRIPTS = {
    "我的护照下个月就要过期了，得去办新的。": "护照",
    "我对花生过敏，点菜的时候要注意。": "过敏",
    "上周末我们全家去杭州看了西湖。": "西湖",
    "来週の会議は大阪の本社で行われます。": "会議",
    "毎朝、駅まで犬と散歩しています。": "散歩",
    "母の誕生日に温泉へ行く予定です。": "温泉",
    "Nous avons dîné au Café de l'Opéra.": "OPERA",
    "Meine Schwester wohnt in der Goethestraße in Köln.": "koln",
    "Mañana vuelo a São Paulo.": "sao paulo",
    "Ich fahre im Winter nach Tromso.": "TROMSØ",
}


def identifier_rows(memory: Memory, data: Path) -> Iterator[Row]:
    airline = read_airline(data)
    user = airline.load(memory)
    for kind, values in identifiers(airline).items():
        cases = [_finds(user, asking.format(value), value) for value in values for asking in _ASKING]
        yield (
            f"{kind}: the best hit holds it, and a tool result with it is served",
            len(cases),
            fmean(cases),
            "0.99",
        )


def _finds(user: Scope, query: str, value: str) -> bool:
    hits = user.search(query, k=K)
    in_tool = any(hit.role == "tool" and value in hit.text for hit in hits)
    return in_tool and value in max(hits, key=lambda hit: hit.score).text


def crowd_rows(memory: Memory, corpora: list[Corpus]) -> Iterator[Row]:
    """All the corpora in one wall, with the facts and turns above among them."""
    user = memory.user("crowded")
    for corpus in corpora:
        for session in corpus.sessions:
            user.import_messages(session["messages"], session=f"{corpus.name} {session['id']}")
    user.remember_many([{"text": fact} for fact in FACTS])
    user.import_messages([{"role": "user", "content": turn} for turn in SCRIPTS], session="scripts")
    turns = sum(len(corpus.messages) for corpus in corpora)
    facts = [fact in [hit.text for hit in user.search(query)] for fact, query in FACTS.items()]
    yield (
        f"a loosely linked fact is served from among {turns:,} turns, k=8",
        len(facts),
        fmean(facts),
        "served",
    )
    words = [[hit.text for hit in user.search(word, k=1)] == [turn] for turn, word in SCRIPTS.items()]
    yield (
        "a two-character word, or another case or accent, finds its turn first",
        len(words),
        fmean(words),
        "found",
    )
