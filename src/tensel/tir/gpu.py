"""The intrinsics and conventions with which a loop function uses a GPU.

A loop that is bound to "blockIdx.x", "threadIdx.x" or their like spreads its iterations over the
blocks of a launch, or over the threads of a block. A buffer of the scope "shared" exists once for
each block. Any other buffer that is allocated inside such loops is private to a thread.
A warp is 32 consecutive threads, which are its lanes, and a warpgroup is four warps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

from tensel.ir.attrs import AttrsLike
from tensel.ir.expr import Op
from tensel.tir.buffer import Buffer, BufferLoad
from tensel.tir.builder import NestBuilder
from tensel.tir.expr import Call, ExprLike, PrimExpr, StringImm, Var, as_expr
from tensel.tir.op import address_of
from tensel.tir.stmt import Allocate, Evaluate, For, ForKind

WARP_SIZE, WARPGROUP_SIZE = 32, 128
BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
# TVM's virtual threads, whose iterations each real thread runs in turn.
_VIRTUAL_AXES = ("vthread", "vthread.x", "vthread.y", "vthread.z")
AXES = (*BLOCK_AXES, *THREAD_AXES, *_VIRTUAL_AXES)
# The bytes that one asynchronous copy moves.
COPY_BYTES = 16
# Box copies and warpgroup matmuls take tiles whose rows have this many bytes, and are swizzled:
# piece `p` of row `r`, of `COPY_BYTES`, lies at `p ^ (r % 8)`.
LINE_BYTES = 128
# The annotation of a kernel's outermost loop that says that the kernel has all barriers it needs.
IS_SYNCHRONIZED = "is_synchronized"
# Another, which limits a thread's registers so that this many blocks fit on a multiprocessor.
LEAST_BLOCKS = "least_blocks"

# The intrinsics without a result. `GpuNest` has a method for each, which says what it does.
_EFFECTS = (
    *("barrier", "warp_barrier", "copy_async", "commit_copies", "wait_copies"),
    # These need sm_90a.
    *("init_mbarrier", "expect_bytes", "wait_mbarrier", "copy_box", "fence_async"),
    *("fence_wgmma", "commit_wgmma"),
)
# The dtype of each intrinsic's result, or the position of the operand that has it.
_RESULTS: dict[str, str | int] = dict.fromkeys(_EFFECTS, "int32")
_RESULTS |= {"shuffle_xor": 0, "load_matrices": "uint32x4", "mma": -1}
_RESULTS |= {"tensor_map": "handle", "wgmma": -1, "wait_wgmma": -1}
for _name in _RESULTS:
    Op.register(f"tir.{_name}")


def _call(name: str, *operands: ExprLike) -> PrimExpr:
    args, result = list(map(as_expr, operands)), _RESULTS[name]
    return Call(result if isinstance(result, str) else args[result].dtype, f"tir.{name}", args)


# As the script spells them, with addresses for elements.
INTRINSICS: dict[str, Callable[..., PrimExpr]] = {name: partial(_call, name) for name in _RESULTS}


def is_shared(buffer: Buffer) -> bool:
    return buffer.storage_scope in ("shared", "shared.dyn")


def is_bound(node: object) -> bool:
    """Whether a node is a loop over blocks or threads."""
    if not isinstance(node, For) or node.kind != ForKind.THREAD_BINDING:
        return False
    return node.thread_binding not in _VIRTUAL_AXES


def is_over_threads(node: object) -> bool:
    return isinstance(node, For) and is_bound(node) and node.thread_binding in THREAD_AXES


def _address(element: PrimExpr) -> PrimExpr:
    assert isinstance(element, BufferLoad)
    return address_of(element)


def _effect(name: str, *operands: ExprLike) -> Evaluate:
    return Evaluate(_call(name, *operands))


def barrier() -> Evaluate:
    """Waits for all threads of the block, and makes their writes visible to each other."""
    return _effect("barrier")


def shuffle_xor(value: PrimExpr, distance: ExprLike) -> PrimExpr:
    """`value` as the lane `lane ^ distance` has it. All lanes of the warp must ask together."""
    return _call("shuffle_xor", value, distance)


def load_matrices(row: PrimExpr, is_transposed: bool) -> PrimExpr:
    """Four 8 by 8 matrices of 16-bit elements from shared memory, spread over a warp (`ldmatrix`).

    Lane `8 * m + r` names the first element of row `r` of matrix `m`. Lane `l` gets, of each
    matrix or its transpose, the two elements in row `l // 4` from column `2 * (l % 4)`.
    """
    return _call("load_matrices", _address(row), is_transposed)


def mma(dtype: str, left: PrimExpr, right: PrimExpr, sums: PrimExpr) -> PrimExpr:
    """`sums + left @ right` for a tile of 16 by 8 and a depth of 16, on a warp's tensor cores.

    `left` is four matrices of `dtype` as `load_matrices` gives them, the rows changing first.
    `right` is the two matrices of its transpose. Lane `l` holds the `sums` in the rows `l // 4`
    and 8 further, and in the columns `2 * (l % 4)` and the next.
    """
    return _call("mma", StringImm(dtype), left, right, sums)


def wgmma(left: tuple[PrimExpr, int], right: tuple[PrimExpr, int], sums: PrimExpr) -> PrimExpr:
    """Starts `sums + left @ right` for 64 rows and a depth of 16, on a warpgroup's tensor cores.

    Each operand is in a swizzled tile, and is given as its first element and a number. That is 0
    if the tile's rows run along the depth, and otherwise the bytes between its panels of 64 rows
    or columns. Each warp holds 16 rows of `sums`, as tiles of `mma` side by side.
    """
    places = [each for start, gap in (left, right) for each in (_address(start), gap)]
    return _call("wgmma", StringImm(left[0].dtype), *places, sums)


def wait_wgmma(pending: int, sums: PrimExpr) -> PrimExpr:
    """Waits for the groups of `wgmma`, except for the `pending` latest, and gives `sums` back."""
    return _call("wait_wgmma", pending, sums)


def tensor_map(start: PrimExpr, axes: Sequence[tuple[ExprLike, ExprLike, int]]) -> PrimExpr:
    """Describes a tensor in global memory to `copy_box`. The host makes it, before the launch.

    `axes` has the extent, the stride in bytes and the box's size for each axis, innermost first.
    """
    numbers = [as_expr(each, "int64") for axis in axes for each in axis]
    return _call("tensor_map", _address(start), *numbers)


class GpuNest(NestBuilder):
    """A nest builder with a GPU's loops, memory and synchronisation."""

    def _bound(
        self, extent: ExprLike, name: str, axis: str, annotations: AttrsLike = None
    ) -> AbstractContextManager[Var]:
        var, kind = Var(name, "int64"), ForKind.THREAD_BINDING
        return self.scope(lambda body: For(var, 0, extent, kind, body, axis, annotations), var)

    def blocks(self, extent: ExprLike, at_once: int = 1) -> AbstractContextManager[Var]:
        annotations = {IS_SYNCHRONIZED: 1} | ({LEAST_BLOCKS: at_once} if at_once > 1 else {})
        return self._bound(extent, "block", BLOCK_AXES[0], annotations)

    def threads(self, extent: int) -> AbstractContextManager[Var]:
        return self._bound(extent, "thread", THREAD_AXES[0])

    def unrolled(self, extent: int, name: str) -> AbstractContextManager[Var]:
        return self.loop(extent, name, ForKind.UNROLLED)

    def lanes(self, extent: int) -> AbstractContextManager[Var]:
        """A loop over the lanes of one thread's vector."""
        return self.loop(extent, "lane", ForKind.VECTORIZED)

    def shared(self, shape: list[int], dtype: str, name: str) -> Buffer:
        """A buffer in shared memory for the rest of the scope, after which others reuse it."""
        buffer = Buffer([as_expr(dim, "int64") for dim in shape], dtype, name, (), "shared")
        self.emit(lambda body: Allocate(buffer, body))
        return buffer

    def section(self) -> AbstractContextManager[None]:
        """A scope that only ends the lives of the buffers in it."""
        return self.scope(lambda body: body, None)

    def barrier(self) -> None:
        self.emit(barrier())

    def warp_barrier(self) -> None:
        """Like `barrier`, for the lanes of one warp."""
        self.emit(_effect("warp_barrier"))

    def copy_async(self, target: PrimExpr, source: PrimExpr, is_inside: PrimExpr) -> None:
        """Starts to copy `COPY_BYTES` from global to shared memory, or zeros unless `is_inside`.

        The copy is between two elements, whose addresses must be multiples of its size.
        """
        self.emit(_effect("copy_async", _address(target), _address(source), is_inside))

    def commit_copies(self) -> None:
        """Makes one group of the copies that this thread has started since the last group."""
        self.emit(_effect("commit_copies"))

    def wait_copies(self, pending: int) -> None:
        """Waits for this thread's groups of copies, except for the `pending` latest."""
        self.emit(_effect("wait_copies", pending))

    def init_mbarrier(self, mbarrier: PrimExpr) -> None:
        """Makes a shared uint64 a barrier, each of whose phases takes one `expect_bytes`."""
        self.emit(_effect("init_mbarrier", _address(mbarrier)))

    def expect_bytes(self, mbarrier: PrimExpr, count: int) -> None:
        """Lets the current phase end once box copies have delivered `count` bytes."""
        self.emit(_effect("expect_bytes", _address(mbarrier), count))

    def wait_mbarrier(self, mbarrier: PrimExpr, phase: PrimExpr) -> None:
        """Waits for the end of a phase, which must be the current one or the one before."""
        self.emit(_effect("wait_mbarrier", _address(mbarrier), (phase % 2).astype("int32")))

    def copy_box(
        self, target: PrimExpr, mbarrier: PrimExpr, tensor: PrimExpr, corner: Sequence[PrimExpr]
    ) -> None:
        """Has the tensor memory accelerator (TMA) copy a box of a `tensor_map` to a swizzled tile.

        What lies outside the tensor arrives as zeros.
        """
        indices = [index.astype("int32") for index in corner]
        self.emit(_effect("copy_box", _address(target), _address(mbarrier), tensor, *indices))

    def fence_async(self) -> None:
        """Orders this thread's writes to shared memory before later `copy_box` and `wgmma`."""
        self.emit(_effect("fence_async"))

    def fence_wgmma(self) -> None:
        """Orders this thread's use of its registers before later `wgmma`."""
        self.emit(_effect("fence_wgmma"))

    def commit_wgmma(self) -> None:
        """Makes one group of the `wgmma` since the last group."""
        self.emit(_effect("commit_wgmma"))
