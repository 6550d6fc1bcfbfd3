import re
import runpy
from pathlib import Path

import pytest

from troth.integration.stand_in import StandInChatModel

ROOT = Path(__file__).parent.parent
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
SHOWS = {
    "retriever_chain": ["ana -> From memory: Lives in Lyon.", "bob -> From memory: Lives in Oslo."],
    "agent_with_middleware": ["From memory: Lives in Porto.", "From memory: Lives in Lyon.", "superseded"],
    "ledger_callbacks": ['"kind":"Search"', "{'handbook': 1, 'user:ana': 1}"],
}


def test_each_expected_example_exists():
    assert set(SHOWS) <= {example.stem for example in EXAMPLES}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.stem)
def test_an_example_runs_and_shows_what_it_says(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed and [line for line in SHOWS.get(example.stem, ()) if line not in printed] == []


def test_the_code_in_the_langchain_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/langchain.md").read_text(), re.DOTALL))
    names = {"model": StandInChatModel()}
    exec(code.replace('"openai:gpt-5"', "model"), names)
    names["memory"].close()
    assert "I live in Porto." in [document.page_content for document in names["documents"]]
    assert [event.memory_id for event in names["events"]] == [document.id for document in names["documents"]]
