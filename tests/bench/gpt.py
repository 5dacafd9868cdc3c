"""A GPT-2 of 124 million parameters, and the collectives that FSDP would make for it."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

LAYERS, WIDTH, HEADS, WORDS, CONTEXT = 12, 768, 12, 50304, 1024


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.project = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        heads = self.attend(x).unflatten(-1, (3 * HEADS, -1)).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(*heads.chunk(3, 1), is_causal=True)
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Parameter(0.02 * torch.randn(WORDS, WIDTH))
        self.places = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.norm(self.blocks(functional.embedding(tokens, self.words) + self.places))
        logits = functional.linear(x, self.words)
        return functional.cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())


class ShardedTraffic:
    """FSDP makes no calls on one rank, so hooks make them: for each block, and for the rest of the
    model, a gather of bf16 weights a block ahead in each pass, and a scatter of fp32 gradients."""

    def __init__(self, model: Gpt) -> None:
        self.block = sum(parameter.numel() for parameter in model.blocks[0].parameters())
        self.rest = model.words.numel() + model.places.numel()
        self.weights = model.words.new_zeros(2, self.rest, dtype=torch.bfloat16)
        self.gradients = model.words.new_zeros(2, self.rest)
        self.gathering: list[Any] = []
        self.scattering: list[Any] = []
        model.register_forward_pre_hook(lambda *_: self.gather(self.rest))
        for block in model.blocks:
            block.register_forward_pre_hook(self.before_block)

    def before_block(self, _: nn.Module, inputs: tuple[Tensor]) -> None:
        self.gather(self.block)
        inputs[0].register_hook(self.after_block_backward)

    def after_block_backward(self, _: Tensor) -> None:
        self.gather(self.block)
        self.scatter(self.block)

    def gather(self, count: int) -> None:
        while self.gathering:
            self.gathering.pop().wait()
        self.gathering.append(dist.all_gather_into_tensor(*self.weights[:, :count], async_op=True))

    def scatter(self, count: int) -> None:
        work = dist.reduce_scatter_tensor(*self.gradients[:, :count], async_op=True)
        self.scattering.append(work)

    def finish(self) -> None:
        self.scatter(self.rest)
        for work in self.gathering + self.scattering:
            work.wait()
        self.gathering, self.scattering = [], []
