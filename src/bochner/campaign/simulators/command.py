"""A simulator that is a program: an input file in, an output file out."""

import hashlib
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from bochner.arrays import Array
from bochner.campaign.attempts import LOCK, LOG, Attempt, RunFailed, Simulator, checked_result
from bochner.campaign.simulators.templates import Slot, Slots, rounded_for
from bochner.campaign.simulators.watched import file_digest, files_in, is_code, is_watchable, with_mentioned
from bochner.container import holds_model
from bochner.data.readers.results import FieldsLike, read_result
from bochner.data.results import Result
from bochner.data.store import is_store
from bochner.errors import InputError, listing
from bochner.files import PathLike, existing
from bochner.spaces.inputs.joint import Inputs

POINT, PRINTED = "inputs.json", "output.txt"
# Records success even if the campaign has been killed in the meantime, and then gives up the run's lock.
WRAPPER = f'marker=$1; shift; "$@"; code=$?; [ $code -eq 0 ] && : > "$marker"; rm -f {LOCK}; exit $code'
# A shell ignores the status of all but the last program in a pipe. These bash traps look at the others after each
# command. Unlike `pipefail` they pass over a program that only lost its reader, as one before `head` does.
PIPE_CHECK = f"""
_bochner_pipe() {{
    while [ $# -gt 1 ]; do
        case $1 in 0 | 141) ;; *) grep -qsi 'broken \\?pipe' {LOG} || _bochner_failed=$1 ;; esac
        shift
    done
}}
trap '_bochner_pipe "${{PIPESTATUS[@]}}"' DEBUG
trap '_bochner_last=$?; [ $_bochner_last -ne 0 ] || exit ${{_bochner_failed:-0}}' EXIT
"""
SHELL_QUOTES = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""


