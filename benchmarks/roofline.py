"""Judging and drawing launches that are already read. benchmarks.profiles times the whole path."""

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Case, gpufacts_command
from gpufacts._analyze.roofline import roofline
from gpufacts._profiles.launch import LEVELS, Launch
from gpufacts._roofline.views.page import roofline_page

GPU = "H100-SXM"
TABLE = Path(__file__).parent.parent / "examples" / "made-up-table.csv"
KERNELS = 500


def made_up_launches(count: int) -> list[Launch]:
    draw = random.Random(0)
    return [
        Launch(
            name=f"kernel_{index % KERNELS}",
            duration_s=draw.uniform(1e-4, 1e-3),
            flops={"fp32": 10 ** draw.uniform(6, 9)},
            bytes={level: 10 ** draw.uniform(6, 8) for level in LEVELS},
            sm_clock_mhz=draw.uniform(1900, 1980),
        )
        for index in range(count)
    ]


def cases(scratch: Path) -> Iterator[Case]:
    for count in (10, 10_000, 100_000):
        judge = partial(roofline, made_up_launches(count), gpu=GPU)
        yield Case(name=f"roofline(), {count:,} launches summed", ours=judge)
        yield Case(
            name=f"roofline(), {count:,} launches listed", ours=partial(judge, per_launch=True)
        )
    listing = roofline(made_up_launches(10_000), gpu=GPU, per_launch=True)
    yield Case(name="roofline text, 10,000 launches listed", ours=listing.text)
    for form in ("json", "csv"):
        save = partial(listing.save, scratch / f"listing.{form}")
        yield Case(name=f"roofline {form.upper()}, 10,000 launches listed", ours=save)
    many = roofline(made_up_launches(KERNELS), gpu=GPU)
    yield Case(name=f"roofline page, {KERNELS} kernels", ours=partial(roofline_page, many, LEVELS))

    command = gpufacts_command("roofline", TABLE, "--gpu", GPU)
    yield Case(name="roofline, a table of 6 rows", ours=command)
    yield Case(name="roofline PDF, a table of 6 rows", ours=[*command, "-o", scratch / "six.pdf"])
    large = scratch / "large-table.csv"
    rows = (
        f"{one.name},{one.flops['fp32']},{one.bytes['dram']},{one.duration_s},fp32\n"
        for one in made_up_launches(100_000)
    )
    large.write_text("name,flops,bytes,seconds,precision\n" + "".join(rows))
    yield Case(
        name="roofline PNG, a table of 100,000 rows",
        ours=gpufacts_command("roofline", large, "--gpu", GPU, "-o", scratch / "large.png"),
    )
