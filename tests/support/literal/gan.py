"""StarGAN in plain PyTorch, on the weights of our networks: to test and to time against."""

import torch
from torch.nn import functional as F


def apply_layer(layer, h, target):
    row = target % len(layer.scale)
    scale, shift = layer.scale[row, :, None, None], layer.shift[row, :, None, None]
    return F.instance_norm(layer.conv(h)) * scale + shift


def generate(generator, x, target):
    multiple = 2 ** len(generator.down)
    down, right = (
        -n % multiple if is_spatial else 0
        for n, is_spatial in zip(x.shape[2:], generator.spatial, strict=True)
    )
    h = F.pad(x, (right // 2, right - right // 2, down // 2, down - down // 2))
    planes = F.one_hot(target, generator.classes)[..., None, None].expand(-1, -1, *h.shape[2:])
    h = torch.cat([h, planes], 1)
    for layer in (generator.entry, *generator.down):
        h = apply_layer(layer, h, target).relu()
    for first, second in zip(generator.inner[::2], generator.inner[1::2], strict=True):
        h = h + apply_layer(second, apply_layer(first, h, target).relu(), target)
    for layer in generator.up:
        h = apply_layer(layer, h, target).relu()
    out = generator.exit(h)[..., down // 2 :, right // 2 :][..., : x.shape[2], : x.shape[3]]
    if generator.shape.residual:
        return x + out
    return (out.tanh() + 1) / 2 if generator.shape.bounded else out


def critic_loss(generator, critic, batch, weights):
    critic.requires_grad_(True)
    with torch.no_grad():
        fake = generate(generator, batch.x, batch.targets) * batch.mask
    real_scores, logits = critic(batch.x)
    fake_scores, _ = critic(fake)
    u = torch.rand(len(fake), 1, 1, 1)
    between = (u * batch.x + (1 - u) * fake).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between)[0].sum(), between, create_graph=True)
    penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
    domain = F.cross_entropy(logits, batch.classes)
    return (
        fake_scores.mean()
        - real_scores.mean()
        + weights.penalty * penalty
        + weights.domain * domain
    )


def generator_loss(generator, critic, batch, weights):
    critic.requires_grad_(False)
    fake = generate(generator, batch.x, batch.targets) * batch.mask
    scores, logits = critic(fake)
    back = generate(generator, fake, batch.classes) * batch.mask
    cycle = 0
    for x, once, twice, c, t in zip(batch.x, fake, back, batch.classes, batch.targets, strict=True):
        if weights.identity and c == t:
            cycle += F.l1_loss(once, x) + F.l1_loss(twice, 2 * once - x)
        else:
            cycle += F.l1_loss(twice, x)
    return (
        -scores.mean() / weights.span
        + weights.domain * F.cross_entropy(logits, batch.targets)
        + weights.cycle * cycle / len(fake) / weights.span
        + weights.classifier * batch.classifier_loss(fake)
    )