@dataclass(frozen=True)
class Command:
    """A program that runs in a new folder for each run.

    In the command and the template, {name} stands for that input's value, {name:.6e} for the same in that format,
    {run} for the run's number and {here} for `folder`. Other braces are left alone.

    Parameters
    ----------
    command : str or list of str
        A shell command, or a list of arguments.
    template : str or path, optional
        A file that is filled in and written to the run's folder. Each run also gets all its inputs as inputs.json.
    input : str, optional
        The template's name in the run's folder, if that differs.
    output : str or list of str, optional
        The files that the program writes. By default, what it prints.
    field : str, list of str, or dict, optional
        The column or array to read. A list gives a dict by quantity, and so does a dict from your names to the files'.
    files : list of str
        Further files or folders to copy into each run's folder. Files that the command names are copied anyway.
    folder : str or path
        Where all those are.
    axis : str, optional
        The output's column of times or positions, or "none". By default it is found by its name.
    units : str, or dict by quantity, optional

    Examples
    --------
    >>> command = bochner.Command("echo stress,mass; echo {load},{plies}", field=["stress", "mass"])
    >>> runs = bochner.run(command, {"load": (1, 2), "plies": stats.randint(2, 7)}, n=4, store="plates")
    >>> list(runs.values), runs.values["mass"].shape
    (['stress', 'mass'], (4,))
    """

    command: str | Sequence[str]
    template: PathLike | None = None
    input: str | None = None
    output: str | Sequence[str] | None = None
    field: FieldsLike = None
    files: Sequence[str] = ()
    folder: PathLike = "."
    axis: str | None = None
    units: str | Mapping[str, str] | None = None

    def prepared(self, inputs: Inputs) -> Program:
        here, words = Path(self.folder).resolve(), self.words()
        text = None if self.template is None else existing(here / self.template).read_bytes()
        for name in (self.input_file, *self.output_files, *self.files):
            if not _is_local(name):
                raise InputError(f"{name!r} must be a relative path that stays inside the run's folder.")
        if missing := [name for name in self.files if not (here / name).exists()]:
            raise InputError(f"These files are not in {here}: {listing(missing)}.")
        own = {Path(name) for name in (self.input_file, *self.output_files, POINT, LOG)}
        named = [word for word in words if _is_local(word) and Path(word) not in own and _is_file(here / word)]
        program = Program(self, inputs, text, here, tuple(sorted({*self.files, *named})))
        used = {slot.name for slot in program.used_slots}
        if (text is not None or used & {*inputs.names}) and (unused := [n for n in inputs.names if n not in used]):
            raise InputError(f"Neither the command nor the template uses {listing(f'{{{name}}}' for name in unused)}.")
        return program

    @property
    def input_file(self) -> str:
        return self.input or Path(self.template or POINT).name

    @property
    def output_files(self) -> list[str]:
        return [self.output or PRINTED] if self.output is None or isinstance(self.output, str) else list(self.output)

    def words(self) -> list[str]:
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
class Program(Simulator):
    settings: Command
    inputs: Inputs
    template: bytes | None
    here: Path
    copied: tuple[str, ...]

    @property
    def template_text(self) -> str:
        """Bytes that are not UTF-8 pass through unchanged."""
        return (self.template or b"").decode(errors="surrogateescape")

    @cached_property
    def slots(self) -> Slots:
        return Slots((*self.inputs.names, "run", "here"))

    @cached_property
    def used_slots(self) -> list[Slot]:
        command = self.settings.command
        return self.slots.found(*[command] if isinstance(command, str) else self.settings.words(), self.template_text)

    def identity(self) -> dict[str, str]:
        settings = self.settings
        reading = [settings.output, settings.field, *(option for option in (settings.axis, settings.units) if option)]
        identity = {
            "command": settings.command if isinstance(settings.command, str) else str(tuple(settings.words())),
            "template": self.template_text,
            "output": " ".join(map(str, reading)),
        }
        copied = {name: [path for path in files_in(self.here / name) if not _is_ours(path)] for name in self.copied}
        # The study's own folder gains files as it is worked in, so only other folders count by their listing.
        listed = [
            str(path.relative_to(self.here)) for name, own in copied.items() if Path(name) != Path() for path in own
        ]
        identity["the list of files"] = hashlib.sha256(str(sorted(n for n in listed if "/" in n)).encode()).hexdigest()
        for path in {path for own in copied.values() for path in own} | with_mentioned(self._referred_to()):
            identity[str(path.relative_to(self.here) if path.is_relative_to(self.here) else path)] = file_digest(path)
        return identity

    def is_code(self, name: str) -> bool:
        return not _is_file(self.here / name) or is_code(self.here / name)

    def _referred_to(self) -> Iterator[Path]:
        """Files that stay where they are: those under {here} or at an absolute path, and the user's own programs."""
        words = self.settings.words()
        read = [word for before, word in pairwise(["", *words]) if ">" not in before]
        for word in [*read, *re.findall(r"(?:\{here\}|(?<![\w.])(?=/\w))[\w./+-]+", self.template_text)]:
            name = word.rpartition("=")[2].replace("{here}", str(self.here))
            if os.path.isabs(name) and Path(name) != self.here and "{here}" in word:  # noqa: PTH117
                yield from (path for path in files_in(Path(name)) if is_watchable(path))
            elif (program := name if name.startswith("/") else shutil.which(name)) and is_watchable(Path(program)):
                yield Path(program).absolute()

    def as_given(self, table: Array) -> Array:
        table = table.copy()
        for column, (name, variable) in zip(table.T, self.inputs.items(), strict=True):
            slots = [slot for slot in self.used_slots if slot.name == name and slot.format]
            column[:] = [rounded_for(value, variable, slots) for value in column.tolist()]
        return table

    def left_behind(self, attempt: Attempt) -> Result | None:
        if (attempt.folder / _marker(attempt)).exists():
            with suppress(RunFailed):
                return self.read(attempt.folder)
        return None

    def __call__(self, attempt: Attempt) -> Result:
        folder, point = attempt.folder, dict(zip(self.inputs.names, attempt.values, strict=True))
        values = {"run": attempt.run, "here": str(self.here)} | point
        texts = {slot: slot.text(values[slot.name]) for slot in self.used_slots}
        for name in self.copied:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if (self.here / name).is_dir():
                shutil.copytree(self.here / name, folder / name, ignore=_stores, dirs_exist_ok=True)
            else:
                shutil.copy2(self.here / name, folder / name)
        for name in self.settings.output_files:
            (folder / name).unlink(missing_ok=True)  # a copied folder may hold an old one
        (folder / POINT).write_text(json.dumps(point), encoding="utf-8")
        if self.template is not None:
            (path := folder / self.settings.input_file).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.slots.filled(self.template_text, texts.__getitem__).encode(errors="surrogateescape"))
        arguments = ["sh", "-c", WRAPPER, "sh", _marker(attempt), *self._arguments(texts)]
        attempt.launch(arguments, LOG if self.settings.output else PRINTED, cwd=folder)
        return self.read(folder)

    def read(self, folder: Path) -> Result:
        """The result in a run's folder."""
        settings = self.settings
        if missing := [name for name in settings.output_files if not (folder / name).is_file()]:
            raise RunFailed(f"it wrote no {listing(missing)}")
        try:
            result = read_result([folder / name for name in settings.output_files], settings.field, settings.axis)
            layout = replace(result.layout, outputs=result.outputs.in_units(settings.units))
            return checked_result(replace(result, layout=layout))
        except InputError as error:
            raise RunFailed(str(error)) from None

    def _arguments(self, texts: Mapping[Slot, str]) -> list[str]:
        """In a shell command each slot becomes a positional parameter, so that no value is ever parsed as code."""
        command, words = self.settings.command, self.settings.words()
        if not isinstance(command, str):
            return [self.slots.filled(word, texts.__getitem__) for word in words]
        numbers = {slot: k + 1 for k, slot in enumerate(texts)}

        def parameters(piece: re.Match[str]) -> str:
            form = {"'": "'\"${%d}\"'", '"': "${%d}"}.get(piece[0][0], '"${%d}"')
            return self.slots.filled(piece[0], lambda slot: form % numbers[slot])

        script = re.sub(f"{SHELL_QUOTES}|{self.slots.pattern.pattern}", parameters, command)
        if "|" in words and shutil.which("bash"):
            # Where sh is dash, its `echo` expands backslashes, and a command may rely on that.
            echo = "-O" if Path("/bin/sh").resolve().name == "dash" else "+O"
            return ["bash", echo, "xpg_echo", "-c", PIPE_CHECK + script, "sh", *texts.values()]
        return ["sh", "-c", script, "sh", *texts.values()]


def _marker(attempt: Attempt) -> str:
    return f".succeeded-{attempt.revision}"


def _stores(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if is_store(Path(folder, name))]


def _is_ours(path: Path) -> bool:
    """Whether a file in a copied folder is a study file, a model or a page, which change as the study goes on."""
    suffix = path.suffix.lower()
    if suffix == ".toml":
        return b"[simulator]" in path.read_bytes().lower()
    return suffix == ".html" or (suffix == ".npz" and holds_model(path))
