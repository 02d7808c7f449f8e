from tests.standins.model import say


async def test_hello(pa, telegram, model):
    model.script(say("**Hello** there"))
    telegram.say("hi")
    await pa.start()
    assert (await telegram.expect("Hello")).styled("bold") == ["Hello"]
