"""The owner's view of the models and what they cost: /model, /costs and the daily cap."""

from harness.agent.budget import Spent
from harness.agent.providers.provider import Provider
from harness.host.errors import Problem
from harness.host.language import Text
from pa.chat import Button, Command, Post
from pa.hub import Hub
from pa.markdown import escaped

ABOUT_MODEL = Text("Show or switch the model", "查看或切换模型")
ABOUT_COSTS = Text("Tokens and money, today and in all", "今日及累计的 token 用量和费用")
USING = Text("Answering with **{model}**.", "当前使用 **{model}**。")
ROLES = {
    "main": Text("Main: {model}", "主模型：{model}"),
    "light": Text("Background work: {model}", "后台任务：{model}"),
    "fallback": Text("Fallback: {model}", "备用：{model}"),
    "vision": Text("Images: {model}", "识图：{model}"),
}
RESTING = Text(" (failed just now)", "（刚刚调用失败）")
HOW = Text(
    "`/model NAME` switches to another model of the same service, and `/model main` back.",
    "发送 `/model 名称` 切换到同一服务的其他模型，`/model main` 切换回来。",
)
NOT_NAME = Text(
    "A model's name has no spaces. Send /model alone to see the choices.",
    "模型名称不含空格。单独发送 /model 可查看选项。",
)
TODAY = Text("**Today**: {spent}", "**今日**：{spent}")
IN_ALL = Text("**In all**: {spent}", "**累计**：{spent}")
TOKENS = Text(
    "calls {calls:,.0f} · tokens in {input:,.0f}, out {output:,.0f}",
    "{calls:,.0f} 次调用 · 输入 {input:,.0f} token，输出 {output:,.0f}",
)
CACHED = Text("Caching covered {share:.0%} of the input", "缓存命中了 {share:.0%} 的输入")
SAVED = Text(" and saved {money}", "，节省 {money}")
UNPRICED = Text(
    "{tokens:,.0f} tokens have no known price. To count them in money, set `[model.price]`.",
    "有 {tokens:,.0f} token 价格未知。设置 `[model.price]` 后可按金额统计。",
)
CAP = Text("Daily cap: {standing}", "每日上限：{standing}")
WARNING = Text(
    "Today's spending has passed 80% of the cap ({standing}). /costs shows where it went.",
    "今日用量已超过上限的 80%（{standing}）。发送 /costs 查看明细。",
)
RAISED = Text("Going on. Today: {standing}.", "继续进行。今日：{standing}。")


def install(hub: Hub) -> None:
    models, budget, chat = hub.models, hub.models.budget, hub.chat

    async def model(conversation: str, name: str) -> str | Post:
        if len(name.split()) > 1 or len(name) > 200:
            raise Problem(NOT_NAME())
        if name or not models.current:
            return USING(model=_label(models.switch(name)))
        roles = models.roles | ({"vision": models.vision} if models.vision else {})
        lines = [f"- {ROLES[role](model=_label(each))}" for role, each in roles.items()]
        listed = "\n".join(lines) if set(roles.values()) != {models.current} else ""
        buttons = tuple(
            Button(each.endpoint.label, "model", role)
            for role, each in models.roles.items()
            if each is not models.current
        )
        text = "\n\n".join(filter(None, (USING(model=_label(models.current)), listed, HOW())))
        return Post(text, buttons, columns=1)

    async def costs(conversation: str, _: str) -> str:
        today, total = budget.today(), budget.total()
        parts = [
            _report(TODAY, today, budget.by_purpose(today=True)),
            CAP(standing=escaped(budget.standing())),
            _report(IN_ALL, total, budget.by_purpose(today=False)),
            UNPRICED(tokens=today.unpriced) if today.unpriced else "",
        ]
        return "\n\n".join(filter(None, parts))

    async def raise_cap(conversation: str, turn: str) -> str:
        with hub.db.transaction():
            # An old card, whose turn has gone on already, must not raise another day's cap.
            if hub.conversations.carry_on(int(turn), "[The owner raised the spending cap. Go on.]"):
                budget.raise_cap()
        return RAISED(standing=escaped(budget.standing()))

    chat.commands["model"] = Command(ABOUT_MODEL, model)
    chat.commands["costs"] = Command(ABOUT_COSTS, costs)
    chat.buttons["model"] = model
    chat.buttons["raise_cap"] = raise_cap
    budget.on_warning.append(lambda used: chat.send(chat.home, WARNING(standing=escaped(used))))
    models.on_fallback.append(lambda news: chat.send(chat.home, Post(escaped(news), quiet=True)))


def _label(provider: Provider) -> str:
    return escaped(provider.endpoint.label) + (RESTING() if provider.resting else "")


def _report(heading: Text, spent: Spent, purposes: dict[str, Spent]) -> str:
    lines = [heading(spent=_line(spent))]
    lines += [f"- {escaped(purpose)}: {_line(each)}" for purpose, each in purposes.items()]
    if spent.cached:
        saved = SAVED(money=_money(spent.saved)) if spent.saved > 0 else ""
        lines.append(f"\n{CACHED(share=spent.cached / spent.input)}{saved}")
    return "\n".join(lines)


def _line(spent: Spent) -> str:
    tokens = TOKENS(calls=spent.calls, input=spent.input, output=spent.output)
    return tokens if spent.unpriced and not spent.usd else f"{_money(spent.usd)} · {tokens}"


def _money(usd: float) -> str:
    return escaped(f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}")
