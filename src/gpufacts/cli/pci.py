"""gpufacts pci"""

import click

from gpufacts._catalog.result import PciListing
from gpufacts._core.errors import InputError
from gpufacts._core.files import check_outputs, output_format, write_atomically
from gpufacts._resolve.list_pci import list_pci
from gpufacts.cli.common import json_option, tell

_ENDINGS = {"table": "txt", "json": "json", "csv": "csv", "rust": "rs"}


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="List every known ID.")
@click.option(
    "--format",
    "named_format",
    type=click.Choice(list(_ENDINGS), case_sensitive=False),
    help="The output format. Default: a table, or with -o, the file's extension.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    metavar="FILE",
    help="Write a .json, .csv, .rs or .txt file instead of printing.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def command(
    ids: tuple[str, ...],
    everything: bool,
    named_format: str | None,
    output: str | None,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Identify a PCI ID's chip and compute capability.

    This needs no driver and no network. With no ID, it lists the NVIDIA devices on this machine's
    PCI bus (Linux).

    \b
    Examples:
      gpufacts pci 10de:2330 0x2684 0x20B010DE
      gpufacts pci 10de:25b6:10de:157e          # with a subsystem ID
      gpufacts pci "$(lspci -nn -s 01:00.0)"
      gpufacts pci --all --csv
      gpufacts pci --all -o nvidia_gpus.rs      # a Rust module
    """
    flags = {"json": as_json, "csv": as_csv}
    asked = {name for name in _ENDINGS if flags.get(name) or name == named_format}
    if len(asked) > 1:
        raise InputError(f"Give one format, not both {' and '.join(sorted(asked))}.")
    check_outputs([output], ())
    if asked or output is None:
        form = _ENDINGS[asked.pop() if asked else "table"]
    else:
        form = output_format(output, PciListing.formats)
    text = list_pci(*ids, everything=everything).text(form)
    if output is None:
        click.echo(text, nl=False)
    else:
        write_atomically(output, text)
        tell(f"Wrote {output}")
