"""Published tables, as CSV files with a row per cell and a `count` column.

| Name | Table | Source |
| --- | --- | --- |
| `bcg` | Thirteen trials of BCG vaccine against tuberculosis | Colditz et al. (1994) |
| `carcinoma` | Seven pathologists' ratings of 118 slides | Holmquist, McMahan and Williams (1967) |
| `doctors` | British doctors' coronary deaths, with person-`years` | Doll and Hill (1966) |
| `esoph` | A case-control study of oesophageal cancer | Breslow and Day (1980) |
| `hair_eye` | Hair colour, eye colour and sex | Snee (1974), split by sex by Friendly (1992) |
| `lang` | Two groups by a binary outcome | Lang (1996) |
| `leukaemia` | Cases of leukaemia by month | Santner and Duffy (1989) |
| `mental_health` | Parents' status and mental health | Srole et al. (1962) |
| `mobility` | Occupational status of fathers and sons | Goodman (1979) |
| `neurologists` | Two diagnoses of Winnipeg patients | Westlund and Kurland (1953) |
| `slovenia` | A poll before the plebiscite, with blanks | Rubin, Stern and Vehovar (1995) |
| `titanic` | Class, sex, age and survival on the Titanic | Dawson (1995) |
| `ucb` | Graduate admissions at Berkeley | Bickel, Hammel and O'Connell (1975) |
| `values` | Answers to four dilemmas of role conflict | Stouffer and Toby (1951) |
| `vision` | Women's grades of vision in the right and left eye | Stuart (1953) |
"""

from pathlib import Path

from ..errors import unknown

__all__ = ["path"]


def path(name: str) -> Path:
    """The file of a shipped table, for `read_table(path(name), counts="count")`.

    Parameters
    ----------
    name
        One of the names that `help(ll.datasets)` lists.

    Returns
    -------
    pathlib.Path

    Examples
    --------
    >>> ll.read_table(ll.datasets.path("titanic"), counts="count").shape
    (4, 2, 2, 2)
    """
    files = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.csv"))}
    if name not in files:
        raise unknown("data set", name, files)
    return files[name]
