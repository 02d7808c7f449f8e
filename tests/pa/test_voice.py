import pytest

from pa.chat import Said
from tests.everyday import *  # noqa: F403
from tests.owner import Owner
from tests.standins.services import KEY


@pytest.fixture
async def listener(open_hub, site, services):
    voice = {"voice__base_url": f"{site.url}/v1", "voice__api_key": KEY, "voice__price": 0.2}
    return Owner(await open_hub(**voice, budget__daily_usd=0.15))


async def speak(owner, key="one"):
    (path := owner.hub.workspace / "voice.oga").write_bytes(b"OggS")
    await owner.hub.chat.receive(Said(key, owner.conversation, voice=str(path)))
    return [post.text for post in await owner.settled()]


async def test_a_recording_is_shown_paid_for_and_answered_once(listener, services, model):
    assert await speak(listener) == ["🎤 明天八点叫我", "ok"]
    assert await speak(listener) == []
    assert model.requests[0].last.endswith("\n明天八点叫我") and services.recordings == [b"OggS"]
    assert listener.hub.models.budget.by_purpose(today=True)["voice"].usd == pytest.approx(0.1)


async def test_the_cap_is_checked_first(listener, services):
    for key in "abc":
        posts = await speak(listener, key)
    assert len(services.recordings) == 2 and "cap is reached" in posts[0]


async def test_a_failure_is_told_and_the_doctor_really_tries(listener, services):
    services.statuses = [401]
    assert "HTTP 401" in (await speak(listener))[0]
    await listener.hub.health.parts["voice"].check()
    assert services.recordings[0].startswith(b"RIFF")


async def test_with_no_endpoint_the_owner_is_told_how_to_set_one(owner, model):
    assert "config.toml" in (await speak(owner))[0]
    assert "not transcribed" in model.requests[0].last


async def test_an_audio_file_is_outside_text(listener, use):
    (listener.hub.workspace / "a.mp3").write_bytes(b"ID3")
    assert 'source="a.mp3">\n明天八点叫我' in await use(listener, "read_file", path="a.mp3")
