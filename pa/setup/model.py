"""The first-run choice of a model."""

from harness.agent.providers.vendors import has_model
from harness.host.config import Config

__all__ = ["choose_model", "has_model"]


def choose_model(config: Config) -> None:
    """Ask in the terminal, and save the answer. Call it outside an event loop."""
    from harness.agent import model_choice  # Its prompts must not load in a daemon.

    model_choice.choose_model(config)
