"""The bot can search the web. It opens no page, so no member can aim it at an address."""

from harness.agent.web_search import WebSearch
from qqbot.bot import Bot


def install(bot: Bot) -> None:
    bot.tools.add(WebSearch(bot).tool)
