"""Models train through `cuvision.torch` as they do through torch's and torchvision's own ops."""

import numpy as np
import pytest

torch, torchvision = map(pytest.importorskip, ("torch", "torchvision"))

import cuvision.torch as ops
from benchmarks.ms_deform_attn import composed
from tests.support.helpers import noise

pytestmark = pytest.mark.filterwarnings("ignore")  # torch's own


def test_a_step_of_faster_r_cnn(monkeypatch):
    torch.manual_seed(0)
    detection = torchvision.models.detection
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, trainable_layers=5, norm_layer=torch.nn.BatchNorm2d
    )
    model = detection.FasterRCNN(
        backbone, 3, min_size=128, max_size=160, box_batch_size_per_image=32
    )
    model.double()  # so that no proposal is within rounding of a threshold
    images = list(torch.rand(2, 3, 128, 160, dtype=torch.float64))
    boxes = torch.tensor([[10, 10, 60, 90], [5, 3, 155, 125]], dtype=torch.float64)
    targets = [{"boxes": boxes[:count], "labels": torch.tensor([1, 2][:count])} for count in (1, 2)]

    def step():
        torch.manual_seed(1)
        losses = model(images, targets)
        return losses, torch.autograd.grad(sum(losses.values()), list(model.parameters()))

    expected, used = step(), set()

    def counted(function):
        return lambda *args, **kwargs: used.add(function.__name__) or function(*args, **kwargs)

    monkeypatch.setattr(torchvision.ops.poolers, "roi_align", counted(ops.roi_align))
    monkeypatch.setattr(torchvision.ops.boxes, "batched_nms", counted(ops.batched_nms))
    torch.testing.assert_close(step(), expected, rtol=1e-9, atol=1e-12)
    assert used == {"roi_align", "batched_nms"}
    assert expected[1][0].any()


def test_deformable_attention_trains_as_its_composition_does():
    shapes, heads, points = [(6, 8), (3, 4)], 2, 3
    memory, queries, wanted = (torch.tensor(noise(2, n, 16, dtype="f8")) for n in (60, 5, 5))

    def train(attend):
        torch.manual_seed(0)
        samples = heads * len(shapes) * points
        layers = torch.nn.ModuleList(
            torch.nn.Linear(16, n) for n in (16, 2 * samples, samples)
        ).double()
        optimizer, losses = torch.optim.SGD(layers.parameters(), 0.5, 0.9), []
        for _ in range(30):
            value = layers[0](memory).view(2, 60, heads, -1)
            locations = 0.5 + layers[1](queries).view(2, 5, heads, len(shapes), points, 2) / 2
            weights = (
                layers[2](queries).view(2, 5, heads, -1).softmax(-1).view(locations.shape[:-1])
            )
            loss = (attend(value, shapes, locations, weights) + wanted.roll(1)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses, list(layers.parameters())

    ours = train(ops.ms_deform_attn)
    torch.testing.assert_close(
        ours,
        train(lambda value, sizes, *samples: composed(sizes, value, *samples)),
        rtol=1e-7,
        atol=1e-9,
    )
    assert ours[0][-1] < ours[0][0] / 2


def value_and_gradients(function, *arrays, **options):
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    result = function(*leaves, **options)
    return result, torch.autograd.grad(
        result, leaves, torch.tensor(noise(*result.shape, dtype="f8"))
    )


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize(("alpha", "gamma"), [(0.25, 2), (-1, 0.5), (0.7, 0)])
def test_the_focal_loss_equals_torchvisions(alpha, gamma, reduction):
    options = {"alpha": alpha, "gamma": gamma, "reduction": reduction}
    options["targets"] = torch.tensor(noise(40, 9, low=-1, high=2, dtype="f8").clip(0, 1))
    pair = [
        value_and_gradients(module.sigmoid_focal_loss, noise(40, 9, dtype="f8") * 9, **options)
        for module in (ops, torchvision.ops)
    ]
    torch.testing.assert_close(*pair, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[
            (f"{kind}_box_iou_loss", options)
            for kind in ("generalized", "distance", "complete")
            for options in ({}, {"reduction": "mean", "eps": 0.1})
        ],
        ("box_iou", {}),
    ],
)
def test_box_losses_and_gradients_equal_torchvisions_where_edges_coincide_too(name, options):
    corners, sides = np.random.default_rng(0).integers(1, 7, (2, 2, 300, 2))
    boxes = np.float64(np.concatenate([corners, corners + sides], -1))
    pair = [
        value_and_gradients(getattr(module, name), *boxes, **options)
        for module in (ops, torchvision.ops)
    ]
    torch.testing.assert_close(*pair, rtol=1e-9, atol=1e-12)
