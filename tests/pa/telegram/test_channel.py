import subprocess
import sys

from tests.support import ROOT, clean_environment

SCRIPT = """
import sys
from pa.telegram.channel import import_library
import_library()
assert "telegram" in sys.modules and not {"cryptography", "rich"} & sys.modules.keys()
import cryptography
"""


def test_the_library_comes_without_its_extras_and_others_can_still_have_them(tmp_path):
    env = clean_environment(tmp_path)
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT, env=env, check=True)
