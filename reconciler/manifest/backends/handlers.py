"""The `python` backend: naming a handler, and gathering its folder. Its code is parsed here, and never run."""

import ast
import posixpath
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence

from reconciler.manifest import models, paths
from reconciler.manifest.files import Files, as_bytes
from reconciler.manifest.memo import Memo
from reconciler.manifest.report import Report
from reconciler.manifest.templates import Templates, environment
from reconciler.model import limits
from reconciler.model.backend import Code, Python
from reconciler.model.diagnostics import Diagnostic, FileProblem, Problem, Site
from reconciler.model.values import suggest

Handlers = Mapping[tuple[str, str], Site]
"""Each file and function, and a place that names it."""


def declare(spec: models.Python, site: Site, templates: Templates, problems: list[Problem]) -> Python | None:
    written, _, function = spec.handler.rpartition(":")
    env = environment(spec.env, site.at("env"), templates, problems)
    try:
        return Python(paths.from_root(written, site.file), function, env)
    except FileProblem as problem:
        problems.append(Problem(site.at("handler"), problem.code, problem.message))
        return None


def load(handlers: Handlers, others: Collection[str], files: Files, memo: Memo, report: Report) -> dict[str, Code]:
    """The code of each folder that holds a handler, less `others`: the manifests and the widgets."""
    by_folder: dict[str, dict[str, Site]] = {}
    for (path, _), site in handlers.items():
        by_folder.setdefault(posixpath.dirname(path), {}).setdefault(path, site)
    codes = {}
    for folder, named in by_folder.items():
        beside = [path for path in files.tree.files_in(folder) if path not in others]
        contents = {}
        for path, data in files.load([*named, *beside], limits.RESOURCE_BYTES, as_bytes):
            if not isinstance(data, FileProblem):
                contents[path] = data
            elif path in named:
                report.add(Problem(named[path], data.code, data.message))
            else:
                message = f"{data.message} (if the handler does not need it, list it in .reconcilerignore)"
                report.add(Problem(next(iter(named.values())), data.code, message))
        ids = tuple(sorted((path, files.found[path].id) for path in contents))
        codes[folder] = memo.get((Code, folder, ids), Code, folder, contents)
    for (path, function), site in handlers.items():
        if (source := codes[posixpath.dirname(path)].files.get(path)) is not None:
            names = memo.get((_names, path, files.found[path].id), _names, path, source)
            if isinstance(names, Diagnostic):
                report.add_diagnostic(names)
            elif function not in names and "*" not in names:
                message = f"{path!r} has no {function!r}; {suggest(function, names, 'define it, or correct the name')}"
                report.add(Problem(site, "unknown-handler", message))
    return codes


def _names(path: str, source: bytes) -> Collection[str] | Diagnostic:
    """All that the module may define. Only an import can tell for sure."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return set(_bound_in(ast.parse(source).body))
    except SyntaxError as error:
        return Diagnostic(path, error.lineno or 1, error.offset or 1, "python-syntax", f"{error.msg}; correct it")
    except (ValueError, RecursionError, MemoryError):
        return Diagnostic(path, 1, 1, "python-syntax", "this cannot be parsed as Python; correct it")


def _bound_in(nodes: Sequence[ast.AST]) -> Iterator[str]:
    pending = list(nodes)
    while pending:
        match node := pending.pop():
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                yield "*" if name == "__getattr__" else name
            case ast.alias(name, asname):
                yield asname or name
            case _:
                pending += ast.iter_child_nodes(node)
