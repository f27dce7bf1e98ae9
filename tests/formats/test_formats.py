import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import polytask
from formats.make import answers, modules
from polytask.estimators import files

HERE = Path(__file__).parent
SAVED = sorted(HERE.glob("version_*/*.safetensors"))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_file_of_every_format_still_gives_its_answers(path):
    expected = json.loads(path.with_name("answers.json").read_text())[path.stem]
    model = polytask.load(path, **modules(path.stem))
    assert_allclose(answers(path.stem, model), expected, rtol=1e-3, atol=1e-4)


def test_todays_format_has_a_file_for_every_kind_of_record():
    saved = b"".join(map(Path.read_bytes, HERE.glob(f"version_{files.FORMAT_VERSION}/*")))
    names = files._ESTIMATORS | files._NETWORKS | files._RECORDS
    assert [name for name in names if f'\\"{name}\\"'.encode() not in saved] == []
