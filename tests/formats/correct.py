"""Pin answers of released files that were changed on purpose, with the reason.

Usage, in tests/: python -m formats.correct NAME REASON PATTERN

Only questions that match the pattern, as "version_2/moving: loaded: predict", are pinned, so that
any other change still fails the tests. It never replaces a correction.
"""

import json
import re
import sys
import warnings

import polytask
from formats.make import as_json, modules
from formats.questions import CORRECTIONS, answers, corrections, differences, expected, name_of


def main(name, reason, pattern):
    changed = {}
    for path in sorted(CORRECTIONS.parent.glob("version_*/*.safetensors")):
        found = answers(path.stem, polytask.load(path, **modules(path.stem)))
        for question in differences(found, expected(path), path):
            if re.search(pattern, f"{name_of(path)}: {question}"):
                changed.setdefault(name_of(path), {})[question] = found[question]
    lines = (f"{json.dumps(file)}: {json.dumps(as_json(own))}" for file, own in changed.items())
    text = f'{{"reason": {json.dumps(reason)},\n"answers": {{\n' + ",\n".join(lines) + "\n}}\n"
    (CORRECTIONS / f"{len(corrections()) + 1:02}_{name}.json").write_text(text)


if __name__ == "__main__":
    warnings.simplefilter("ignore", polytask.PolytaskWarning)
    main(*sys.argv[1:])
