import numpy as np
import pytest
import torch
from torch import nn

from sonoedge.edge.uncertainty import scores
from sonoedge.training.losses import branch_losses, dice_loss, mwur, passes_needed
from sonoedge.training.network import thesis_network
from sonoedge.training.optimiser import AdamPerBranch
from sonoedge.training.recipe import load_recipe

THESIS = load_recipe("thesis")


@pytest.fixture
def passes():
    torch.manual_seed(0)
    return torch.rand(10, 3, 1, 8, 6, dtype=torch.float64), torch.randn(10, 3, 1, 8, 6) - 1.5


def test_the_loss_is_the_mwur_that_is_served(passes):
    images, logits = passes
    for frame, value in enumerate(mwur(images, logits)):
        probability = logits[:, frame, 0].sigmoid().numpy()
        spread = images[:, frame, 0].numpy().std(axis=0)
        assert value == pytest.approx(scores(probability.mean(0), spread, (probability > 0.5).any(0)).mwur)


def test_mwur_has_a_true_gradient_in_every_pass(passes):
    images, logits = passes[0][:, :1].requires_grad_(), passes[1][:, :1]
    assert torch.autograd.gradcheck(lambda values: mwur(values, logits), images)
    assert torch.autograd.grad(mwur(images, logits).sum(), images)[0].flatten(1).any(1).all()
    same = torch.full_like(images, 0.5, requires_grad=True)
    assert torch.autograd.grad(mwur(same, logits).sum(), same)[0].isfinite().all()


@pytest.mark.parametrize(("loss", "share", "count"), [("mae", 0, 1), ("mwur", 1, 10), ("mae+mwur", 0.5, 10)])
def test_the_three_losses(passes, loss, share, count):
    (images, logits), recipe = passes, THESIS.model_copy(update={"loss": loss})
    target = torch.rand(3, 1, 8, 6, dtype=torch.float64)
    on_image, _ = branch_losses(recipe, images, logits, target, (target > 0.5).float())
    error = np.abs(images.numpy().mean(0) - target.numpy()).mean()
    assert on_image == pytest.approx((1 - share) * error + share * mwur(images, logits).mean())
    assert passes_needed(recipe) == count


def test_a_frame_without_a_mask_teaches_no_segmentation(passes):
    images, logits = passes[0], passes[1].requires_grad_()
    mask = torch.ones(3, 1, 8, 6)
    mask[1] = torch.nan
    branch_losses(THESIS, images, logits, images[0], mask)[1].backward()
    assert logits.grad.transpose(0, 1).flatten(1).any(1).tolist() == [True, False, True]


def test_dice_of_a_concentration_is_best_at_the_truth():
    truth, guesses = torch.full((1, 64, 64), 0.3), torch.linspace(0, 1, 11)
    losses = [dice_loss(torch.full_like(truth, guess), truth, is_concentration=True) for guess in guesses]
    assert guesses[np.argmin(losses)] == pytest.approx(0.3)


class Replayed(nn.Module):
    """Gives pass t the same mask, whether the passes come as one batch or one after another."""

    def __init__(self, seed):
        super().__init__()
        self.seed, self.row = seed, 0

    def forward(self, values):
        generator = torch.Generator().manual_seed(self.seed)
        masks = torch.rand(4, *values.shape[1:], generator=generator) > 0.5
        start, self.row = self.row, (self.row + len(values)) % 4
        return values * masks[start : start + len(values)] * 2


def test_one_run_of_the_encoder_gives_the_gradients_of_t_runs():
    torch.manual_seed(0)
    network, recipe = thesis_network(4).double().eval(), THESIS.model_copy(update={"loss": "mae+mwur"})
    for seed, (name, module) in enumerate(list(network.named_modules())):
        if isinstance(module, nn.Dropout):
            network.set_submodule(name, Replayed(seed))
    runs = []
    network.encoder.register_forward_hook(lambda *_: runs.append(1))
    values, target = torch.randn(1, 2, 32, 16, dtype=torch.float64), torch.rand(1, 1, 32, 16)

    def gradients(images, logits):
        loss = sum(branch_losses(recipe, images[:, None], logits[:, None], target, target.round()))
        return torch.autograd.grad(loss, list(network.parameters()))

    shared = gradients(*network.sample(values, 4))
    assert len(runs) == 1
    apart = gradients(*map(torch.cat, zip(*(network.sample(values, 1) for _ in range(4)), strict=True)))
    assert shared[0].any()
    torch.testing.assert_close(shared, apart, rtol=1e-5, atol=1e-12)


def test_the_thesis_recipe_is_the_published_one():
    assert [share * THESIS.scenes.count for share in THESIS.split] == [6400, 800, 800]
    assert THESIS.step_count(6400) == 50 * 800
    network = thesis_network(2)
    optimiser = AdamPerBranch(network, THESIS, 50 * 800)
    reference = torch.optim.Adam(network.parameters(), 5e-5)
    schedule = torch.optim.lr_scheduler.StepLR(reference, 10, 0.7)
    for epoch in range(50):
        assert optimiser.rate(800 * epoch) == pytest.approx(schedule.get_last_lr()[0])
        reference.step()
        schedule.step()
    counts = [len(state["param_groups"][0]["params"]) for state in optimiser.state_dict()]
    assert len(counts) == 2 and sum(counts) == len(list(network.parameters()))
