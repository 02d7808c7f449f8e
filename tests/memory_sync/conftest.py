from tests.memories import hub, memory, open_memory, opened  # noqa: F401
