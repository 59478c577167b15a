"""Fine-tune a small torchvision detector on classes of your own, and evaluate it.

python examples/own_classes.py
"""

import torch
from torch import nn
from torchvision.models.detection import RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator

import art_od

CLASSES = ["rust", "moss"]


def picture() -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    """A faint red or green spot on grey: it stands in for your data, in torchvision's convention."""
    image, label, (x, y) = 0.4 + torch.rand(3, 64, 64) / 5, torch.randint(2, (1,)), torch.randint(40, (2,)).tolist()
    image[label, y : y + 24, x : x + 24] += 0.08
    return image, {"boxes": torch.tensor([[x, y, x + 24.0, y + 24]]), "labels": label}


torch.manual_seed(0)
backbone = nn.Sequential(nn.Conv2d(3, 16, 8, 4, 2), nn.ReLU(), nn.Conv2d(16, 16, 4, 2, 1), nn.ReLU())
backbone.out_channels = 16  # type: ignore[assignment]
anchors = AnchorGenerator(((24,),), ((1.0,),))
model = RetinaNet(backbone, len(CLASSES), 64, 64, image_mean=[0.5] * 3, image_std=[0.06] * 3, anchor_generator=anchors)
for tower in (model.head.classification_head.conv, model.head.regression_head.conv):
    del tower[1:]
optimiser = torch.optim.Adam(model.parameters(), 0.002)
for _ in range(250):
    optimiser.zero_grad()
    images, targets = zip(*[picture() for _ in range(8)], strict=True)
    torch.stack(list(model(images, targets).values())).sum().backward()
    optimiser.step()

victim = art_od.as_detector(model, class_names=CLASSES)
data = art_od.load_dataset([picture() for _ in range(12)], class_names=CLASSES)
for row in art_od.evaluate(victim, ["noise", "auto"], data).rows:
    print(f"{row['attack']}: AP50 {row['clean']['ap50']:.1f} -> {row['adversarial']['ap50']:.1f}")
