"""`reproduce`: run the studies, and write their figures, tables and page."""

from pathlib import Path

from bochner import progress
from bochner.data.writing import write_table
from bochner.errors import InputError, checked_count, listing
from bochner.files import PathLike, replacing
from bochner.report.rendering import embedded, write_page
from bochner.report.style import styled
from bochner.studies import inversion, learning
from bochner.studies.notebook import Notebook, Result, Size

STUDIES = {
    study.__name__: study
    for study in (
        learning.affine,
        learning.layered,
        learning.theorem5,
        inversion.maps,
        inversion.models,
        inversion.noise,
    )
}
PROGRESS = "progress.json"


def reproduce(
    name: str = "all",
    folder: PathLike = "reproduced",
    quick: bool = False,
    epochs: int | None = None,
    trials: int | None = None,
) -> dict[str, Result]:
    """Run the papers' experiments, and write their figures, CSV tables and one HTML page.

    Parameters
    ----------
    name : "all", "affine", "layered", "theorem5", "maps", "models" or "noise"
        The study. The last three are for the second paper.
    folder : str or path
        A new or empty folder; or that of an earlier call, whose finished work is not done again.
    quick : bool
        Run smaller experiments, which take minutes and not hours.
    epochs, trials : int, optional
        By default the first paper's 50,000 and 10, or with `quick` 1,000 and 1.

    Returns
    -------
    dict of Result, by study
        Each has `title`, `setting`, `findings`, `tables` and `figures`.

    Examples
    --------
    `bochner.reproduce("noise", quick=True)` takes seconds. A wrong name lists the studies:

    >>> try:
    ...     bochner.reproduce("figure1")
    ... except bochner.InputError as error:
    ...     print(error)
    The study must be all, or one of affine, layered, theorem5, maps, models, noise, not 'figure1'.
    """
    if name not in ["all", *STUDIES]:
        raise InputError(f"The study must be all, or one of {listing(STUDIES)}, not {name!r}.")
    epochs = (1_000 if quick else 50_000) if epochs is None else checked_count(epochs, "epochs")
    trials = (1 if quick else 10) if trials is None else checked_count(trials, "trials")
    place = Path(folder)
    if place.is_file() or (place.is_dir() and any(place.iterdir()) and not (place / PROGRESS).exists()):
        raise InputError(f"{folder} holds other files, which are left alone. Choose a new folder.")
    place.mkdir(parents=True, exist_ok=True)
    notebook, results = Notebook(place / PROGRESS, Size(quick, epochs, trials)), {}
    for key in STUDIES if name == "all" else [name]:
        with progress.showing(f"Study {key}"):
            result = results[key] = STUDIES[key](notebook)
        for title, rows in result.tables.items():
            write_table(place / f"{key}-{title}.csv", list(rows[0]), (list(row.values()) for row in rows))
        for title, figure in result.figures.items():
            with replacing(place / f"{key}-{title}.png") as scratch, styled():
                figure.savefig(scratch, dpi=150)
    shown = [(key, result, [embedded(figure) for figure in result.figures.values()]) for key, result in results.items()]
    write_page("studies.html", place / f"{name}.html", title="The two papers, reproduced", studies=shown, quick=quick)
    return results
