"""The models that the PyTorch benchmarks train, and PyTorch's own recipe for capturing a step."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Size(NamedTuple):
    layers: int
    heads: int
    width: int
    context: int
    batch: int
    vocabulary: int


PRESETS = {
    "tiny": Size(layers=4, heads=4, width=128, context=64, batch=12, vocabulary=128),
    "small": Size(layers=6, heads=6, width=384, context=256, batch=64, vocabulary=128),
    "gpt2": Size(layers=12, heads=12, width=768, context=1024, batch=16, vocabulary=50_304),
}


class Workload(NamedTuple):
    model: nn.Module
    """It takes the batch, and returns the loss."""
    batch: list[Tensor]


def _in_bf16() -> torch.autocast:
    return torch.autocast("cuda", dtype=torch.bfloat16, cache_enabled=False)


class _Attention(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.heads = size.heads
        self.norm = nn.LayerNorm(size.width)
        self.spread = nn.Linear(size.width, 3 * size.width)
        self.gather = nn.Linear(size.width, size.width)

    def forward(self, stream: Tensor) -> Any:
        sequences, tokens, width = stream.shape
        parts = self.spread(self.norm(stream)).split(width, dim=2)
        queries, keys, values = (
            part.view(sequences, tokens, self.heads, -1).permute(0, 2, 1, 3) for part in parts
        )
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        return self.gather(attended.permute(0, 2, 1, 3).reshape(stream.shape))


class Gpt(nn.Module):
    """The model of stepgraph-train."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        width = size.width
        self.words = nn.Embedding(size.vocabulary, width)
        self.places = nn.Parameter(torch.empty(size.context, width))
        for table in (self.words.weight, self.places):
            nn.init.normal_(table, std=0.02)
        self.branches = nn.ModuleList()
        for _ in range(size.layers):
            mlp = nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
            self.branches.extend([_Attention(size), nn.Sequential(nn.LayerNorm(width), *mlp)])
        self.last_norm = nn.LayerNorm(width)

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        with _in_bf16():
            stream = self.words(ids) + self.places
            for branch in self.branches:
                stream = stream + branch(stream)
            logits = self.last_norm(stream) @ self.words.weight.T
            return functional.cross_entropy(logits.view(targets.numel(), -1), targets.view(-1))


class _Classifier(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, labels: Tensor, *inputs: Tensor) -> Tensor:
        with _in_bf16():
            output = self.network(*inputs)
            logits = getattr(output, "logits", output).view(labels.numel(), -1)
            return functional.cross_entropy(logits, labels.view(-1))


class _ActorAndCritics(nn.Module):
    def __init__(self, state: int, action: int, hidden: int) -> None:
        super().__init__()

        def network(first: int, last: int) -> nn.Module:
            middle = nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()
            return nn.Sequential(nn.Linear(first, hidden), *middle, nn.Linear(hidden, last))

        self.actor = network(state, action)
        self.critics = nn.ModuleList(network(state + action, 1) for _ in range(2))

    def forward(self, states: Tensor, returns: Tensor) -> Tensor:
        pairs = torch.hstack((states, torch.tanh(self.actor(states))))
        first, second = (functional.mse_loss(critic(pairs), returns) for critic in self.critics)
        return first + second


def gpt(preset: str = "tiny") -> Workload:
    size = PRESETS[preset]
    batch = [torch.randint(size.vocabulary, (size.batch, size.context)) for _ in range(2)]
    return Workload(Gpt(size), batch)


def llama() -> Workload:
    import transformers

    sizes = {"vocab_size": 2048, "hidden_size": 256, "intermediate_size": 688}
    options: Any = {"num_hidden_layers": 6, "num_attention_heads": 4, "use_cache": False, **sizes}
    network = transformers.AutoModelForCausalLM.from_config(transformers.LlamaConfig(**options))
    labels, ids = torch.randint(2048, (4, 128)), torch.randint(2048, (4, 128))
    mask = torch.ones(128, 128, dtype=torch.bool).tril().repeat(4, 1, 1, 1)
    return Workload(_Classifier(network), [labels, ids, mask])


def critics() -> Workload:
    return Workload(_ActorAndCritics(17, 6, 256), [torch.randn(256, 17), torch.randn(256, 1)])


def resnet() -> Workload:
    import torchvision

    network = torchvision.models.resnet18(num_classes=10).to(memory_format=torch.channels_last)
    images = torch.randn(64, 32, 32, 3).permute(0, 3, 1, 2)
    return Workload(_Classifier(network), [torch.randint(10, (64,)), images])


def training_step(model: nn.Module, compiles: bool, capturable: bool) -> Callable[..., Tensor]:
    """With clipping and fused AdamW."""
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, lr=3e-4, fused=True, capturable=capturable)
    loss_of = torch.compile(model) if compiles else model

    def step(*batch: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss: Any = loss_of(*batch)
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, max_norm=1)
        optimizer.step()
        result: Tensor = loss.detach()
        return result

    return step


def capture(step: Callable[..., Tensor], batch: list[Tensor]) -> tuple[Callable[[], None], Tensor]:
    """Returns the replay, which reads `batch`, and the tensor in which it leaves the loss."""
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(*batch)
    with torch.cuda.graph(graph, stream=side):
        loss = step(*batch)
    return graph.replay, loss


def milliseconds(step: Callable[[], Any], count: int) -> float:
    """For one call, from the wall time of `count`."""
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - began) / count
