"""Decides whether a compiled result agrees with eager PyTorch's.

A float agrees if it is within the tolerances of eager's. Failing that, the sample may be
ill-conditioned, so both are compared with eager's result in float64: the compiled one may be
off by the tolerances, plus `SLACK` times eager's own greatest error. All else must be equal.
"""

import torch

RELATIVE, ABSOLUTE, SLACK = 1e-4, 1e-5, 10


def _without_signs(entry, args, kwargs, results):
    """Singular vectors and eigenvectors are unique only up to their signs."""
    return [each.abs() for each in results]


def _singular(entry, args, kwargs, results):
    """Vectors past the last singular value are arbitrary."""
    u, values, v = results
    count, v = values.shape[-1], v.mH if entry.name == "linalg.svd" else v
    return [values, (u[..., :count] * values.unsqueeze(-2)) @ v[..., :count].mH, u.mH @ u, v.mH @ v]


# For results that are not unique, what is compared in their place.
INVARIANTS = {"linalg.eigh": _without_signs, "linalg.svd": _singular, "svd": _singular}


def difference(found, wanted, reference, compares_values):
    """How two values differ, or None. `reference()` gives the one in float64, or None."""
    if found is None or wanted is None:
        other = wanted if found is None else found
        # Autograd may give None for a gradient of zeros.
        return None if other is None or not other.any() else f"{found}, not {wanted}"
    if not torch.is_tensor(wanted):
        is_same = found == wanted or (found != found and wanted != wanted)
        return None if is_same and type(found) is type(wanted) else f"{found!r}, not {wanted!r}"
    for aspect in "dtype", "shape", "layout":
        if (ours := getattr(found, aspect, None)) != (theirs := getattr(wanted, aspect)):
            return f"the {aspect} is {ours}, not {theirs}"
    if not compares_values:
        return None
    is_float = wanted.is_floating_point() or wanted.is_complex()
    found, wanted = (_widened(x) if is_float else x for x in (found, wanted))
    agrees = _is_close(found, wanted) if is_float else found == wanted
    if is_float and not agrees.all() and (exact := reference()) is not None:
        exact = _widened(exact)
        error = (wanted - exact).abs().nan_to_num(0, 0).max().item()
        agrees |= _is_close(found, exact, SLACK * error)
    if agrees.all():
        return None
    count, ours, theirs = (~agrees).sum(), found[~agrees][:3].tolist(), wanted[~agrees][:3].tolist()
    return f"{count} of {agrees.numel()} elements differ: {ours}, not {theirs}"


def _widened(x):
    return x.detach().to_dense().to(torch.complex128 if x.is_complex() else torch.float64)


def _is_close(a, b, more=0):
    return torch.isclose(a, b, RELATIVE, ABSOLUTE + more, equal_nan=True)
