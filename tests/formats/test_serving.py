import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent


def size_of(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*"))


@pytest.mark.installs
def test_a_plain_install_is_small_and_does_all_that_needs_no_torch(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    env = os.environ | {
        "PATH": f"{tmp_path / 'plain/bin'}{os.pathsep}{os.environ['PATH']}",
        "PIP_CONSTRAINT": str(ROOT / "constraints.txt"),
        "PYTHONPATH": str(TESTS),
    }

    def run(script):
        options = {"cwd": tmp_path, "env": env, "capture_output": True, "text": True}
        done = subprocess.run(["sh", "-ec", script], **options)
        assert done.returncode == 0, done.stderr
        return done.stderr

    venv.create(tmp_path / "plain", with_pip=True)
    [commands, *_] = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    run(commands)
    assert (tmp_path / "predictions.csv").exists()
    assert 300e6 < size_of(tmp_path / "plain") < 700e6
    said = run("pip install pandas pytest\npython -m formats.serve")
    assert "served version_1/classes_auto_calibrated" in said


def test_the_predict_command_imports_neither_torch_nor_scikit_learn(tmp_path):
    (tmp_path / "t.csv").write_text("task,x,region\nt1,0.5,south\n")
    model = TESTS / "formats/version_1/nested.safetensors"
    script = (
        f"import sys; from polytask.cli import main; assert not main(['predict', {str(model)!r}, "
        "'t.csv']); assert not {'torch', 'sklearn', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
