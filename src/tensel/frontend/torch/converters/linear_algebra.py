"""Converters of `torch.linalg`: factorisations, solvers, determinants and functions of matrices.

All steps of one operator are in float64, and only its results are rounded. A graph that reads
eigenvectors or singular vectors is refused: they are not unique, and only LAPACK's own method gives
the signs that eager PyTorch has.
"""

from __future__ import annotations

from typing import Any

import torch

from tensel import tir
from tensel.error import UnsupportedError
from tensel.frontend.building.indices import require_true
from tensel.frontend.torch.aliases import example_layout
from tensel.frontend.torch.site import Converter, Site
from tensel.frontend.torch.symbols import formula_of
from tensel.relax import Expr
from tensel.relax.op.definition import Operator
from tensel.relax.op.linalg.elimination import Cholesky, LuFactor, PivotedRows, SolveTriangular
from tensel.relax.op.linalg.householder import ApplyReflections, HouseholderQr
from tensel.relax.op.linalg.matrix_functions import MatrixExponential, OrthogonalizeRows
from tensel.relax.op.shape_rules import as_template
from tensel.relax.op.terms import Term, apply, fields_of_tuple, ops
from tensel.tir.expr import PrimExpr


def _wide(site: Site, x: Expr | Term) -> Term:
    return site.term(x, "float64")


def _call(site: Site, operator: Operator, x: Term) -> list[Term]:
    """The results of an operator that has several. It is emitted once for all of them."""
    results = site.emit(operator.call(site.operand(x, x.dtype)))
    return [Term(site.emit(each)) for each in fields_of_tuple(results)]


def _transposed_if(is_wanted: bool, x: Term) -> Term:
    return x.transposed() if is_wanted else x


def _identity(like: Term, rows: PrimExpr, columns: PrimExpr) -> Term:
    matrix: Term = ops.eye(rows, columns, dtype="float64")
    return matrix.broadcast([*like.shape[:-2], rows, columns])


def _corner(site: Site, x: Term, rows: PrimExpr, columns: PrimExpr) -> Term:
    return x.cropped([0] * x.ndim, [*x.shape[:-2], *site.rules.simplify([rows, columns])])


def _diagonal(x: Term) -> Term:
    *batch, size, _ = x.shape
    places = ops.arange(0, size, 1, "int64") * (size + 1)
    found: Term = ops.take(x.reshape([*batch, size * size]), places, -1, "clip")
    return found


def _in_one_batch(site: Site, *matrices: Term) -> list[Term]:
    batch = site.rules.broadcast(*(x.shape[:-2] for x in matrices))
    return [x.broadcast([*batch, *x.shape[-2:]]) for x in matrices]


def _check_info(site: Site, info: Expr | Term, name: str) -> None:
    """Fails the call if any `info` is not 0. `name` is that of PyTorch's function."""
    worst = site.single(site.operand(ops.max(site.term(info, "int64")), "int64"), "a status")
    if "cholesky" in name and "inverse" not in name:
        cause = "is not positive-definite (the leading minor of order {} is not)"
    else:
        cause = "is singular (the diagonal element {} is zero)"
    site.rules.require(worst <= 0, f"{as_template(name)}: an input matrix {cause}", worst)


def _with_effects(site: Site, token: Expr, target: Any, *args: Any, **named: Any) -> list[Any]:
    """PyTorch orders calls with side effects by a token. Tensel's own checks stay in order."""
    if target is not torch.ops.aten._linalg_check_errors.default:
        raise UnsupportedError(f"the operator {target}")
    _check_info(site, *args)
    return [token, None]


def _substitute(site: Site, a: Term, b: Term, upper: bool, unit: bool = False) -> Term:
    return _wide(site, apply(SolveTriangular(upper, unit), *_in_one_batch(site, a, b)))


def _solve_triangular(
    site: Site, a: Expr, b: Expr, *, upper: bool, left: bool, unitriangular: bool
) -> Term:
    """`X @ A = B` is `A.T @ X.T = B.T`."""
    matrix, sides = (_transposed_if(not left, _wide(site, x)) for x in (a, b))
    return _transposed_if(not left, _substitute(site, matrix, sides, upper == left, unitriangular))


def _triangular_solve(
    site: Site, b: Expr, a: Expr, upper: bool, transpose: bool, unit: bool
) -> list[Term]:
    matrix, sides = _in_one_batch(site, _wide(site, a), _wide(site, b))
    solution = _substitute(site, _transposed_if(transpose, matrix), sides, upper != transpose, unit)
    return [solution, matrix]


