"""A compiled BF16 training step of a small language model, for the tests on a GPU.

Usage: compiled_step.py plain|graphs FOLDER    records it, and prints its own time for a step
       compiled_step.py count                  marks one step for Nsight Compute

Each activation is several times the size of an H100's L2, so that its traffic reaches DRAM.
Without a GPU the model is tiny, which is enough to try this program.
"""

import sys
import time

import torch
import torch.nn.functional as F  # noqa: N812

import gpufacts

ON_GPU = torch.cuda.is_available()
DEVICE, TOKENS, WIDTH, VOCABULARY = ("cuda", 32768, 4096, 8192) if ON_GPU else ("cpu", 32, 16, 64)
TIMED_STEPS = 10


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(VOCABULARY, WIDTH)
        self.norm, self.last_norm = torch.nn.RMSNorm(WIDTH), torch.nn.RMSNorm(WIDTH)
        self.gate, self.up, self.down = (torch.nn.Linear(WIDTH, WIDTH, False) for _ in range(3))
        self.head = torch.nn.Linear(WIDTH, VOCABULARY, False)

    def forward(self, tokens):
        x = self.embedding(tokens)
        normed = self.norm(x)
        x = x + self.down(F.silu(self.gate(normed)) * self.up(normed))
        return F.cross_entropy(self.head(self.last_norm(x)).float(), tokens)


way = sys.argv[1]
model = Model().to(DEVICE, torch.bfloat16)
compiled = torch.compile(model, mode="reduce-overhead" if way == "graphs" else None)
batch = torch.randint(VOCABULARY, (TOKENS,), device=DEVICE)


def step():
    model.zero_grad()
    torch.compiler.cudagraph_mark_step_begin()
    compiled(batch).backward()


def run(steps):
    for _ in range(steps):
        step()
    if ON_GPU:
        torch.cuda.synchronize()


run(4)
if way == "count":
    with torch.cuda.profiler.profile():
        run(1)
else:
    start = time.perf_counter()
    run(TIMED_STEPS)
    print((time.perf_counter() - start) / TIMED_STEPS)
    for _ in gpufacts.record(range(20), sys.argv[2]):
        step()
