"""From an installer to a conversation, and on to a new computer."""

import io
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from tests.keyboard import CLEAR, CTRL_C, DOWN, UP, typing_at
from tests.standins.model import call, say
from tests.support import ROOT, Program, free_port, need

pytestmark = pytest.mark.timeout(600)  # With a cold cache, every library is downloaded.

KEY = "sk-a-dummy-model-key"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PACKAGES = PROJECT["tool"]["importlinter"]["root_packages"]
# The installer alone gets this machine's way to its package index, and its cache.
INSTALLER = {
    name: value
    for name, value in os.environ.items()
    if name in ("PATH", "HOME")
    or name.upper().startswith(("UV_", "SSL_CERT_", "XDG_"))
    or name.upper().endswith("_PROXY")
}


def run(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, env=INSTALLER, capture_output=True, text=True)
    assert not done.returncode, done.stderr


def uv(*args, cwd):
    run(shutil.which("uv", path=Path(sys.executable).parent) or need("uv"), *args, cwd=cwd)


@pytest.fixture
def source(tmp_path):
    """The working tree's product, as a repository of its own."""
    copy = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(
            ROOT / package, copy / package, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    git = (need("git"), "-c", "user.name=test", "-c", "user.email=test@example.com")
    for args in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Start"]):
        run(*git, *args, cwd=copy)
    return copy


def install(requirement, folder):
    """Returns the `bin` of an environment that holds this and what it asks for, and no more."""
    uv("venv", "--python", sys.executable, "我的 env", cwd=folder)
    uv("pip", "install", "--python", "我的 env", requirement, cwd=folder)
    return folder / "我的 env" / "bin"


def computer(programs, folder, name="pa"):
    program = Program(name, folder)
    program.argv = [programs / name]
    del program.env["PYTHONPATH"]
    program.env |= {"PATH": f"{programs}{os.pathsep}{os.defpath}", "TZ": "UTC"}
    return program


async def move(pa, programs, folder):
    """Back up, and restore on another computer."""
    await pa.run("backup", "--secrets", file := pa.folder / "我的 backup.zip")
    moved = computer(programs, folder / "新 电脑")
    await moved.run("restore", file)
    return moved


async def test_from_the_wheel_to_a_chat_and_on_to_a_new_home(source, tmp_path, model, telegram):
    uv("build", "--wheel", "--out-dir", tmp_path, cwd=source)
    (wheel,) = tmp_path.glob("*.whl")
    files = {p.relative_to(source).as_posix() for n in PACKAGES for p in (source / n).rglob("*.*")}
    with zipfile.ZipFile(wheel) as archive:
        assert "pa/prompts/handbook.md" in files and files <= set(archive.namelist())
    programs = install(wheel, tmp_path)
    assert "setup" in (await computer(programs, tmp_path, "qqbot").run("setup", "-h")).out

    model.key = KEY
    pa = computer(programs, tmp_path).configure(f"[telegram]\nbase_url = '{telegram.url}' # mine")
    with typing_at(pa) as keyboard:
        await keyboard.answer("Language")
        await keyboard.give_model(model, KEY)
        await keyboard.see("answered")
        await keyboard.answer("bot's token", f" {telegram.token} ")
        telegram.say((await keyboard.see(r"start=(\w{8})"))[1])
        await telegram.expect("Paired")
        await keyboard.answer("Your time zone", CLEAR + "Europe/Paris")
        await keyboard.answer("Anything else")
        await keyboard.answer("in the background", "n")
        await keyboard.see("pa is running")

        model.script(call("write_file", path="笔记.md", content="周三 10 点"), say("NOTED"))
        telegram.say("记一下：牙医约在周三")
        await telegram.expect("NOTED")
        moved = await move(pa, programs, tmp_path)
        keyboard.child.send(CTRL_C)
        assert await keyboard.exit_code() == 0

    config = (moved.home / "config.toml").read_text("utf-8")
    assert "# mine" in config and "Europe/Paris" in config
    assert not any(secret in config + keyboard.shown for secret in (KEY, telegram.token))
    assert (moved.workspace / "笔记.md").read_text("utf-8") == "周三 10 点"
    assert "牙医约在周三" in (await moved.run("memory", "search", "牙医")).out
    try:
        await moved.start()
        model.script(say("STILL HERE"))
        telegram.say("when was that?")
        await telegram.expect("STILL HERE")
        assert "牙医约在周三" in (await model.expect("when was that?")).text
    finally:
        await moved.stop()


async def test_a_home_pc_with_no_sandbox_a_proxy_and_a_text_only_model(
    source, tmp_path, model, telegram
):
    programs = install(f"git+{source.as_uri()}", tmp_path)
    model.key, model.vision = KEY, False
    pa = computer(programs, tmp_path)
    # No bubblewrap is on this PATH, and the system's proxy is one that has been switched off.
    pa.env |= {"PATH": str(programs), "HTTP_PROXY": f"http://127.0.0.1:{free_port()}"}
    pa.env |= {"HTTPS_PROXY": pa.env["HTTP_PROXY"]}
    pa.configure("[telegram]\nbase_url = 'http://telegram.invalid'")
    with typing_at(pa, "setup") as keyboard:
        await keyboard.answer("Language", DOWN)
        await keyboard.see("将使用系统代理 http://127.0.0.1")
        await keyboard.see("没有可用的沙箱")
        await keyboard.give_model(model, KEY, zh=True)
        await keyboard.answer("机器人令牌", telegram.token)
        await keyboard.see("连不上 Telegram")
        await keyboard.answer("接下来怎么办", UP * 3)
        await keyboard.answer("代理地址", telegram.url)  # The stand-in is its own proxy.
        telegram.say((await keyboard.see(r"start=(\w{8})"))[1])
        await telegram.expect("配对成功")
        await keyboard.answer("你所在的时区")
        await keyboard.answer("还要设置什么")
        await keyboard.answer("在后台运行", "n")
        assert await keyboard.exit_code() == 0

    try:
        await pa.start()
        Image.new("RGB", (64, 64)).save(photo := io.BytesIO(), "JPEG")
        model.script(say("NO EYES"))
        telegram.send_photo(photo.getvalue(), "这是什么")
        await telegram.expect("NO EYES")
        assert model.refused and "这是什么" in (await model.expect("inbox/")).text

        model.script(call("shell", command="echo ran > proof"), say("FINISHED"))
        telegram.say("跑一下")
        card = await telegram.expect("echo ran > proof")
        assert not (pa.workspace / "proof").exists()
        await telegram.tap(card, card.buttons[0])
        await telegram.expect("FINISHED")
        moved = await move(pa, programs, tmp_path)
    finally:
        await pa.stop()

    assert (moved.workspace / "proof").read_text() == "ran\n"
    try:
        await moved.start()
        telegram.say("/status")
        await telegram.expect("已运行")
    finally:
        await moved.stop()