def _lu_factor(site: Site, a: Expr, *, pivot: bool = True, check_errors: bool = False) -> Any:
    if not pivot:
        raise UnsupportedError("an LU factorisation without pivoting")
    factors, pivots, info = _call(site, LuFactor(), _wide(site, a))
    if check_errors:
        _check_info(site, info, "torch.linalg.lu_factor_ex")
    return [factors, pivots, info]


def _checked_pivots(site: Site, pivots: Expr, rows: PrimExpr) -> Term:
    """Pivots from outside, which may be anything."""
    given = site.term(pivots, "int64")
    outside = ops.max(ops.logical_or(given < 1, given > rows).astype("uint8"))
    is_valid = ~site.truth(site.operand(outside, "bool"))
    site.rules.require(is_valid, "the pivots must be from 1 to {}", rows)
    return given


def _solve_by_lu(site: Site, factors: Term, pivots: Term, b: Term, transposed: bool) -> Term:
    """The X with `P @ L @ U @ X = B`, or with the transpose of that matrix."""
    order = ops.expand_dims(apply(PivotedRows(), pivots, factors.shape[-1]), [-1])
    factors, order, b = _in_one_batch(site, factors, order, b)
    order = order.broadcast(b.shape)
    if not transposed:
        halfway = _substitute(site, factors, ops.gather_elements(b, order, -2), False, unit=True)
        return _substitute(site, factors, halfway, True)
    halfway = _substitute(site, factors.transposed(), b, False)
    shuffled = _substitute(site, factors.transposed(), halfway, True, unit=True)
    solution: Term = ops.scatter_elements(shuffled, order, shuffled, -2)
    return solution


def _lu_solve(site: Site, lu: Expr, pivots: Expr, b: Expr, *, left: bool, adjoint: bool) -> Term:
    factors, sides = _wide(site, lu), _transposed_if(not left, _wide(site, b))
    checked = _checked_pivots(site, pivots, factors.shape[-1])
    return _transposed_if(not left, _solve_by_lu(site, factors, checked, sides, adjoint == left))


def _solve(site: Site, a: Expr, b: Expr, *, left: bool, check_errors: bool) -> list[Term]:
    factors, pivots, info = _lu_factor(site, a)
    if check_errors:
        _check_info(site, info, "torch.linalg.solve_ex")
    sides, shapes = _wide(site, b), [[*map(formula_of, site.traced(at).shape)] for at in (0, 1)]
    if sides.ndim == 1 or shapes[0][:-1] == shapes[1]:  # The right sides are vectors.
        columns = _solve_by_lu(site, factors, pivots, ops.expand_dims(sides, [-1]), not left)
        return [ops.squeeze(columns, [-1]), factors, pivots, info]
    solution = _solve_by_lu(site, factors, pivots, _transposed_if(not left, sides), not left)
    return [_transposed_if(not left, solution), factors, pivots, info]


def _inverse(site: Site, a: Expr, *, check_errors: bool) -> list[Term]:
    factors, pivots, info = _lu_factor(site, a)
    if check_errors:
        _check_info(site, info, "linalg.inv_ex")
    identity = _identity(factors, *factors.shape[-2:])
    return [_solve_by_lu(site, factors, pivots, identity, False), info]


def _unpacked(site: Site, factors: Term, pivots: Term) -> list[Term]:
    """P, L and U."""
    rows, columns = factors.shape[-2:]
    (steps,) = site.rules.simplify([tir.min(rows, columns)])
    order = ops.expand_dims(apply(PivotedRows(), pivots, rows), [-2])
    permutation = ops.equal(ops.expand_dims(ops.arange(0, rows, 1, "int64"), [1]), order)
    lower = ops.tril(_corner(site, factors, rows, steps), -1) + _identity(factors, rows, steps)
    return [permutation, lower, ops.triu(_corner(site, factors, steps, columns))]


def _lu_unpack(site: Site, lu: Expr, pivots: Expr, has_data: bool, has_pivots: bool) -> list[Term]:
    factors, nothing = _wide(site, lu), ops.zeros([0], "float64")
    if has_pivots:
        checked = _checked_pivots(site, pivots, factors.shape[-2])
    else:  # Then PyTorch does not look at them.
        checked = ops.zeros([0], "int64")
    wanted = has_pivots, has_data, has_data
    pairs = zip(_unpacked(site, factors, checked), wanted, strict=True)
    return [each if is_wanted else nothing for each, is_wanted in pairs]


