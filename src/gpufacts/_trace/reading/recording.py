"""What `gpufacts.record` adds to a trace, under the top-level key "gpufacts".

This is a stored format. A later release must read every file that an earlier one wrote.
"""

from msgspec import Struct

KEY = "gpufacts"
FORMAT = 1


class RecordedFacts(Struct, frozen=True):
    format: int = FORMAT
    # The length of each step that ran with the profiler off, once warm-up was over.
    untraced_steps_s: tuple[float, ...] = ()
    # The parameters of each Inductor kernel, such as in_ptr0 and out_ptr0, by its kernel_file.
    kernel_parameters: dict[str, tuple[str, ...]] = {}
