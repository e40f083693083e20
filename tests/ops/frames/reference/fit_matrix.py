import numpy as np


def fit_matrix(source, target, kind="similarity", origin="corner"):
    """Of one pair of [P, 2] sets, by a general least-squares solver."""
    shift = 0.5 if origin == "corner" else 0
    source, target = (np.asarray(points, np.float64) - shift for points in (source, target))
    equations = []
    for (x, y), (u, v) in zip(source, target, strict=True):
        if kind == "similarity":
            equations += [[x, -y, 1, 0], [y, x, 0, 1]]
        else:
            count = 6 if kind == "affine" else 8
            equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y][:count]]
            equations += [[0, 0, 0, x, y, 1, -v * x, -v * y][:count]]
    terms = np.linalg.lstsq(equations, target.ravel())[0]
    if kind == "similarity":
        a, b, right, down = terms
        terms = [a, -b, right, b, a, down]
    return np.append([*terms, 0, 0][:8], 1).reshape(3, 3)
