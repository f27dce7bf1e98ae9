import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent


@pytest.mark.installs
def test_the_guides_server_serves_every_built_in_model_without_torch(tmp_path):
    guide = (ROOT / "docs/guide.md").read_text(encoding="utf-8")
    [recipe] = re.findall(r"```sh\n(python -m venv server.*?)```", guide, re.DOTALL)
    shutil.copytree(ROOT / "src", tmp_path / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PIP_CONSTRAINT": str(ROOT / "constraints.txt"),
        "PIP_COMPILE": "no",
        "PYTHONPATH": str(TESTS),
    }
    script = f"{recipe}\nserver/bin/pip install pandas pytest\nserver/bin/python -m formats.serve"
    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "served version_1/classes_auto_calibrated" in done.stderr


def test_the_predict_command_imports_neither_torch_nor_scikit_learn(tmp_path):
    (tmp_path / "t.csv").write_text("task,x,region\nt1,0.5,south\n")
    model = TESTS / "formats/version_1/nested.safetensors"
    script = (
        f"import sys; from polytask.cli import main; assert not main(['predict', {str(model)!r}, "
        "'t.csv']); assert not {'torch', 'sklearn', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
