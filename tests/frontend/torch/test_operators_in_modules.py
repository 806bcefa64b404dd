"""The layers of `torch.nn`, which reach Tensel as other operators from `torch.compile`."""

import pytest
import torch
from torch import nn

import tensel


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.images = nn.Sequential(
            nn.Conv2d(3, 4, 3, padding="same", padding_mode="reflect"),
            nn.BatchNorm2d(4),
            nn.PReLU(4),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.InstanceNorm2d(4),
            nn.Dropout2d(),
            nn.PixelShuffle(2),
            nn.AdaptiveAvgPool2d(2),
        )
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.memory = nn.LSTM(4, 6, 2, batch_first=True, proj_size=2)

    def forward(self, image, tokens):
        encoded = self.encoder(tokens)
        mixed, weights = self.attention(encoded, encoded, encoded)
        return self.images(image), weights, self.memory(mixed[:, :3])[0]


def inputs(batch, size):
    return torch.randn(batch, 3, size, 6), torch.randn(batch, size, 4)


def exported(module):
    shapes = [dict.fromkeys([0, axis], torch.export.Dim.AUTO) for axis in (2, 1)]
    return tensel.compile(torch.export.export(module, inputs(2, 9), dynamic_shapes=shapes))


def captured(module):
    return torch.compile(module, backend="tensel", dynamic=True)


@pytest.mark.filterwarnings("error:Tensel leaves")
@pytest.mark.parametrize("route", [exported, captured])
@torch.no_grad()
@pytest.mark.slow
def test_layers_match_eager(route):
    torch.manual_seed(0)
    module = Layers().eval()
    model = route(module)
    for given in inputs(2, 9), inputs(5, 11):
        for found, wanted in zip(model(*given), module(*given), strict=True):
            torch.testing.assert_close(torch.as_tensor(found), wanted, rtol=1e-4, atol=1e-4)
