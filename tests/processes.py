"""Runs code in several real processes that start at the same moment."""

import json
import subprocess
import sys
from contextlib import contextmanager

from troth.memory import Memory, Screen

_PRELUDE = """
import json, os, sys, time
from troth.guards import *
from troth.memory import Memory, Screen
memory = Memory(sys.argv[1], embeddings=None, screen=Screen(model=False))
print("ready")
sys.stdin.readline()
"""


def light_store(url, **settings):
    """A store that loads no model."""
    return Memory(url, embeddings=None, screen=Screen(model=False), **settings)


@contextmanager
def started(code, url, count=1):
    """Processes that run `code` with `memory` open and the guards imported. They are killed at the end."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = [
        subprocess.Popen([sys.executable, "-uc", _PRELUDE + code, url], **pipes) for _ in range(count)
    ]
    try:
        for child in children:
            assert child.stdout.readline() == "ready\n"
        for child in children:
            print(file=child.stdin, flush=True)
        yield children
    finally:
        for child in children:
            child.kill()
            child.communicate()


def together(code, url, count):
    """The JSON that each of `count` processes prints."""
    with started(code, url, count) as children:
        return [json.loads(child.stdout.readline()) for child in children]
