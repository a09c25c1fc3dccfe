"""What can be shown of the container files without a Docker engine."""

import re
import subprocess
from pathlib import Path, PurePosixPath

import pytest

FOLDER = Path(__file__).parents[2] / "deploy/docker"


def test_compose_mounts_the_model_s_folder_so_that_a_replaced_file_shows():
    """Compose expands variables as a shell does."""
    compose = (FOLDER / "compose.yml").read_text()
    script = f'echo "{re.search(r"TSMEND_MODEL: (\S+)", compose)[1]}"'
    unset, named = (
        subprocess.check_output(["/bin/sh", "-c", script], env=env, text=True) for env in ({}, {"MODEL": "m"})
    )
    assert (unset, ":?" in compose) == ("\n", False)
    model = PurePosixPath(named.strip())
    mounts = set(map(PurePosixPath, re.findall(r"- \S+?:(/\S+?):ro", compose)))
    assert model.parent in mounts
    assert model not in mounts


@pytest.mark.parametrize(("device", "status", "cpu_only"), [(None, 0, True), ("gpu", 0, False), ("tpu", 1, False)])
def test_the_image_takes_torch_without_cuda_unless_asked(device, status, cpu_only):
    """Runs the Dockerfile's own step in a shell, with `echo` for pip."""
    dockerfile = (FOLDER / "Dockerfile").read_text()
    default, step = re.search(r"^ARG DEVICE=(\w+)\nRUN (.*?esac)", dockerfile, re.MULTILINE | re.DOTALL).groups()
    script = f"DEVICE={device or default}; {step.replace('/opt/tsmend/bin/pip', 'echo')}"
    shell = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
    assert (shell.returncode, "/whl/cpu" in shell.stdout) == (status, cpu_only)
