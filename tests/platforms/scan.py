"""Find decisions by a platform's name. `python -m tests.platforms.scan` lists them."""

import ast
import re
from pathlib import Path

FARM = Path(__file__).parents[2] / "farm"
# The last chooses the runner's folder, as farm/platforms/here.py chooses the controller's module.
ALLOWED = ("platforms/", "runner/linux/", "runner/windows/", "runner/system.py")

_NAME = re.compile(r"(?i)(many|musl)?linux(_\w*)?|win(dows|32|_\w*)?|darwin|macos\w*|nt|posix")
_FLAG = re.compile(r"(?i)_*((is|on|for)_)?(windows|linux|win32|posix|macos)")
_ASKING = {"sys.platform", "os.name", "platform.system"}
_MATCHING = {"startswith", "endswith", "removeprefix", "removesuffix", "get"}


def decisions(source):
    """The numbers of the lines that ask which platform this is."""
    tree = ast.parse(source)
    constants = {
        target.id
        for node in tree.body
        if isinstance(node, ast.Assign) and _has_name(node.value, set())
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    return sorted({node.lineno for node in ast.walk(tree) if _decides(node, constants)})


def _has_name(node, constants):
    match node:
        case ast.Constant(str(text)):
            return bool(_NAME.fullmatch(text))
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            return any(_has_name(item, constants) for item in items)
    return isinstance(node, ast.Name) and node.id in constants


def _decides(node, constants):
    match node:
        case ast.Compare(left, _, others):
            return any(_has_name(side, constants) for side in (left, *others))
        case ast.Call(ast.Attribute(_, method), [first, *_]) if method in _MATCHING:
            return _has_name(first, constants)
        case ast.Dict(keys):
            return any(_has_name(key, constants) for key in keys)
        case ast.MatchValue(value):
            return _has_name(value, constants)
        case ast.If(test) | ast.IfExp(test) | ast.UnaryOp(ast.Not(), test):
            return _is_flag(test)
        case ast.BoolOp(_, values):
            return any(map(_is_flag, values))
        case ast.Attribute(ast.Name(module), name) if f"{module}.{name}" in _ASKING:
            return True
    return isinstance(node, ast.Name | ast.Attribute) and bool(re.search(r"is_(windows|linux)", _last(node)))


def _last(node):
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _is_flag(node):
    # That one is the table `[windows]` of an image's definition.
    return bool(_FLAG.fullmatch(_last(node))) and ast.unparse(node) != "definition.windows"


def found_in_farm():
    for path in sorted(FARM.rglob("*.py")):
        if not (name := path.relative_to(FARM).as_posix()).startswith(ALLOWED):
            source = path.read_text()
            yield from (f"{name}:{n}: {source.splitlines()[n - 1].strip()}" for n in decisions(source))


if __name__ == "__main__":
    print("\n".join(found_in_farm()))
