"""A folder with one result file for each run."""

import re
from collections import Counter
from pathlib import Path

from bochner.data.readers.results import RESULT_FILES
from bochner.errors import InputError, listing


def numbered_files(source: Path) -> dict[int, Path]:
    """The result files of a folder, or those that a pattern such as `runs/*/u.vtu` matches, by their run number."""
    if source.is_dir():
        paths = [p for p in source.iterdir() if p.is_file() and p.suffix.lower() in RESULT_FILES and p.name[0] != "."]
    else:
        paths = list(Path(source.anchor).glob(str(source.relative_to(source.anchor))))
    forms = {path: re.sub(r"\d+", "N", (path.name if source.is_dir() else str(path)).lower()) for path in paths}
    families = Counter(form for form in forms.values() if "N" in form).most_common()
    if not families or families[0][1] < 2:
        raise InputError(f"{source} has no numbered result files, such as run_1.npy and run_2.npy.")
    if len(families) > 1 and families[1][1] > 1:
        raise InputError(
            f"{source} has several kinds of numbered files ({listing(form for form, _ in families)}). "
            f"Choose one with a quoted pattern, such as '{source / re.sub('N', '*', Path(families[0][0]).name)}'."
        )
    paths = sorted(path for path in paths if forms[path] == families[0][0])
    digits = [[int(part) for part in re.findall(r"\d+", str(path))] for path in paths]
    changing = [column for column in zip(*digits, strict=True) if len(set(column)) > 1]
    if len(set(changing)) != 1 or len(set(changing[0])) < len(paths):
        raise InputError(
            f"The names in {source} do not differ in just one run number: {listing(p.name for p in paths)}."
        )
    return dict(sorted(zip(changing[0], paths, strict=True)))


def is_folder_or_pattern(path: Path) -> bool:
    return path.is_dir() or (not path.exists() and "*" in str(path))
