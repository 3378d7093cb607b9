"""Two optimizers in one function, with no marks: torch_two_models.py faulty|clean eager."""

import sys

import torch
from torch import nn

STEPS = 12
faulty = sys.argv[1] == "faulty"
maker, critic = nn.Linear(8, 8).cuda(), nn.Sequential(nn.Dropout(), nn.Linear(8, 1)).cuda()
maker_optimizer = torch.optim.Adam(maker.parameters(), fused=True, capturable=not faulty)
critic_optimizer = torch.optim.SGD(critic.parameters(), 0.01)
generator = torch.Generator("cuda") if faulty else None
average = torch.zeros(8, device="cuda")
real = torch.randn(512, 8, device="cuda")


def report(score):
    if faulty:
        spread = score.std()
        average.add_(spread.square())


def train_step(index):
    noise = torch.randn(512, 8, device="cuda", generator=generator)  # expect: frozen-value
    critic_optimizer.zero_grad()
    (critic(maker(noise).detach()).mean() - critic(real).mean()).backward()
    critic_optimizer.step()
    maker_optimizer.zero_grad()
    score = critic(maker(noise))
    if not torch.cuda.is_current_stream_capturing() and score.isnan().any():
        sys.exit("the score is not a number")
    score.mean().neg().backward()
    maker_optimizer.step()  # expect: frozen-value
    share = 1 / (index + 3) if faulty else 0.1
    average.lerp_(maker.bias.detach(), share)  # expect: frozen-value
    if index % 4 == 3:
        report(score.detach())  # expect: changing-work


for index in range(STEPS):
    real.copy_(torch.randn(512, 8))
    train_step(index)
    print(average.sum().item())
