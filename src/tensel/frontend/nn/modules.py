"""The built-in layers. Their parameters have the names and shapes of PyTorch's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tensel.error import ModelError
from tensel.frontend.nn import op
from tensel.frontend.nn.effects import Effect as Effect
from tensel.frontend.nn.effects import IOEffect as IOEffect
from tensel.frontend.nn.effects import KVCache as KVCache
from tensel.frontend.nn.module import Module as Module
from tensel.frontend.nn.module import ModuleList as ModuleList
from tensel.frontend.nn.op.layers import Sizes
from tensel.frontend.nn.tensor import Dim, IntExpr, Parameter, Tensor, as_dim
from tensel.importing import facades


class Identity(Module):
    def forward(self, x: Tensor) -> Tensor:
        return x


class ReLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return op.relu(x)


class SiLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return op.silu(x)


class GELU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return op.gelu(x)


class Linear(Module):
    """`x @ weight.T + bias`. With `out_dtype`, the sums and the bias have that dtype."""

    def __init__(
        self,
        in_features: Dim,
        out_features: Dim,
        bias: bool = True,
        dtype: str | None = None,
        out_dtype: str | None = None,
    ) -> None:
        self.in_features, self.out_features, self.out_dtype = in_features, out_features, out_dtype
        self.weight = Parameter((out_features, in_features), dtype)
        self.bias = Parameter((out_features,), out_dtype or dtype) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        product = op.matmul(x, op.permute_dims(self.weight), self.out_dtype)
        return product if self.bias is None else product + self.bias

    def to(self, dtype: str | None = None) -> None:
        if self.out_dtype is None:
            super().to(dtype)
        else:
            self.weight.to(dtype)


class Embedding(Module):
    """Looks up a row of `dim` numbers for each index."""

    def __init__(self, num: Dim, dim: Dim, dtype: str | None = None) -> None:
        self.num, self.dim = num, dim
        self.weight = Parameter((num, dim), dtype)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 1:
            return op.take(self.weight, x, axis=0)
        rows = op.take(self.weight, x.reshape(-1), axis=0)
        return rows.reshape(*x.shape, self.weight.shape[1])


def _per_group(channels: Dim, groups: int) -> IntExpr:
    count = as_dim(channels)
    if isinstance(count, int) and count % groups:
        raise ModelError(f"{count} channels do not divide into {groups} groups")
    return count if groups == 1 else count // groups


def _per_axis(sizes: Sizes, rank: int) -> list[int]:
    return list(sizes) if isinstance(sizes, Sequence) else [sizes] * rank


class _Convolution(Module):
    _layout: ClassVar[str]

    def __init__(
        self,
        in_channels: Dim,
        out_channels: Dim,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
        data_layout: str | None = None,
    ) -> None:
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.data_layout = data_layout or self._layout
        window = _per_axis(kernel_size, len(self._layout) - 2)
        self.kernel_size = kernel_size if len(window) == 1 else window
        self.weight = Parameter((out_channels, _per_group(in_channels, groups), *window), dtype)
        self.bias = Parameter((out_channels,), dtype) if bias else None

    def _operands(self) -> tuple[Any, ...]:
        window = self.stride, self.padding, self.dilation
        return self.weight, self.bias, *window, self.groups, self.data_layout


class Conv1D(_Convolution):
    _layout = "NCW"

    def forward(self, x: Tensor) -> Tensor:
        return op.conv1d(x, *self._operands())


class Conv2D(_Convolution):
    _layout = "NCHW"

    def forward(self, x: Tensor) -> Tensor:
        return op.conv2d(x, *self._operands())


class Conv3D(_Convolution):
    _layout = "NCDHW"

    def forward(self, x: Tensor) -> Tensor:
        return op.conv3d(x, *self._operands())


class _TransposedConvolution(Module):
    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: Dim,
        out_channels: Dim,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding, self.output_padding = padding, output_padding
        window = _per_axis(kernel_size, self._rank)
        self.weight = Parameter((in_channels, _per_group(out_channels, groups), *window), dtype)
        self.bias = Parameter((out_channels,), dtype) if bias else None

    def _operands(self) -> tuple[Any, ...]:
        paddings = self.padding, self.output_padding
        return self.weight, self.bias, self.stride, *paddings, self.dilation, self.groups


class ConvTranspose1D(_TransposedConvolution):
    _rank = 1

    def forward(self, x: Tensor) -> Tensor:
        return op.conv1d_transpose(x, *self._operands())


class ConvTranspose2D(_TransposedConvolution):
    _rank = 2

    def forward(self, x: Tensor) -> Tensor:
        return op.conv2d_transpose(x, *self._operands())


class LayerNorm(Module):
    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        self.elementwise_affine = elementwise_affine
        shape = _per_axis(normalized_shape, 1)
        self.weight = Parameter(shape, dtype) if elementwise_affine else None
        self.bias = Parameter(shape, dtype) if elementwise_affine else None

    def forward(self, x: Tensor) -> Tensor:
        return op.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Unlike PyTorch's, it has a bias unless `bias` is false."""

    def __init__(
        self,
        hidden_size: Dim,
        axes: Sizes,
        epsilon: float = 1e-5,
        bias: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.axes, self.epsilon = axes, epsilon
        self.weight = Parameter((hidden_size,), dtype)
        self.bias = Parameter((hidden_size,), dtype) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        normalized = op.rms_norm(x, self.weight, self.axes, self.epsilon)
        return normalized if self.bias is None else normalized + self.bias


class GroupNorm(Module):
    def __init__(
        self,
        num_groups: int,
        num_channels: Dim,
        eps: float = 1e-5,
        affine: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight = Parameter((num_channels,), dtype) if affine else None
        self.bias = Parameter((num_channels,), dtype) if affine else None

    def forward(self, x: Tensor, channel_axis: int = 1, axes: list[int] | None = None) -> Tensor:
        weights = self.weight, self.bias
        return op.group_norm(x, self.num_groups, *weights, self.eps, channel_axis, axes)


class Timesteps(Module):
    """The sinusoidal embedding of a diffusion model's timesteps."""

    def __init__(
        self, num_channels: int, flip_sin_to_cos: bool = False, downscale_freq_shift: float = 1
    ) -> None:
        self.num_channels, self.flip_sin_to_cos = num_channels, flip_sin_to_cos
        self.downscale_freq_shift = downscale_freq_shift

    def forward(self, x: Tensor) -> Tensor:
        options = self.flip_sin_to_cos, self.downscale_freq_shift
        return op.get_timestep_embedding(x, self.num_channels, *options)


def _activation(name: str) -> Callable[[Tensor], Tensor]:
    layers = {"silu": SiLU, "relu": ReLU, "gelu": GELU}
    if name not in layers:
        raise ModelError(f"the activation must be one of {[*layers]}, not {name!r}")
    return layers[name]()


class TimestepEmbedding(Module):
    """The two linear layers that follow `Timesteps`. A condition is projected and added first."""

    def __init__(
        self,
        in_channels: int,
        time_embed_dim: int,
        act_fn: str = "silu",
        out_dim: int | None = None,
        post_act_fn: str | None = None,
        cond_proj_dim: int | None = None,
    ) -> None:
        self.linear_1 = Linear(in_channels, time_embed_dim)
        self.cond_proj = Linear(cond_proj_dim, in_channels, bias=False) if cond_proj_dim else None
        self.act = _activation(act_fn)
        self.linear_2 = Linear(time_embed_dim, out_dim or time_embed_dim)
        self.post_act = _activation(post_act_fn) if post_act_fn else None

    def forward(self, sample: Tensor, condition: Tensor | None = None) -> Tensor:
        if condition is not None:
            if self.cond_proj is None:
                raise ModelError("a condition needs a layer that was made with cond_proj_dim")
            sample += self.cond_proj(condition)
        sample = self.linear_2(self.act(self.linear_1(sample)))
        if self.post_act is not None:
            sample = self.post_act(sample)
        return sample


class Attention(Module):
    """Multi-head attention on (batch, position, feature), with its four projections.

    Keys and values come from `encoder_hidden_states` if it is given, and else from the input.
    """

    def __init__(
        self,
        query_dim: int,
        cross_attention_dim: int | None = None,
        heads: int = 8,
        dim_head: int = 64,
        bias: bool = False,
        norm_num_groups: int | None = None,
        out_bias: bool = True,
        scale_qk: bool = True,
    ) -> None:
        self.query_dim, self.cross_attention_dim = query_dim, cross_attention_dim or query_dim
        self.heads, self.dim_head, self.inner_dim = heads, dim_head, heads * dim_head
        self.scale_qk = scale_qk
        self.to_q = Linear(query_dim, self.inner_dim, bias)
        self.to_k = Linear(self.cross_attention_dim, self.inner_dim, bias)
        self.to_v = Linear(self.cross_attention_dim, self.inner_dim, bias)
        self.group_norm = GroupNorm(norm_num_groups, query_dim) if norm_num_groups else None
        self.to_out = ModuleList([Linear(self.inner_dim, query_dim, out_bias)])

    def forward(
        self,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
    ) -> Tensor:
        if self.group_norm is not None:
            hidden_states = self.group_norm(hidden_states, channel_axis=2, axes=[1])
        context = hidden_states if encoder_hidden_states is None else encoder_hidden_states
        projections = self.to_q(hidden_states), self.to_k(context), self.to_v(context)
        query, key, value = (
            x.reshape(*x.shape[:2], self.heads, self.dim_head) for x in projections
        )
        scale = None if self.scale_qk else 1.0
        mixed = op.scaled_dot_product_attention(query, key, value, attention_mask, scale=scale)
        result: Tensor = self.to_out(mixed.reshape(*mixed.shape[:2], self.inner_dim))
        return result


__all__ = ["IOEffect", "KVCache"]
__all__ += facades.defined_names(globals())
