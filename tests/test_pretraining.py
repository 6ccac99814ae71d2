"""Pools of simulated anatomy, the optimiser, and polishing against an anchor."""

from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from oct_despeckle import workflows
from oct_despeckle.training.anchor import AnchoredLoss
from oct_despeckle.training.muon import orthogonalise
from oct_despeckle.training.patches import IndexStream, arrange_context, as_example
from oct_despeckle.training.pools import LANE, Pool
from oct_despeckle.training.simulated import kept_grain


def test_a_pool_grows_and_is_then_renewed(rng):
    def items(index):
        return {Pool(first=2, size=5, patches_for_each=10).pick(rng, index) for _ in range(200)}

    assert [items(0), items(25), items(100)] == [{0, 1}, {0, 1, 2, 3}, {7, 8, 9, 10, 11}]
    assert items(3 * LANE + 5) == {3 * LANE, 3 * LANE + 1}


@pytest.mark.parametrize("iteration", [0, 4])
def test_each_worker_stays_in_one_lane_and_a_resumed_run_carries_on(iteration):
    stream = IndexStream(batch_size=2, lanes=3)
    stream.engine = SimpleNamespace(state=SimpleNamespace(iteration=iteration))
    batches = [[lane * LANE + first, lane * LANE + first + 1] for first in (0, 2, 4) for lane in range(3)]
    assert np.reshape(list(islice(stream, 10)), (5, 2)).tolist() == batches[iteration : iteration + 5]


def test_orthogonalising_evens_out_singular_values_alone_or_in_a_batch():
    generator = torch.manual_seed(0)
    matrices = [torch.randn(shape, generator=generator) * torch.arange(1, shape[1] + 1) for shape in ((4, 30), (9, 20))]
    for matrix, together in zip(matrices, orthogonalise(matrices), strict=True):
        torch.testing.assert_close(together, orthogonalise([matrix])[0], atol=1e-4, rtol=0)
        assert torch.linalg.svdvals(together).tolist() == pytest.approx([1] * len(matrix), abs=0.35)


def test_only_averaged_scans_keep_their_grain():
    assert [kept_grain(sigma, 200) for sigma in (1, 2, 3.5, 5, 30)] == pytest.approx([1, 1, 0.5, 0, 0])


def test_the_anchor_is_the_first_weights_estimate_under_the_same_pixels():
    network, forward = workflows.build(["train", "pretrain", "polish"], ["network", "train::trainer::prepare_batch"])
    label = np.zeros((1, 48, 48)) + np.where(np.arange(48) < 15, 0.5, -0.5)
    for parameter in network.parameters():
        parameter.data.zero_()
    edges = set()
    for sigma in np.linspace(0.01, 0.02, 16):
        patch = as_example({"image": arrange_context(label, 0), "label": label, "lesions": 0 * label, "sigma": sigma})
        batch = {key: torch.from_numpy(value[None]) for key, value in patch.items()}
        inputs, target, _, _ = forward(batch, torch.device("cpu"))
        x0, *_, anchor, alone = target[0]
        assert alone.all() and (anchor - x0).abs().max() < 0.05 and (inputs[0, 0] - x0).abs().max() < 0.01
        edges.add(int(x0[0].diff().abs().argmax()))
    assert edges == {13, 14, 30, 31}


@pytest.mark.parametrize(("error", "alone", "share"), [(1.0, 1, 0.2), (1.0, 0, 0.6), (0.5, 1, 1.0)])
def test_the_anchor_pulls_until_the_network_is_past_it(error, alone, share):
    loss = AnchoredLoss(loss=lambda *_: torch.tensor([7.0]), alone=0.2, in_context=0.6, lesion_weight=0)
    target = torch.tensor([0.0, 1, 1, 0, -1, alone]).view(1, 6, 1, 1)
    assert float(loss(torch.full((1, 1, 1, 1), error), target)) == pytest.approx(7 * share + (1 - share) * 4, rel=0.01)
