import pytest
from msgspec.structs import replace

from harness.host.errors import Problem
from pa.mail.account import Account, MailConfig, tls_context
from pa.mail.capability import check
from tests.standins.mail import HOST, Relay


@pytest.fixture
def config(mail, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(mail.certificate))
    tls_context.cache_clear()
    settings = {key.removeprefix("mail__"): value for key, value in mail.settings.items()}
    yield MailConfig(**settings)
    tls_context.cache_clear()


@pytest.mark.parametrize(
    ("address", "domain"),
    [
        ("A@163.com", "163.com"),
        ("a@126.com", "126.com"),
        ("a@foxmail.com", "qq.com"),
        ("a@GMAIL.com", "gmail.com"),
    ],
)
def test_the_address_picks_the_preset(address, domain):
    account = Account.of(MailConfig(address, "code"))
    found = [(each.host, each.port, each.security) for each in (account.imap, account.smtp)]
    assert found == [(f"imap.{domain}", 993, "tls"), (f"smtp.{domain}", 465, "tls")]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("address", "me"),
        ("password", ""),
        ("password", "密码"),
        ("imap", "plain://a.cn"),
        ("smtp", "a.cn:x"),
    ],
)
def test_a_wrong_setting_is_named(key, value):
    with pytest.raises(Problem, match=rf"mail\.{key} must"):
        Account.of(replace(MailConfig("a@163.com", "code"), **{key: value}))


async def test_both_kinds_of_tls_through_both_kinds_of_proxy(mail, config):
    routes = [
        ("http", "tls", mail.imaps_port, mail.smtps_port),
        ("http", "starttls", mail.imap_port, mail.starttls_port),
        ("socks5h", "starttls", mail.imap_port, mail.starttls_port),
    ]
    for kind, security, *ports in routes:
        imap, smtp = (f"{security}://{HOST}:{port}" for port in ports)
        async with Relay() as proxy:
            proxy.with_greeting = security == "starttls"
            login = "me:a%40b@" * (kind == "http")
            through = replace(
                config, imap=imap, smtp=smtp, proxy=f"{kind}://{login}{proxy.address}"
            )
            assert "0 in the inbox" in await check(through)
        assert proxy.asked == [HOST, HOST]
        assert (b"Basic bWU6YUBi\r\n" in proxy.requests[0]) == bool(login)
        assert mail.password.encode() not in proxy.up and b"AUTH " not in proxy.up


async def test_no_password_goes_out_without_sound_tls(mail, config):
    with pytest.raises(Problem, match="certificate"):
        await check(replace(config, imap=f"tls://127.0.0.1:{mail.imaps_port}"))
    async with Relay() as proxy:
        for smtp in (f"starttls://{HOST}:{mail.smtp_port}", f"{HOST}:{mail.smtp_port}"):
            with pytest.raises(Problem, match=r"STARTTLS|SSL"):
                await check(replace(config, smtp=smtp, proxy=f"socks5://{proxy.address}"))
    assert b"AUTH " not in proxy.up


async def test_the_doctor_names_itself_before_it_opens_the_inbox(mail, config):
    def netease(data, from_client):
        unsafe = from_client and (b" ID (" not in server.up or never)
        return data.replace(b"EXAMINE", b"UNSAFE") if unsafe else data

    async with Relay(mail.imap_port, netease) as server:
        never = False
        assert mail.address in await check(replace(config, imap=server.address))
        never = True
        with pytest.raises(Problem, match="failed"):
            await check(replace(config, imap=server.address))
    with pytest.raises(Problem, match="authorisation code"):
        await check(replace(config, password="wrong"))
