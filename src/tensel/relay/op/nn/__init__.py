"""Neural network operators, as `relay.nn`. `tensel.relay.op` explains how they are defined."""

from tensel.importing import facades, lazy
from tensel.relay.op.nn.backward import (
    avg_pool2d_grad as avg_pool2d_grad,
    conv2d_backward_weight as conv2d_backward_weight,
    max_pool2d_grad as max_pool2d_grad,
)
from tensel.relay.op.nn.bitserial import (
    bitpack as bitpack,
    bitserial_conv2d as bitserial_conv2d,
    bitserial_dense as bitserial_dense,
)
from tensel.relay.op.nn.correlation import correlation as correlation
from tensel.relay.op.nn.layers import (
    dilate as dilate,
    fast_softmax as fast_softmax,
    mirror_pad as mirror_pad,
)
from tensel.relay.op.nn.norms import lrn as lrn
from tensel.relay.op.nn.pooling import (
    adaptive_max_pool1d as adaptive_max_pool1d,
    adaptive_max_pool2d as adaptive_max_pool2d,
    adaptive_max_pool3d as adaptive_max_pool3d,
    global_avg_pool1d as global_avg_pool1d,
    global_avg_pool3d as global_avg_pool3d,
    global_max_pool1d as global_max_pool1d,
    global_max_pool3d as global_max_pool3d,
)
from tensel.relay.op.nn.resampling import (
    batch_to_space_nd as batch_to_space_nd,
    space_to_batch_nd as space_to_batch_nd,
    upsampling3d as upsampling3d,
)
from tensel.relay.op.nn.convolution import (
    conv1d as conv1d,
    conv1d_transpose as conv1d_transpose,
    conv2d as conv2d,
    conv2d_transpose as conv2d_transpose,
    conv3d as conv3d,
    conv3d_transpose as conv3d_transpose,
)
from tensel.relay.op.nn.layers import (
    batch_flatten as batch_flatten,
    dropout as dropout,
    dropout_raw as dropout_raw,
    leaky_relu as leaky_relu,
    log_softmax as log_softmax,
    pad as pad,
    prelu as prelu,
    relu as relu,
    softmax as softmax,
)
from tensel.relay.op.nn.losses import (
    cross_entropy as cross_entropy,
    cross_entropy_with_logits as cross_entropy_with_logits,
    nll_loss as nll_loss,
)
from tensel.relay.op.nn.matmuls import (
    batch_matmul as batch_matmul,
    bias_add as bias_add,
    dense as dense,
    matmul as matmul,
)
from tensel.relay.op.nn.norms import (
    batch_norm as batch_norm,
    group_norm as group_norm,
    instance_norm as instance_norm,
    l2_normalize as l2_normalize,
    layer_norm as layer_norm,
)
from tensel.relay.op.nn.pooling import (
    adaptive_avg_pool1d as adaptive_avg_pool1d,
    adaptive_avg_pool2d as adaptive_avg_pool2d,
    adaptive_avg_pool3d as adaptive_avg_pool3d,
    avg_pool1d as avg_pool1d,
    avg_pool2d as avg_pool2d,
    avg_pool3d as avg_pool3d,
    global_avg_pool2d as global_avg_pool2d,
    global_max_pool2d as global_max_pool2d,
    max_pool1d as max_pool1d,
    max_pool2d as max_pool2d,
    max_pool3d as max_pool3d,
)
from tensel.relay.op.nn.resampling import (
    depth_to_space as depth_to_space,
    space_to_depth as space_to_depth,
    upsampling as upsampling,
)

facades.export_imported(__name__)
lazy.explain_missing(__name__)
