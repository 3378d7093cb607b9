"""An actor and a critic learn from a replay buffer to steer a point to the origin."""

import copy

import torch
from torch import Tensor, nn

import stepgraph

torch.manual_seed(0)
actor = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 2), nn.Tanh()).cuda()
critic = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 1)).cuda()
target = copy.deepcopy(critic).requires_grad_(False)
actor_optimizer = torch.optim.Adam(actor.parameters(), 3e-3)
critic_optimizer = torch.optim.Adam(critic.parameters(), 3e-3)
noise = stepgraph.Value()  # It changes at every call, so it must not be a Python number.

states, actions = torch.rand(2, 20_000, 2, device="cuda") * 2 - 1
following = states + 0.5 * actions
rewards = -following.square().sum(1, keepdim=True)


@stepgraph.Step
def update(trains_actor: bool) -> Tensor:
    rows = torch.randint(len(states), (256,), device="cuda")
    with torch.no_grad():
        later = actor(following[rows])
        later = (later + noise * torch.randn_like(later)).clamp(-1, 1)
        goal = rewards[rows] + 0.5 * target(torch.cat([following[rows], later], 1))
    loss = nn.functional.mse_loss(critic(torch.cat([states[rows], actions[rows]], 1)), goal)
    critic_optimizer.zero_grad()
    loss.backward()
    critic_optimizer.step()
    if trains_actor:  # A plain argument, so each of its values has a graph.
        actor_optimizer.zero_grad()
        (-critic(torch.cat([states[rows], actor(states[rows])], 1)).mean()).backward()
        actor_optimizer.step()
        for slow, fast in zip(target.parameters(), critic.parameters(), strict=True):
            slow.lerp_(fast.detach(), 0.05)
    return loss


for step in range(600):
    noise.set(0.3 * (1 - step / 600))
    update(trains_actor=step % 2 == 1)

print(update.report())
print(f"distance left: {(states + 0.5 * actor(states)).norm(dim=1).mean().item():.3f}")
