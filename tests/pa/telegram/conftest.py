import pytest


@pytest.fixture
def start(open_hub, telegram):
    """Starts a hub in this process on the Telegram stand-in. Starting again is a restart."""

    async def start_it(**settings):
        ours = {
            "telegram__token": telegram.token,
            "telegram__owner_id": telegram.owner_id,
            "telegram__base_url": telegram.url,
        }
        hub = await open_hub(**ours | settings)
        hub.start()
        return hub

    return start_it


@pytest.fixture
async def hub(start):
    return await start()


@pytest.fixture
def heard(hub, monkeypatch):
    """All that the channel hands to the hub."""
    found, receive = [], hub.chat.receive

    async def note(said):
        found.append(said)
        await receive(said)

    monkeypatch.setattr(hub.chat, "receive", note)
    return found
