"""Plugs the memory into the hub."""

from functools import partial

from harness.host.language import Text
from pa.hub import Hub
from pa.memory.memory import Memory

__all__ = ["Memory", "install"]

HOLDS = Text("{count} items", "{count} 条记忆")


def install(hub: Hub) -> Memory:
    memory = Memory(hub)
    hub.prompt.append(memory.recall.core)
    hub.conversations.annotators.append(memory.recall.annotate)
    hub.service("memory", partial(memory.distiller.run, memory.config.quiet_seconds))
    if vectors := memory.vectors:
        hub.service("embeddings", vectors.run)
        hub.transcript.listeners.append(lambda *_: vectors.stirred.set())
        memory.items.listeners.append(lambda *_: vectors.stirred.set())
    return memory
