"""GroupLens's small MovieLens set, read from movielens/ratings.csv in the data folder."""

import numpy as np

from alsh.theory import dice


def ratings(folder):
    """Users × films, with 0 where there is no rating."""
    path = folder / "movielens" / "ratings.csv"
    if not path.is_file():
        raise SystemExit(f"{path} is missing; name the data folder with --data or $ALSH_DATA")
    users, films, stars = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(0, 1, 2)).T
    users, films = (np.unique(ids, return_inverse=True)[1] for ids in (users, films))
    matrix = np.zeros((users.max() + 1, films.max() + 1))
    matrix[users, films] = stars
    return matrix


def user_similarity(folder):
    """The Dice similarity of the sets of films that users rated."""
    return dice(ratings(folder) > 0)
