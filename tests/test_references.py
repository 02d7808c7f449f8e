import subprocess
import sys

import pytest

from tests.support import ROOT, Program, need


def test_the_references_are_fresh_and_every_key_and_option_is_described():
    argv = [sys.executable, ROOT / "scripts/references", "--check"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["pa", "qqbot"])
async def test_bash_completes_commands_and_options(tmp_path, name):
    program = Program(name, tmp_path)
    (tmp_path / name).rename(tmp_path / "home")
    (wrapper := tmp_path / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -m {name} "$@"\n')
    wrapper.chmod(0o755)
    script = f"""eval "$(./{name} completion bash)"
        try() {{ COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _{name}_completion ./{name}; }}
        try {name} doc; try {name} service res; try {name} backup --s; echo "${{COMPREPLY[@]}}"
    """
    done = subprocess.run(
        [need("bash"), "-c", script], cwd=tmp_path, env=program.env, capture_output=True, text=True
    )
    assert done.stdout.split() == ["doctor", "restart", "--secrets"], done.stderr


async def test_a_mistyped_command_is_named_with_its_nearest(tmp_path):
    assert (
        "Did you mean 'doctor'?" in (await Program("pa", tmp_path).run("docter", check=False)).err
    )