def _signed_diagonal(factors: Term, pivots: Term) -> Term:
    """The factors of the determinant: U's diagonal, negated at each step that swapped rows."""
    unmoved = ops.arange(1, pivots.shape[-1] + 1, 1, "int32")
    diagonal = _diagonal(factors)
    signed: Term = ops.where(ops.equal(pivots, unmoved), diagonal, -diagonal)
    return signed


def _factors_for_determinant(site: Site, a: Expr) -> list[Term]:
    """PyTorch factorises the transpose of a contiguous matrix, and its gradient counts on that."""
    is_contiguous = torch.empty_strided(
        *example_layout(site.traced(0)), device="meta"
    ).is_contiguous()
    return _call(site, LuFactor(), _transposed_if(is_contiguous, _wide(site, a)))


def _determinant(site: Site, a: Expr) -> list[Term]:
    factors, pivots, _ = _factors_for_determinant(site, a)
    return [ops.prod(_signed_diagonal(factors, pivots), [-1]), factors, pivots]


def _log_determinant(site: Site, a: Expr) -> list[Term]:
    factors, pivots, _ = _factors_for_determinant(site, a)
    diagonal = _signed_diagonal(factors, pivots)
    signs = (diagonal > 0).astype("float64") - (diagonal < 0).astype("float64")
    return [ops.prod(signs, [-1]), ops.sum(ops.log(ops.abs(diagonal)), [-1]), factors, pivots]


def _cholesky(site: Site, a: Expr, *, upper: bool, check_errors: bool) -> list[Term]:
    factor, info = _call(site, Cholesky(), _transposed_if(not upper, _wide(site, a)))
    if check_errors:
        _check_info(site, info, "torch.linalg.cholesky")
    return [_transposed_if(not upper, factor), info]


def _cholesky_solve(site: Site, b: Expr | Term, factor: Expr, upper: bool) -> Term:
    u = _transposed_if(not upper, _wide(site, factor))
    return _substitute(site, u, _substitute(site, u.transposed(), _wide(site, b), False), True)


def _cholesky_inverse(site: Site, factor: Expr, upper: bool) -> Term:
    given = _wide(site, factor)
    places = ops.arange(1, given.shape[-1] + 1, 1, "int64")
    _check_info(site, ops.where(ops.equal(_diagonal(given), 0), places, 0), "cholesky_inverse")
    return _cholesky_solve(site, _identity(given, *given.shape[-2:]), factor, upper)


def _orthogonal_columns(packed: Term, taus: Term, count: PrimExpr) -> Term:
    """The first columns of Q."""
    identity = _identity(packed, packed.shape[-2], count)
    columns: Term = apply(ApplyReflections(False), packed, taus, identity)
    return columns


def _qr(site: Site, a: Expr, mode: str) -> list[Term]:
    packed, taus = _call(site, HouseholderQr(), _wide(site, a))
    rows, columns = packed.shape[-2:]
    count = rows if mode == "complete" else taus.shape[-1]
    q = ops.zeros([0], "float64") if mode == "r" else _orthogonal_columns(packed, taus, count)
    return [q, ops.triu(_corner(site, packed, count, columns))]


def _multiply_by_q(site: Site, a: Expr, taus: Expr, c: Expr, left: bool, transpose: bool) -> Term:
    operands = _wide(site, a), _wide(site, taus), _transposed_if(not left, _wide(site, c))
    return _transposed_if(not left, apply(ApplyReflections(transpose == left), *operands))


def _require_finite(site: Site, x: Term, name: str) -> None:
    require_true(site, ops.isfinite(x).expr, f"{name}: an input matrix holds NaN or an infinity")


def _orthogonalized(site: Site, x: Term) -> tuple[Term, Term, Term]:
    """The results of `OrthogonalizeRows`, and the lengths of the rows, with their axis kept."""
    w, rotation = _call(site, OrthogonalizeRows(), x)
    most = ops.max(ops.abs(w), [-1], True)
    unit = ops.where(most > 0, most, 1)
    return w, rotation, _wide(site, ops.sqrt(ops.sum(ops.square(w / unit), [-1], True)) * unit)


