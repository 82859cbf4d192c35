"""The thesis's dual-branch U-Net, and the variant of it that ships."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from ..edge.front_ends import features
from ..edge.front_ends.spec import DYNAMIC_RANGE_DB


class DropoutRates(NamedTuple):
    """At the bottleneck, and after every block of the reconstruction and the segmentation decoder."""

    c: float = 0.5
    r: float = 0.5
    s: float = 0.5


THESIS_DROPOUT = DropoutRates()


def _block(channels: int, width: int, convolutions: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before in [channels] + [width] * (convolutions - 1):
        layers += [
            nn.Conv2d(before, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers)


def _repeated(values: Tensor, passes: int) -> Tensor:
    return values if passes == 1 else torch.cat([values] * passes)


class Encoder(nn.Module):
    """Five stages, deeper at low resolution. Returns what each one made."""

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        depths = (2, 2, 2, 3, 3)
        self.stages = nn.ModuleList(
            _block(*pair, depth) for pair, depth in zip(pairwise((channels, *widths)), depths, strict=True)
        )

    def forward(self, values: Tensor) -> list[Tensor]:
        made = [self.stages[0](values)]
        for stage in list(self.stages)[1:]:
            made.append(stage(functional.max_pool2d(made[-1], 2)))
        return made


class Decoder(nn.Module):
    """Climbs from the bottleneck through one block for each of `widths`, with dropout after each."""

    def __init__(
        self, encoder_widths: Sequence[int], widths: Sequence[int], convolutions: int, rate: float
    ) -> None:
        super().__init__()
        bottleneck, *skips = reversed(encoder_widths)
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(*pair, 2, stride=2) for pair in pairwise((bottleneck, *widths))
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(_block(width + skip, width, convolutions), nn.Dropout(rate))
            for width, skip in zip(widths, skips, strict=False)
        )

    def forward(self, values: Tensor, skips: Sequence[Tensor], passes: int) -> Tensor:
        for up, block, skip in zip(self.ups, self.blocks, reversed(skips), strict=False):
            values = block(torch.cat([up(values), _repeated(skip, passes)], dim=1))
        return values


class DualBranchUNet(nn.Module):
    """One encoder, and a decoder each for the image and the foreground probability."""

    def __init__(
        self,
        channels: int,
        widths: Sequence[int],
        decoder_widths: Sequence[int],
        convolutions: int,
        dropout: DropoutRates,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(channels, widths)
        self.bottleneck_dropout = nn.Dropout(dropout.c)
        self.reconstruction = Decoder(widths, decoder_widths, convolutions, dropout.r)
        self.segmentation = Decoder(widths, decoder_widths, convolutions, dropout.s)
        # Decoders that stop short of full resolution make the last step in their heads.
        step = 2 ** (len(widths) - 1 - len(decoder_widths))
        self.image_head, self.mask_head = (
            nn.Conv2d(decoder_widths[-1], 1, 1)
            if step == 1
            else nn.ConvTranspose2d(decoder_widths[-1], 1, step, step)
            for _ in range(2)
        )

    def decode(self, stages: Sequence[Tensor], passes: int) -> tuple[Tensor, Tensor]:
        *skips, bottleneck = stages
        dropped = self.bottleneck_dropout(_repeated(bottleneck, passes))
        image = self.image_head(self.reconstruction(dropped, skips, passes))
        return image.float(), self.mask_head(self.segmentation(dropped, skips, passes)).float()

    def sample(self, values: Tensor, passes: int) -> tuple[Tensor, Tensor]:
        """Images, not yet held to [0, 1], and mask logits: `passes` batches of them, from one run of the encoder."""
        image, mask = self.decode(self.encoder(values), passes)
        return image.sigmoid(), mask

    def forward(
        self, values: Float[Tensor, "batch channels depth width"]
    ) -> tuple[Float[Tensor, "batch 1 depth width"], Float[Tensor, "batch 1 depth width"]]:
        image, mask = self.sample(values, 1)
        return image.clamp(0, 1), mask.sigmoid()


def thesis_network(
    width: int = 16, channels: int = 2, dropout: DropoutRates = THESIS_DROPOUT
) -> DualBranchUNet:
    """Mirrored decoders, and widths that double from `width` at each stage."""
    widths = [width * 2**stage for stage in range(5)]
    return DualBranchUNet(channels, widths, widths[-2::-1], 2, dropout)


class LearnedWindow(nn.Module):
    """The level of each pixel under a receive window that is chosen from its surroundings."""

    _COARSENESS = 8
    # Keeps the logarithm finite where the sub-apertures cancel.
    _NULL_POWER = 0.004

    def __init__(self) -> None:
        super().__init__()
        weights = nn.Conv2d(32, features.SUB_APERTURES, 1)
        self.choose = nn.Sequential(_block(features.CHANNELS, 32, 3), weights)
        nn.init.zeros_(weights.weight)
        weights.bias = nn.Parameter(torch.tensor(features.TRIANGLE))

    def forward(self, values: Tensor) -> Tensor:
        real, imag = values[:, features.REAL], values[:, features.IMAG]
        steady = [
            values[:, : features.REAL.stop],
            4 * (real * real + imag * imag),
            values[:, features.GEOMETRY],
        ]
        coarse = self.choose(
            torch.cat([functional.avg_pool2d(part, self._COARSENESS) for part in steady], dim=1)
        )
        weights = functional.interpolate(coarse.float(), scale_factor=self._COARSENESS, mode="bilinear")
        real, imag = (weights * real).sum(1, keepdim=True), (weights * imag).sum(1, keepdim=True)
        gain = torch.log10(real * real + imag * imag + self._NULL_POWER) * (10 / DYNAMIC_RANGE_DB)
        return values[:, features.SUB_APERTURE_LEVEL : features.SUB_APERTURE_LEVEL + 1] + gain


class FocusedUNet(DualBranchUNet):
    """For the `focused` front end: the U-Net corrects a picture that is already beamformed.

    Speckle passes outside the dropouts, so that the mean of T passes does not blur it. That lets the
    decoders, the only part that runs T times, be thin and stop at half resolution.
    """

    def __init__(self, width: int = 16, dropout: DropoutRates = THESIS_DROPOUT) -> None:
        geometry = features.GEOMETRY.stop - features.GEOMETRY.start
        widths = [width * factor for factor in (1, 2, 4, 4, 6)]
        super().__init__(
            2 + features.LEVELS.stop + geometry, widths, (3 * width, 2 * width, width), 1, dropout
        )
        self.window = LearnedWindow()
        self.detail = nn.Conv2d(width, 2, 1)
        # A summary of the whole frame, which no convolution's reach gives: MWUR is to follow the whole frame's error.
        self.summary = nn.Sequential(
            nn.Conv2d(widths[-1], widths[-1], 1), nn.ReLU(), nn.Conv2d(widths[-1], widths[-1], 1)
        )

    def sample(self, values: Tensor, passes: int) -> tuple[Tensor, Tensor]:
        level = self.window(values)
        # Against the incoherent level, speckle looks the same in bright tissue and in dark.
        incoherent = values[:, features.INCOHERENT : features.INCOHERENT + 1]
        relative = 8 * (level - incoherent)
        levels = 5 * torch.cat([level, values[:, features.LEVELS]], dim=1) - 2.5
        stages = self.encoder(torch.cat([relative, levels, values[:, features.GEOMETRY]], dim=1))
        stages[-1] = stages[-1] + self.summary(stages[-1].mean((2, 3), keepdim=True))
        detail = self.detail(stages[0]).float()
        image, mask = self.decode(stages, passes)
        steady_image, steady_mask = level + 0.1 * detail[:, :1], detail[:, 1:] - 3
        image = _repeated(steady_image, passes) + 0.1 * image
        # Black is approached and never reached. Clamped, the passes would agree on it, and a dark frame's MWUR be 0.
        return image.relu() + 0.01 / (1 + 40 * image.abs()), _repeated(steady_mask, passes) + mask
