"""Teaches GDB where a Caisson image's sources are, and what its gates are."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import gdb
from gdb.FrameDecorator import FrameDecorator

# GDB takes some of these names for Ada's, and puts their last part in brackets.
TRAMPOLINE = re.compile(r"caisson\.in\.(\w+)\.call\.(\w+)[.\[](\w+)")
PLUMBING = re.compile(r"^gates::wire::|::gate_(entry|stub)\b")
SECTION = re.compile(r" in section \.([a-z0-9-]+)\.text")


def describe(frame: gdb.Frame) -> str:
    """The symbol that a frame is in, and its section. Each compartment has its own."""
    return str(gdb.execute(f"info symbol {frame.pc():#x}", to_string=True))


class Gate(FrameDecorator):  # type: ignore[misc]
    """A trampoline. GDB would call it a signal handler, as only those may change stacks."""

    def __init__(self, frame: FrameDecorator, name: re.Match[str]) -> None:
        super().__init__(frame)
        caller, component, gate = name.groups()
        self.label = f"-- gate {component}::{gate}, from {caller.replace('_', '-')}"
        callee = frame.inferior_frame().newer()
        section = callee and SECTION.search(describe(callee))
        if section:
            self.label += f" to {section[1]}"

    def function(self) -> str:
        return f"{self.label} --"


class Gates:
    """Names the gates in a backtrace, and leaves out the code that serves them."""

    name = "caisson-gates"
    priority = 100
    enabled = True

    def filter(self, frames: Iterable[FrameDecorator]) -> Iterator[FrameDecorator]:
        for frame in frames:
            real = frame.inferior_frame()
            name = TRAMPOLINE.match(describe(real))
            if name:
                yield Gate(frame, name)
            elif not (real.newer() and PLUMBING.search(real.name() or "")):
                yield frame


def find_sources(image: str) -> None:
    """An image names no real folder, so that it is the same wherever it is built."""
    record = Path(f"{image}.sources")
    folders = json.loads(record.read_text("utf-8")) if record.is_file() else {}
    for name, folder in folders.items():
        escaped = re.sub(r"""(["'\\])""", r"\\\1", folder)
        if escaped.isprintable():
            gdb.execute(f'set substitute-path {name} "{escaped}"')


gdb.frame_filters[Gates.name] = Gates()
# On the `linux` platform, this is how a trapped system call reaches the monitor.
gdb.execute("handle SIGSYS nostop noprint pass", to_string=True)
find_sources(gdb.current_progspace().filename or "")
