"""The public signatures and the commands' flags, as plain data. Run it to pin a release's."""

import inspect
import json

import polytask
from polytask import cli


def _parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("polytask")


def signatures():
    """A property has no parameters."""
    found = {}
    for module in (polytask, polytask.bounds, polytask.environments):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            found[path] = _parameters(value) if callable(value) and not is_error else []
            for part, member in inspect.getmembers(value) if inspect.isclass(value) else ():
                if not part.startswith("_") and _is_ours(getattr(member, "fget", member)):
                    found[f"{path}.{part}"] = _parameters(member) if callable(member) else []
    return found


def commands(app=None, path="polytask"):
    """Each argument's spellings, whether it is required, its default and its choices."""
    app, found = app or cli._app(), {}
    if app.default_command:
        found[path] = [
            {
                "names": list(argument.names),
                "required": argument.required,
                "default": None if argument.required else repr(argument.field_info.default),
                "choices": list(argument.get_choices() or ()),
            }
            for argument in app.assemble_argument_collection()
            if not argument.children
        ]
    for name in app:
        if not name.startswith("-"):
            found |= commands(app[name], f"{path} {name}")
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in (signatures() | commands()).items())
    print("{\n" + ",\n".join(lines) + "\n}")
