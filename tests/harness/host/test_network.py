import pytest

from harness.host.network import proxy_for


@pytest.mark.parametrize(
    ("url", "own", "expected"),
    [
        ("https://service.example", "", "http://127.0.0.1:7890"),
        ("https://service.example", "socks5://127.0.0.1:1080", "socks5://127.0.0.1:1080"),
        ("https://service.example", "127.0.0.1:8080", "http://127.0.0.1:8080"),
        ("https://service.example", "none", None),
        ("https://exempt.example", "", None),
        ("http://localhost:11434/v1", "socks5://127.0.0.1:1080", None),
        ("ws://[::1]:3001", "", None),
    ],
)
def test_a_service_has_its_own_proxy_and_loopback_has_none(monkeypatch, url, own, expected):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:7890")
    monkeypatch.setenv("no_proxy", "exempt.example")
    assert proxy_for(url, own) == expected
