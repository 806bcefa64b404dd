"""Networks whose published files are not on the hub, written from their papers' descriptions.

Their weights are seeded. `benchmarks.real` exports them.
"""

import torch
from torch import nn


class Conv(nn.Sequential):
    """A convolution, a batch norm and an activation."""

    def __init__(self, inputs, outputs, size=1, stride=1, activation=nn.SiLU):
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), activation())


class CrossStage(nn.Module):
    """Half of the channels go through a chain of bottlenecks, whose results are all joined."""

    def __init__(self, inputs, outputs, depth, is_residual):
        super().__init__()
        half, self.is_residual = outputs // 2, is_residual
        self.first, self.last = Conv(inputs, outputs), Conv((2 + depth) * half, outputs)
        self.chain = nn.ModuleList(
            nn.Sequential(Conv(half, half, 3), Conv(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x):
        parts = list(self.first(x).chunk(2, 1))
        for bottleneck in self.chain:
            result = bottleneck(parts[-1])
            parts.append(parts[-1] + result if self.is_residual else result)
        return self.last(torch.cat(parts, 1))


class PoolPyramid(nn.Module):
    """Three chained 5 by 5 max pools."""

    def __init__(self, channels):
        super().__init__()
        self.first, self.last = Conv(channels, channels // 2), Conv(2 * channels, channels)

    def forward(self, x):
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """A detector in the style and of the size of YOLOv8n, with its decoding of boxes."""

    _BINS, _CLASSES = 16, 80

    def __init__(self):
        super().__init__()

        def stage(channels, depth):
            halving = Conv(channels // 2, channels, 3, 2)
            return halving, CrossStage(channels, channels, depth, is_residual=True)

        def head(inputs, width, outputs):
            last = nn.Conv2d(width, outputs, 1)
            return nn.Sequential(Conv(inputs, width, 3), Conv(width, width, 3), last)

        self.fine = nn.Sequential(Conv(3, 16, 3, 2), *stage(32, 1), *stage(64, 2))
        self.middle = nn.Sequential(*stage(128, 2))
        self.coarse = nn.Sequential(*stage(256, 1), PoolPyramid(256))
        merges = (384, 128), (192, 64), (192, 128), (384, 256)
        self.merges = nn.ModuleList(CrossStage(*each, 1, is_residual=False) for each in merges)
        self.halvings = nn.ModuleList(Conv(each, each, 3, 2) for each in (64, 128))
        widths = 64, 128, 256
        self.boxes = nn.ModuleList(head(each, 64, 4 * self._BINS) for each in widths)
        self.classes = nn.ModuleList(head(each, 80, self._CLASSES) for each in widths)
        self.expectation = nn.Conv2d(self._BINS, 1, 1, bias=False)
        self.expectation.weight.data = torch.arange(float(self._BINS)).view(1, -1, 1, 1)

    def _features(self, image):
        def merged(index, *parts):
            return self.merges[index](torch.cat(parts, 1))

        fine = self.fine(image)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = merged(0, nn.functional.interpolate(coarse, scale_factor=2), middle)
        fine = merged(1, nn.functional.interpolate(middle, scale_factor=2), fine)
        middle = merged(2, self.halvings[0](fine), middle)
        return fine, middle, merged(3, self.halvings[1](middle), coarse)

    def forward(self, image):
        levels, centres, strides = [], [], []
        for level, x in enumerate(self._features(image)):
            levels.append(torch.cat([self.boxes[level](x), self.classes[level](x)], 1).flatten(2))
            ys, xs = (torch.arange(int(size)) + 0.5 for size in x.shape[2:])
            centres.append(torch.stack(torch.meshgrid(xs, ys, indexing="xy")).flatten(1))
            strides.append(torch.full([centres[-1].shape[1]], 8.0 * 2**level))
        boxes, scores = torch.cat(levels, 2).split([4 * self._BINS, self._CLASSES], 1)
        bins = boxes.unflatten(1, (4, self._BINS)).transpose(1, 2).softmax(1)
        before, after = self.expectation(bins).flatten(1, 2).chunk(2, 1)
        boxes = torch.cat([torch.cat(centres, 1) + (after - before) / 2, before + after], 1)
        return torch.cat([boxes * torch.cat(strides), scores.sigmoid()], 1)


class UNet(nn.Module):
    """Four halvings from 32 channels, transposed convolutions back up, and one output channel."""

    def __init__(self):
        super().__init__()

        def pair(inputs, outputs):
            return nn.Sequential(
                Conv(inputs, outputs, 3, 1, nn.ReLU), Conv(outputs, outputs, 3, 1, nn.ReLU)
            )

        widths = [32, 64, 128, 256]
        self.down = nn.ModuleList(map(pair, [3, *widths], [*widths, 512]))
        self.doublings = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[::-1])
        self.up = nn.ModuleList(pair(2 * width, width) for width in widths[::-1])
        self.last = nn.Conv2d(32, 1, 1)

    def forward(self, image):
        skips = [self.down[0](image)]
        for pair in self.down[1:]:
            skips.append(pair(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for doubling, pair in zip(self.doublings, self.up, strict=True):
            x = pair(torch.cat([doubling(x), skips.pop()], 1))
        return self.last(x).sigmoid()


class Tagger(nn.Module):
    """Two recurrent layers of 256, and a label for each step."""

    def __init__(self, cell):
        super().__init__()
        self.layers = getattr(nn, cell)(128, 256, num_layers=2, batch_first=True)
        self.last = nn.Linear(256, 64)

    def forward(self, sequence):
        return self.last(self.layers(sequence)[0])


def export(path, name, arguments, shape, symbols):
    """Batch norms get the statistics of a random input, or the signal would die out."""
    torch.manual_seed(0)
    network, example = globals()[name](*arguments), torch.randn(shape)
    for norm in (each for each in network.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.momentum = None  # a plain average
    with torch.no_grad():
        network.train()(example)
    settings = {"input_names": ["x"], "dynamic_axes": {"x": symbols}, "opset_version": 17}
    torch.onnx.export(network.eval(), (example,), path, dynamo=False, **settings)
