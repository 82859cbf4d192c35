"""What is served is eval() with only the dropouts on, however the network asks whether it is training."""

from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sonoedge.edge.errors import InputError
from sonoedge.export import Network
from sonoedge.export.network import Member
from sonoedge.export.outputs import arrange

VALUES = np.random.default_rng(0).normal(size=(2, 6, 5)).astype(np.float32)


class Written(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.body, self.norm, self.dropout = nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.Dropout(0.5)
        self.side = nn.Sequential(nn.Dropout(0.2), nn.Conv2d(2, 2, 1))
        self.register_buffer("calls", torch.zeros(()))
        self.written = forward

    def forward(self, x):
        return self.written(self, self.norm(self.body(x)))


def member_of(model, **options):
    return Member(Network(model, **options), model, VALUES)


def one_forward_does_both(self, x):
    if self.training:
        x = F.dropout(x, 0.5)
    return 3 * x if self.training else x


def nested(self, x):
    if self.training:
        x = self.dropout(x)
    return x


def with_a_side_head(self, x):
    x = self.dropout(x)
    return torch.stack([x, self.side(x)], 1) if self.training else x


def with_noise_and_state(self, x):
    if self.training:
        self.calls += 1
        x = x + torch.randn_like(x)
    return F.dropout(F.dropout(x, 0.3, training=False), 0.5, self.training) + self.calls


def needing_a_target(self, x):
    x = self.dropout(x)
    return F.l1_loss(x, None) if self.training else x


@pytest.mark.parametrize(
    "forward", [one_forward_does_both, nested, with_a_side_head, with_noise_and_state, needing_a_target]
)
def test_only_the_dropout_differs_from_eval(forward):
    model = Written(forward)
    member = member_of(model)
    assert [each.rate for each in member.dropouts] == [0.5]
    mask = (torch.rand(1, 2, 6, 5) > 0.5).float()
    served = torch.stack(member(member.example, mask), 1)
    assert model.training and not model.calls and not model.norm.running_mean.any()
    torch.testing.assert_close(served, 2 * mask * model.eval()(member.example))


def test_a_clamp_that_the_example_does_not_reach_is_kept():
    model = Written(lambda self, x: self.dropout(x) if self.training else self.dropout(x).clamp(max=50))
    member = member_of(model)
    assert member(1e4 * member.example, torch.ones(1, 2, 6, 5))[0].max() == 50


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: F.dropout(x + torch.randn_like(x)) if self.training else x,
        lambda self, x: F.dropout(x) if self.training else x.clamp(max=50),
        lambda self, x: (F.dropout(x), x + 1) if self.training else x,
        lambda self, x: self.dropout(F.l1_loss(F.dropout(x), None) if self.training else x),
    ],
)
def test_a_dropout_that_cannot_be_had_alone_is_refused_with_its_line(forward):
    with pytest.raises(InputError, match=rf"line {forward.__code__.co_firstlineno} of .*test_switches"):
        member_of(Written(forward))
    assert "forward" not in [
        each.layer for each in member_of(Written(forward), rates={"forward": 0}).dropouts
    ]


@pytest.mark.parametrize("dropout", [F.dropout1d, F.dropout2d, F.dropout3d])
def test_a_channel_dropout_has_a_mask_value_for_each_group_that_pytorch_drops(dropout):
    shape = (6, 10) if dropout is F.dropout1d else (3, 2, 2, 5)
    model = Written(lambda self, x: dropout(x.reshape(shape), 0.5, self.training).reshape(x.shape))
    dropped = torch.stack([dropout(torch.ones(shape)) for _ in range(40)]).flatten(1)
    assert np.prod(member_of(model).dropouts[0].shape) == dropped.unique(dim=1).shape[1]


def test_names_count_for_more_than_order():
    image, mask = torch.rand(2, 1, 1, 4, 3)
    for returned in ({"mask": mask, "image": image}, namedtuple("Made", "mask image")(mask, image)):
        for choice in (None, ("image", "mask")):
            assert torch.equal(arrange(returned, choice, ())[0], image[0])
    for returned, choice in (
        (namedtuple("Made", "seg recon")(mask, image), None),
        ({"mask": mask, "recon": image}, ("image", "mask")),
    ):
        with pytest.raises(InputError, match="image=KEY"):
            arrange(returned, choice, ())
