"""Test that a container reuses the machine code that was compiled when its image was built.

No container is started. The Dockerfile's steps run as plain processes.
"""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, program

LOAD = "from cleanlane.machine_code import load_for_lanes; load_for_lanes()"


@pytest.mark.slow
def test_the_images_user_compiles_nothing(tmp_path):
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    as_root, _, as_user = dockerfile.partition("\nUSER ")
    installed = tmp_path / "opt"
    shutil.copytree(ROOT / "cleanlane", installed / "cleanlane", ignore=shutil.ignore_patterns("__pycache__"))
    env = {"HOME": f"{tmp_path}/home", "PYTHONPATH": str(installed)}
    env |= {name: f"{tmp_path}{path}" for name, path in re.findall(r"^ENV (NUMBA_\w+)=(\S+)", dockerfile, re.MULTILINE)}
    for folder in ("/home", *re.search(r"install -d -o cleanlane (.*)", dockerfile)[1].split()):
        (tmp_path / folder.lstrip("/")).mkdir(parents=True)
    own = list(tmp_path.glob("**/"))
    # Root may write to a read-only folder, unless it gives up that capability.
    user = [program("setpriv", "apt-get install util-linux"), "--bounding-set=-dac_override"] * (os.geteuid() == 0)

    def load(*prefix, **more):
        command = [*prefix, sys.executable, "-c", LOAD]
        return subprocess.check_output(command, cwd=tmp_path, env=env | more, text=True)

    if LOAD in as_root:
        load()
    of_root = [folder for folder in tmp_path.glob("**/") if folder not in own or folder.is_relative_to(installed)]
    for folder in (tmp_path, *of_root):
        folder.chmod(0o555)
    if LOAD in as_user:
        load(*user)
    log = load(*user, NUMBA_DEBUG_CACHE="1")
    assert (log.count("data saved"), "data loaded" in log) == (0, True)
