from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct

from harness.host.config import Config
from harness.host.errors import Problem
from harness.host.language import speak


class Bot(Struct, frozen=True):
    token: str = ""
    owner_id: int = 0
    mode: Literal["a", "b"] = "a"
    hosts: tuple[str, ...] = ()
    proxy: str = ""


def read(home, toml=None, env=None, environ=None, encoding="utf-8"):
    for name, text in (("config.toml", toml), (".env", env)):
        if text is not None:
            (home / name).write_bytes(text.encode(encoding))
    config = Config(home, "pa", environ or {})
    bot = config.section("bot", Bot)
    config.check()
    return bot


def test_notepad_and_pasting_change_nothing(tmp_path):
    toml = '[bot]\r\ntoken = " 123:abc\u3000"\r\nowner_id = "42"\r\n'
    assert read(tmp_path, toml, encoding="utf-8-sig") == Bot("123:abc", 42)


def test_a_chinese_keyboard_and_a_copy_from_a_page_change_nothing(tmp_path):
    env = (
        "export PA_BOT__TOKEN = \u200b123:abc\xa0\r\nPA_BOT__OWNER_ID=４２\r\nPA_BOT__MODE=B # why"
    )
    assert read(tmp_path, env=env, encoding="utf-8-sig") == Bot("123:abc", 42, "b")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("PA_BOT__TOKEN: hunter2", "line 3"),
        ("PA_BOT__TOKEN＝hunter2", "line 3"),
        ("PA_BOT__TOKEN=“hunter2”", "line 3"),
        ('PA_BOT__TOKEN="hunter2', "line 3"),
        ("PA_BOT_TOKEN=hunter2", "two underscores"),
        ("pa_bot__token=hunter2", "capitals"),
    ],
)
def test_no_line_of_the_env_file_is_dropped_in_silence(tmp_path, line, said):
    with pytest.raises(Problem, match=said) as raised:
        read(tmp_path, env=f"# Keys\n\n{line}\n")
    assert "hunter2" not in str(raised.value)


def test_the_suffix_that_notepad_adds_is_noticed(tmp_path):
    (tmp_path / "config.toml.txt").touch()
    with pytest.raises(Problem, match=r"Rename it to config\.toml"):
        read(tmp_path)


def test_the_environment_beats_the_env_file_which_beats_the_config(tmp_path):
    toml = '[bot]\ntoken = "file"\nowner_id = 1\nmode = "b"'
    env = "PA_BOT__TOKEN=a$HOME\nPA_BOT__OWNER_ID=2\n"
    environ = {"PA_BOT__OWNER_ID": "3", "PA_BOT__HOSTS": '["x", "y"]', "PA_HOME": "/x"}
    assert read(tmp_path, toml, env, environ) == Bot("a$HOME", 3, "b", ("x", "y"))


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("[bot]\nowner = 1", "bot.owner is not a setting. Did you mean owner_id?"),
        ("[bots]\ntoken = 'x'", "bots is not a setting. Did you mean bot?"),
        ("[bot]\nowner_id = '@me'", "bot.owner_id must be a whole number"),
        ("[bot]\nmode = 'c'", "bot.mode must be one of: a, b"),
        ("bot = 1", "bot must be a section"),
        ("[bot]\ntoken = “x”", "line 2"),
        ("[bot]\ntoken =\u3000'x'", "IDEOGRAPHIC SPACE"),
        ('[bot]\nhosts = ["D:\\notes"]', "bot.hosts looks like a Windows path"),
        ("[bot]\nproxy = '127.0.0.1：7890'", "bot.proxy must be like"),
    ],
)
def test_a_bad_config_names_file_key_and_remedy(tmp_path, toml, said):
    with pytest.raises(Problem) as raised:
        read(tmp_path, toml)
    assert said in str(raised.value)
    assert str(tmp_path / "config.toml") in str(raised.value)


def test_a_bad_variable_is_named_in_the_owners_language(tmp_path):
    speak("zh")
    with pytest.raises(Problem, match=r"PA_BOT__OWNER_ID.*应为整数"):
        read(tmp_path, environ={"PA_BOT__OWNER_ID": "me"})


def test_saving_keeps_comments_and_puts_secrets_in_the_env_file(tmp_path):
    (tmp_path / "config.toml").write_text("# mine\n[bot]\nmode = 'b' # why\ntoken = 'old'\n")
    Config(tmp_path, "pa", {}).save({"bot.owner_id": 7, "bot.token": "a-new-secret"})
    saved = (tmp_path / "config.toml").read_text()
    assert "# mine" in saved and "# why" in saved and "token" not in saved
    assert read(tmp_path) == Bot("a-new-secret", 7, "b")
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0


@given(token=st.text(st.characters(min_codepoint=33, categories=["L", "N", "P", "S"]), min_size=1))
def test_any_saved_secret_reads_back(tmp_path_factory, token):
    home = tmp_path_factory.mktemp("home")
    Config(home, "pa", {}).save({"bot.token": token})
    assert read(home).token == token
