"""The switches of the serving engines, whose users do not call torch.compile themselves."""

from typing import NamedTuple

from gpufacts._trace.reading.serving import Engine


class EngineRemedies(NamedTuple):
    # For a step that launches its kernels one by one.
    use_graphs: str
    # For a decode step that replays a graph for each piece of the model, if it has a switch.
    use_full_graphs: str | None
    # For a GPU that waits while the engine prepares the next step.
    overlap_scheduling: str


REMEDIES: dict[Engine, EngineRemedies] = {
    "vLLM": EngineRemedies(
        use_graphs="Let vLLM replay CUDA graphs: run it without --enforce-eager, with a "
        "cudagraph_mode other than NONE, and with cudagraph_capture_sizes that cover this batch.",
        use_full_graphs="Set vLLM's cudagraph_mode to FULL_AND_PIECEWISE, if the attention backend "
        "supports it.",
        overlap_scheduling="Run vLLM with --async-scheduling.",
    ),
    "SGLang": EngineRemedies(
        use_graphs="Let SGLang replay CUDA graphs: run it without --disable-decode-cuda-graph "
        "(before 1.0, --disable-cuda-graph), and with a --cuda-graph-max-bs-decode that covers "
        "this batch.",
        use_full_graphs=None,
        overlap_scheduling="Run SGLang without --disable-overlap-schedule.",
    ),
}
# SGLang has other graphs for prefill than for decode.
SGLANG_PREFILL_GRAPHS = (
    "Let SGLang replay CUDA graphs in prefill: run it without --disable-prefill-cuda-graph."
)
