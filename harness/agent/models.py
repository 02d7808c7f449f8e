"""The configured models, behind the one `Model` that the loop talks to."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from harness.agent.budget import Budget
from harness.agent.events import Emit
from harness.agent.messages import Message
from harness.agent.model import ModelError, Overflow, Request, Tier
from harness.agent.providers.faults import REMEDIES, Fault
from harness.agent.providers.provider import Provider
from harness.agent.providers.sight import Sight
from harness.agent.providers.vendors import OTHER, VENDORS, Endpoint, read_endpoints
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.runtime import Runtime

NO_MODEL = Text(
    "No model is set. Run `{command} setup`, or fill in [model] in {file}.",
    "尚未设置模型。请运行 `{command} setup`，或在 {file} 中填写 [model]。",
)
NOT_SET_UP = Text(
    "{name} is not set up to answer. Give a model's name, or add it to {file}.",
    "{name} 尚未配置为可用的模型。请给出模型名称，或把它添加到 {file}。",
)
FAILED = Text("{model} failed: {why}. {remedy}", "{model} 调用失败：{why}。{remedy}")
WAIT = Text("It asks for a pause of {minutes:.0f} min.", "它要求等待 {minutes:.0f} 分钟。")
TAKES_OVER = Text("{failure} For now, {model} answers.", "{failure}暂时改由 {model} 回答。")
ANSWERS = Text("{models} answered", "{models} 已正常回复")


class Models:
    def __init__(self, runtime: Runtime) -> None:
        self.budget = Budget(runtime)
        self.on_fallback: list[Callable[[str], object]] = []
        """Told, in a line, when a model that was working fails and another has answered."""
        self._runtime, self.sight = runtime, Sight(runtime.db)
        self._failing: set[Provider] = set()
        endpoints = read_endpoints(runtime.config)
        if vision := endpoints.pop("vision", None):
            self.sight.describer = Provider(vision, runtime, self.budget, self.sight.insist)
        self.roles = {role: self._provider(endpoint) for role, endpoint in endpoints.items()}
        """The configured models that can answer: main, and perhaps light and fallback."""
        self.current = self.roles.get("main")
        """The model that answers: the main one, unless the owner has switched."""
        if self.current and (
            name := runtime.db.get("model", {}).get(self.current.endpoint.identity)
        ):
            with suppress(Problem):  # What was chosen has left the config.
                self.switch(name)
        runtime.health.watch("model", check=self._check, detail=self._detail)

    @property
    def vision(self) -> Provider | None:
        return self.sight.describer

    def switch(self, name: str) -> Provider:
        """Answer with a configured model, named by role, vendor or name, or with another of the main one's
        service. The choice lasts until the config names another main model."""
        main = self._main()
        named = (p for p in self.roles.values() if name in (p.endpoint.name, p.endpoint.provider))
        chosen = self.roles.get(name) or next(named, None)
        if not chosen:
            if name.lower() in (*VENDORS, "light", "vision", "fallback"):
                raise Problem(NOT_SET_UP(name=name, file=self._runtime.config.path))
            own = {"price": None, "window": None, "images": None, "template": ""}
            chosen = self._provider(replace(main.endpoint, name=name, **own))
        self._runtime.db.set("model", None if chosen is main else {main.endpoint.identity: name})
        self.current = chosen
        return chosen

    def window(self, tier: Tier) -> int:
        return self._chain(tier)[0].window if self.current else OTHER.window

    async def reply(self, request: Request, emit: Emit | None = None) -> Message:
        chain, health = self._chain(request.tier), self._runtime.health
        failures: dict[Provider, str] = {}
        for provider in chain:
            try:
                message = await provider.reply(request, emit, patient=provider is chain[-1])
            except Fault as fault:
                failures[provider] = self._explain(provider, fault)
                if fault.kind == "overflow":
                    raise Overflow(failures[provider]) from None
                continue
            health.worked("model")
            self._failing.discard(provider)
            for failed in failures.keys() - self._failing:
                for tell in self.on_fallback:
                    tell(TAKES_OVER(failure=failures[failed], model=provider.endpoint.label))
            self._failing.update(failures)
            return message
        health.failed("model", error := ModelError(" ".join(failures.values())))
        raise error

    def _main(self) -> Provider:
        if "main" not in self.roles:
            command = self._runtime.db.path.stem
            raise ModelError(NO_MODEL(command=command, file=self._runtime.config.path))
        return self.roles["main"]

    def _chain(self, tier: Tier) -> list[Provider]:
        """Whom to ask, in order."""
        light = self.roles.get("light") if tier == "light" else None
        wanted = (light, self.current or self._main(), self.roles.get("fallback"))
        return sorted(dict.fromkeys(filter(None, wanted)), key=lambda provider: provider.resting)

    def _provider(self, endpoint: Endpoint) -> Provider:
        if self.vision and endpoint.images is None:
            endpoint = replace(endpoint, images=False)
        return Provider(endpoint, self._runtime, self.budget, self.sight.show)

    def _explain(self, provider: Provider, fault: Fault) -> str:
        remedy = WAIT(minutes=fault.wait / 60) if fault.wait > 60 else REMEDIES[fault.kind]()
        line = FAILED(model=provider.endpoint.label, why=fault, remedy=remedy)
        return self._runtime.secrets.scrub(line)

    async def _check(self) -> str:
        providers = dict.fromkeys(
            filter(None, (self.current or self._main(), *self.roles.values(), self.vision))
        )
        request = Request("", [Message("user", "Reply with: OK")], "doctor")
        failures = []
        for provider in providers:
            try:
                await provider.reply(request, None, patient=False)
            except Fault as fault:
                failures.append(self._explain(provider, fault))
        if failures:
            raise ModelError(" ".join(failures))
        return ANSWERS(models=", ".join(provider.endpoint.label for provider in providers))

    def _detail(self) -> str:
        return self._chain("main")[0].endpoint.label if self.current else ""
