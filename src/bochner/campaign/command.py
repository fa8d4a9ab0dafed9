"""A simulator that is a program: an input file in, an output file out."""

import hashlib
import json
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bochner.campaign.attempts import LOG, Attempt, RunFailed, checked_result
from bochner.errors import InputError, listing
from bochner.files.atomic import PathLike
from bochner.files.container import existing
from bochner.files.folders import read_result

POINT, PRINTED = "inputs.json", "output.txt"
# Records the exit status even if the campaign has been killed in the meantime.
WRAPPER = 'marker=$1; shift; "$@"; code=$?; [ $code -eq 0 ] && : > "$marker"; exit $code'
SHELL_QUOTES = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""


@dataclass(frozen=True)
class Command:
    """A program that runs in a new folder for each run.

    command: a shell command, or a list of arguments. In it and in the template, {name} stands for that input's value,
        {run} for the run's number and {here} for `folder`. Other braces are left alone.
    template: a file that is filled in and written to the run's folder, under the name `input` or else its own.
        Each run also gets all its inputs as inputs.json.
    output: the file that the program writes: text, .npy or .vtu. By default, what it prints.
    field: the column or array to read from that.
    files: further files or folders to copy into each run's folder. Files that the command names are copied anyway.
    folder: where all those are.
    """

    command: str | Sequence[str]
    template: PathLike | None = None
    input: str | None = None
    output: str | None = None
    field: str | None = None
    files: Sequence[str] = ()
    folder: PathLike = "."

    def prepared(self, names: tuple[str, ...]) -> "Program":
        here, words = Path(self.folder).resolve(), self._words()
        text = None if self.template is None else existing(here / self.template).read_bytes()
        written = self.input or Path(self.template or POINT).name
        for name in (written, self.output or PRINTED, *self.files):
            if not _is_local(name):
                raise InputError(f"{name!r} must be a relative path that stays inside the run's folder.")
        if missing := [name for name in self.files if not (here / name).exists()]:
            raise InputError(f"These files are not in {here}: {listing(missing)}.")
        own = {Path(name) for name in (written, self.output or PRINTED, POINT, LOG)}
        named = [word for word in words if _is_local(word) and Path(word) not in own and _is_file(here / word)]
        command = self.command if isinstance(self.command, str) else tuple(words)
        program = Program(command, names, text, written, self.output, self.field, here, tuple({*self.files, *named}))
        used = {
            match[1] or match[2] for part in (*words, program.template_text) for match in program.slots.finditer(part)
        }
        if (text is not None or used & {*names}) and (unused := [name for name in names if name not in used]):
            raise InputError(f"Neither the command nor the template uses {listing(f'{{{name}}}' for name in unused)}.")
        return program

    def _words(self) -> list[str]:
        if not isinstance(self.command, str):
            words = [str(word) for word in self.command]
        else:
            lexer = shlex.shlex(self.command, posix=True, punctuation_chars=True)
            lexer.whitespace_split, lexer.commenters = True, ""
            try:
                words = list(lexer)
            except ValueError as error:
                raise InputError(f"The command {self.command!r} is not valid shell: {error}.") from None
        if not words:
            raise InputError("The command is empty.")
        return words


def _is_local(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def _is_file(path: Path) -> bool:
    with suppress(OSError):  # a word may be too long for a name
        return path.is_file()
    return False


@dataclass(frozen=True)
class Program:
    command: str | tuple[str, ...]
    names: tuple[str, ...]
    template: bytes | None
    input: str
    output: str | None
    field: str | None
    here: Path
    files: tuple[str, ...]

    @property
    def template_text(self) -> str:
        """Bytes that are not UTF-8 pass through unchanged."""
        return (self.template or b"").decode(errors="surrogateescape")

    @cached_property
    def slots(self) -> re.Pattern[str]:
        known = "|".join(map(re.escape, (*self.names, "run", "here")))
        return re.compile(rf"\{{\{{ *({known}) *\}}\}}|\{{({known})\}}")

    @cached_property
    def identity(self) -> dict[str, str]:
        identity = {
            "command": str(self.command),
            "template": self.template_text,
            "output": f"{self.output} {self.field}",
        }
        for source in (self.here / name for name in self.files):
            for path in source.rglob("*") if source.is_dir() else [source]:
                if path.is_file():
                    with path.open("rb") as file:
                        identity[str(path.relative_to(self.here))] = hashlib.file_digest(file, "sha256").hexdigest()
        return identity

    @cached_property
    def marker(self) -> str:
        return ".succeeded-" + hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()[:12]

    def left_behind(self, folder: Path) -> Any:
        if (folder / self.marker).exists():
            with suppress(RunFailed):
                return self._result(folder)
        return None

    def __call__(self, attempt: Attempt) -> Any:
        folder, point = attempt.folder, dict(zip(self.names, attempt.point.tolist(), strict=True))
        values = {"run": str(attempt.run), "here": str(self.here)} | {name: repr(x) for name, x in point.items()}
        for name in self.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if (self.here / name).is_dir():
                shutil.copytree(self.here / name, folder / name, dirs_exist_ok=True)
            else:
                shutil.copy2(self.here / name, folder / name)
        (folder / (self.output or PRINTED)).unlink(missing_ok=True)  # a copied folder may hold an old one
        (folder / POINT).write_text(json.dumps(point), encoding="utf-8")
        if self.template is not None:
            (folder / self.input).parent.mkdir(parents=True, exist_ok=True)
            (folder / self.input).write_bytes(self._filled(self.template_text, values).encode(errors="surrogateescape"))
        arguments = ["sh", "-c", WRAPPER, "sh", self.marker, *self._arguments(values)]
        attempt.launch(arguments, LOG if self.output else PRINTED, cwd=folder)
        return self._result(folder)

    def _result(self, folder: Path) -> Any:
        if not (path := folder / (self.output or PRINTED)).is_file():
            raise RunFailed(f"it wrote no {self.output}")
        try:
            return checked_result(read_result(path, self.field)[0])
        except InputError as error:
            raise RunFailed(str(error)) from None

    def _filled(self, text: str, values: dict[str, str]) -> str:
        return self.slots.sub(lambda match: values[match[1] or match[2]], text)

    def _arguments(self, values: dict[str, str]) -> list[str]:
        """In a shell command each slot becomes a positional parameter, so that no value is ever parsed as code."""
        if not isinstance(self.command, str):
            return [self._filled(word, values) for word in self.command]

        def parameters(piece: re.Match[str]) -> str:
            form = {"'": "'\"${%d}\"'", '"': "${%d}"}.get(piece[0][0], '"${%d}"')
            return self._filled(piece[0], {name: form % (k + 1) for k, name in enumerate(values)})

        script = re.sub(f"{SHELL_QUOTES}|{self.slots.pattern}", parameters, self.command)
        return ["sh", "-c", script, "sh", *values.values()]
