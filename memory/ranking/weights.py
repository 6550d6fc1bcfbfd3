"""The signals that make a score, and the floors that decide whether a memory is served at all."""

# Fitted by `python -m training.ranking`. Each signal runs from 0 to about 1.
WEIGHTS = {
    "words": 4.4,  # BM25 over the passage and the short turns around it
    "phrase": 3.0,  # two of the query's words, one after the other
    "meaning": 4.1,  # cosine with the query, as a share of the best
    "reply": 3.8,  # cosine of the short turns that it follows
    "session": 1.9,  # the best match anywhere in its session
    "speaker": 3.0,  # the query names who said it
    "date": 4.5,  # it was said in or near a period that the query names
    "when": 1.9,  # the query asks for a time, and it has one
    "source": 3.2,  # it is not the assistant's, unless the query asks what the assistant said
    "length": 0.9,  # rises to `FULL_WORDS`, and falls for a passage long enough to match anything
    "detail": 2.6,  # it has times, names and numbers, and is about its speaker
}
# Rules rather than evidence, so they are not fitted.
EXACT = 6.0  # it holds every word of a query of keywords, or is one of few that hold all of a sentence's
IDENTIFIER = 40.0  # it holds an id, code or address from the query: more than all else together
SCORE_UNIT = 32.0  # brings an ordinary score under 1

# Words
SATURATION = 0.3  # BM25's k1. A second mention in a turn says little more than the first.
MOST_TERMS = 32  # the rarest of a longer query
FEW_HOLDERS = 3
# The share of a turn's words that counts for the turns around it.
TO_NEXT, TO_ANSWER, TO_SECOND_NEXT, TO_PREVIOUS, TO_SECOND_PREVIOUS = 0.3, 0.9, 0.35, 0.25, 0.15
SHORT_WORDS, LONG_WORDS = 60, 120  # a turn lends less from the first length on, and nothing from the second
FULL_WORDS = 40
GOOD_COSINE = 0.4  # a best cosine under this does not count as a full match
CHANCE_COSINE = 0.2  # unrelated texts reach this, so only what is above it is lent

# Floors, on evidence: the cosine, plus `COVERAGE` times the share of the query's words that a passage holds.
COVERAGE = 0.15
FACT_FLOOR = 0.2  # a fact is short and its link is often loose: "Is a vegetarian" for "what should I cook?"
# Pages have a floor for a small wall and one for a large, as the best of more chance matches is higher.
SMALL_WALL, LARGE_WALL = 30, 1000  # passages
TOPIC_FLOORS = (0.3, 0.39)  # one page must reach this; the first, if the query names a speaker
RELATED_FLOORS = (0.28, -0.1)  # the others then need this, and always a little above 0
# A passage that holds this share of the query is relevant whatever its cosine.
MOST_WORDS = (0.45, 0.9)
FACT_WORDS = 0.6
# So is a long passage with this share that alone holds one of the words: its vector hardly shows one word.
LONE_WORD = 0.4

# The places by which a relevant memory of each kind is served, however many chat turns score higher.
FACT_PLACES = (3, 5, 8)
TOOL_PLACES = (2,)  # a tool result that holds the query's identifier
RARE_PLACES = (4,)  # a passage that is nearly alone in holding one of the query's words
