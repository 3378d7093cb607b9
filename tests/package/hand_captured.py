"""samples/pytorch/before.py captured by hand, in which the checker must find nothing."""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)).cuda()
data = torch.randn(60, 16, 32)


def schedule(step: int) -> float:
    return 0.01 / (1 + 0.1 * step)


rate = torch.zeros((), device="cuda")  # frozen-value: the graph reads the rate from the device.
inputs = torch.zeros(16, 32, device="cuda")  # pageable-copy: batches are copied here, outside it.
optimizer = torch.optim.Adam(model.parameters(), rate, fused=True, capturable=True)


def iteration() -> torch.Tensor:
    optimizer.zero_grad()
    loss = (model(inputs) - inputs[:, :1]).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()  # host-sync: the loss is read later, outside it.


graph = torch.cuda.CUDAGraph()
stream = torch.cuda.Stream()
stream.wait_stream(torch.cuda.current_stream())
losses = []
with torch.cuda.stream(stream):
    for step in range(len(data)):
        inputs.copy_(data[step])
        rate.fill_(schedule(step))
        if step < 3:  # The optimizer and cuBLAS set themselves up in their first steps.
            loss = iteration()
        else:
            if step == 3:
                with torch.cuda.graph(graph, stream=stream):
                    loss = iteration()
            graph.replay()
        losses.append(loss.clone())
    print(f"last loss: {losses[-1].item():.6f}")
