"""gpufacts search"""

import click

from gpufacts._catalog.result import SearchResult
from gpufacts._catalog.search import search
from gpufacts._core.errors import InputError
from gpufacts._core.files import check_outputs
from gpufacts.cli.common import json_option, show_result


@click.command()
@click.argument("terms", nargs=-1, metavar="[WORD|CONDITION]...")
@click.option(
    "--generation", metavar="NAME", help="Only this architecture, such as Ampere or Hopper."
)
@click.option(
    "--segment",
    metavar="NAME",
    help="Only desktop, laptop, workstation, datacenter or embedded GPUs.",
)
@click.option("--cc", metavar="X.Y", help="Only this compute capability.")
@click.option("--min-memory", metavar="GIB", help="The same as 'memory>=GIB'.")
@click.option("--min-bandwidth", metavar="GB/S", help="The same as 'bandwidth>=GB/S'.")
@click.option("--sort", metavar="KEY", help="Sort by a key above, largest first, or by name.")
@click.option("--ascending", is_flag=True, help="Sort the smallest first.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Show only the first N.")
@click.option(
    "--columns",
    multiple=True,
    metavar="KEY,...",
    help="Show these columns: keys as above, or fields such as chip and l2_bytes.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    type=click.Path(dir_okay=False),
    help="Write a .py module to vendor, or a .json, .csv or .txt file, instead of printing the "
    "table.",
)
@json_option
def command(
    terms: tuple[str, ...],
    generation: str | None,
    segment: str | None,
    cc: str | None,
    min_memory: str | None,
    min_bandwidth: str | None,
    sort: str | None,
    ascending: bool,
    limit: int | None,
    columns: tuple[str, ...],
    as_csv: bool,
    outputs: tuple[str, ...],
    as_json: bool,
) -> None:
    """Filter and sort the GPUs in the catalog.

    A word matches a name, chip, generation or memory type. A condition compares cc, sms, clock
    (MHz), memory (GiB), bandwidth (GB/s), power (W), nvlink (GB/s), or a dense peak in TFLOP/s:
    fp64, fp32, tf32, fp16, bf16, fp8, fp4, int8. Quote each condition, or the shell reads > as a
    redirection.

    \b
    Examples:
      gpufacts search --generation hopper --sort bandwidth
      gpufacts search 'memory>=48' 'cc>=8.9' --sort fp8 --limit 10
      gpufacts search rtx laptop 'bf16>50' --csv
      gpufacts search blackwell --columns memory,power,fp8,fp4
      gpufacts search 'cc>=7' -o gpu_peaks.py
    """
    check_outputs(outputs, (), SearchResult.formats)
    conditions = [term for term in terms if set(term) & set("<=>")]
    words = " ".join(term for term in terms if term not in conditions)
    shorthands = {"cc=": cc, "memory>=": min_memory, "bandwidth>=": min_bandwidth}
    conditions += [start + value for start, value in shorthands.items() if value]
    result = search(
        words,
        generation=generation,
        segment=segment,
        where=conditions,
        sort=sort,
        ascending=ascending,
        limit=limit,
        columns=columns,
    )
    if outputs and not result:
        raise InputError("No GPU in the catalog matches, so there is nothing to write.")
    # With -o, the file takes the place of a table that may have hundreds of rows.
    text = (lambda: None) if outputs else None
    show_result(result, as_json=as_json, as_csv=as_csv and not as_json, outputs=outputs, text=text)