def _is_tall(site: Site) -> bool:
    """For the example. Rotating the shorter side is faster, and either side gives the result."""
    rows, columns = example_layout(site.traced(0))[0][-2:]
    return rows > columns


def _singular_values(site: Site, a: Expr, *for_vectors: bool) -> list[Any]:
    _require_finite(site, x := _wide(site, a), "linalg.svd")
    *_, lengths = _orthogonalized(site, _transposed_if(_is_tall(site), x))
    shape = [*x.shape[:-2], *site.rules.simplify([tir.min(*x.shape[-2:])])]
    values = ops.sort(ops.squeeze(lengths, [-1]), -1, True).cropped([0] * len(shape), shape)
    return [None, values, None]


def _symmetric(x: Term, is_upper: bool) -> Term:
    """The symmetric matrix that has this triangle of `x`."""
    x = _transposed_if(is_upper, x)
    whole: Term = ops.tril(x) + ops.tril(x, -1).transposed()
    return whole


def _eigenvalues(site: Site, a: Expr, triangle: str, for_vectors: bool) -> list[Any]:
    """A shift makes the matrix positive definite, so that its singular vectors are eigenvectors."""
    x = _wide(site, _symmetric(_wide(site, a), triangle.upper() == "U"))
    shift = 2 * ops.max(ops.sum(ops.abs(x), [-1], True), [-2], True)
    _, vectors = _call(site, OrthogonalizeRows(), x + shift * _identity(x, *x.shape[-2:]))
    return [ops.sort(ops.sum((vectors @ x) * vectors, [-1]), -1), None]


def _pseudo_inverse(
    site: Site, a: Expr, *, atol: Expr | None, rtol: Expr | None, hermitian: bool
) -> Term:
    def for_each_matrix(tolerance: Expr | float) -> Term:
        found: Term = ops.expand_dims(site.term(tolerance, "float64"), [-2, -1])
        return found

    x = _symmetric(_wide(site, a), False) if hermitian else _wide(site, a)
    _require_finite(site, x, "linalg.pinv")
    w, rotation, lengths = _orthogonalized(site, _transposed_if(_is_tall(site), x))
    absolute = for_each_matrix(0.0 if atol is None else atol)
    if rtol is None:
        usual = site.term(tir.max(*x.shape[-2:]), "float64") * torch.finfo(site.traced(0).dtype).eps
        relative = ops.where(absolute > 0, 0, usual)
    else:
        relative = for_each_matrix(rtol)
    is_kept = lengths > ops.maximum(absolute, relative * ops.max(lengths, [-2], True))
    inverse = ops.where(is_kept, w / lengths / lengths, 0).transposed() @ rotation
    return _transposed_if(_is_tall(site), inverse)


CONVERTERS: dict[str, Converter] = {
    "_linalg_check_errors": lambda site, info, name, *, is_matrix: _check_info(site, info, name),
    "_linalg_det": _determinant,
    "_linalg_eigh": _eigenvalues,
    "_linalg_slogdet": _log_determinant,
    "_linalg_solve_ex": _solve,
    "_linalg_svd": _singular_values,
    "cholesky": lambda site, a, upper: _cholesky(site, a, upper=upper, check_errors=True)[0],
    "cholesky_inverse": _cholesky_inverse,
    "cholesky_solve": _cholesky_solve,
    "geqrf": lambda site, a: _call(site, HouseholderQr(), _wide(site, a)),
    "linalg_cholesky_ex": _cholesky,
    "linalg_householder_product": lambda site, a, taus: _orthogonal_columns(
        _wide(site, a), _wide(site, taus), Term(a).shape[-1]
    ),
    "linalg_inv_ex": _inverse,
    "linalg_lu": lambda site, a, *, pivot: _unpacked(site, *_lu_factor(site, a, pivot=pivot)[:2]),
    "linalg_lu_factor_ex": _lu_factor,
    "linalg_lu_solve": _lu_solve,
    "linalg_matrix_exp": lambda site, a: MatrixExponential().call(a),
    "linalg_pinv.atol_rtol_tensor": _pseudo_inverse,
    "linalg_qr": _qr,
    "linalg_solve_triangular": _solve_triangular,
    "lu_unpack": _lu_unpack,
    "ormqr": _multiply_by_q,
    "triangular_solve": _triangular_solve,
    "with_effects": _with_effects,
}
