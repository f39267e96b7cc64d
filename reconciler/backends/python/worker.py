"""The script that runs handlers, one call at a time. It imports nothing of the reconciler's, and so starts quickly.

Messages are lines of JSON on what were stdin and stdout. The first that comes in lists the handlers, and is answered
with `ready` or `failed`. Each later one is a call, answered with any number of `progress`, then `result` or `error`.
"""

import asyncio
import importlib.util
import inspect
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable, Generator
from types import ModuleType, SimpleNamespace
from typing import Any

from pydantic_core import to_json


class Channel:
    """Takes over the standard streams, so that `print` goes to the log and `input` reads nothing."""

    def __init__(self) -> None:
        self.incoming = os.fdopen(os.dup(0), "rb")
        self._outgoing = os.fdopen(os.dup(1), "wb")
        self._lock = threading.Lock()
        self.call: object = None
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def send(self, message: dict[str, Any], during: object = None) -> None:
        """Says nothing for a call that has ended: the next one may be another caller's."""
        line = to_json(message) + b"\n"
        with self._lock:
            if during is self.call:
                self._outgoing.write(line)
                self._outgoing.flush()


class Done:
    """What `ctx.progress` gives, so that it works with or without `await`."""

    def __await__(self) -> Generator[None]:
        yield from ()


class Context:
    def __init__(self, channel: Channel, caller: dict[str, Any]) -> None:
        self.caller = SimpleNamespace(**caller)
        self._channel = channel

    def progress(self, progress: float, total: float | None = None, message: str | None = None) -> Done:
        told = [float(progress), None if total is None else float(total), None if message is None else str(message)]
        self._channel.send({"progress": told}, self)
        return Done()


def main() -> None:
    channel = Channel()
    folder = os.getcwd()
    sys.path.insert(0, folder)
    handlers = {}
    for file, name in json.loads(channel.incoming.readline()):
        try:
            handlers[file, name] = getattr(_module(os.path.join(folder, file)), name)
            inspect.signature(handlers[file, name])
        except BaseException as error:
            channel.send({"failed": [*_where(error, folder, file), _said(error)]})
            return
    channel.send({"ready": True})
    with asyncio.Runner() as runner:
        for call in map(json.loads, channel.incoming):
            channel.call = context = Context(channel, call["caller"])
            try:
                os.chdir(folder)
                outcome = _run(handlers[tuple(call["handler"])], call["arguments"], context, runner)
                channel.call = None
                channel.send(outcome)
            except BaseException as error:
                channel.call = None
                traceback.print_exc()
                channel.send({"error": _said(error)})


def _run(
    handler: Callable[..., Any], arguments: dict[str, Any], context: Context, runner: asyncio.Runner
) -> dict[str, Any]:
    signature = inspect.signature(handler)
    if "ctx" in signature.parameters:
        arguments["ctx"] = context
    try:
        signature.bind(**arguments)
    except TypeError as error:
        return {"error": f"Invalid arguments: {error}"}
    result = handler(**arguments)
    return {"result": runner.run(result) if inspect.iscoroutine(result) else result}


def _module(path: str) -> ModuleType:
    name = os.path.basename(path).removesuffix(".py")
    for key in (name, f"{name}_handler"):  # A handler in json.py must not replace the real one.
        if key not in sys.modules:
            break
        if getattr(sys.modules[key], "__file__", None) == path:
            return sys.modules[key]
    spec = importlib.util.spec_from_file_location(key, path)
    assert spec and spec.loader
    sys.modules[key] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _where(error: BaseException, folder: str, file: str) -> tuple[str, int]:
    """The innermost place in the handler's own folder."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    places += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
    own = [(os.path.relpath(path, folder), line or 1) for path, line in places if path.startswith(folder + os.sep)]
    return own[-1] if own else (file, 1)


def _said(error: BaseException) -> str:
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{type(error).__name__}: {text}".removesuffix(": ").encode(errors="replace").decode()


if __name__ == "__main__":
    main()
