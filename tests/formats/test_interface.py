"""A program written against a release keeps working."""

import json
from pathlib import Path

import pytest

from formats.interface import commands, signatures

RELEASES = sorted(Path(__file__).parent.glob("version_*/interface.json"))


def pinned(release, *, of_commands):
    return {k: v for k, v in json.loads(release.read_text()).items() if (" " in k) == of_commands}


def by_position(parameters):
    return [p for p in parameters if p[1].startswith("POSITIONAL")]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.parent.name)
def test_every_call_still_binds_with_the_same_defaults(release):
    today = signatures()
    for name, old in pinned(release, of_commands=False).items():
        new = today[name]
        assert by_position(new)[: len(by_position(old))] == by_position(old), name
        assert [p for p in old if p not in new] == [], name
        assert [p for p in new if p not in old and p[2] is None] == [], name


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.parent.name)
def test_every_flag_is_still_taken_with_the_same_default(release):
    today = commands()
    for command, arguments in pinned(release, of_commands=True).items():
        left = {argument["names"][0]: argument for argument in today[command]}
        for old in arguments:
            new = left.pop(old["names"][0])
            assert set(old["names"]) <= set(new["names"]), (command, old)
            assert set(old["choices"]) <= set(new["choices"]), (command, old)
            assert old["required"] or old["default"] == new["default"], (command, old)
        assert [name for name, new in left.items() if new["required"]] == [], command
