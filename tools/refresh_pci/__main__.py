"""The command. Every source is read and checked before either table is written."""

from collections.abc import Mapping
from pathlib import Path

import click

import gpufacts
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.errors import GpuFactsError
from gpufacts._core.files import write_atomically
from gpufacts._core.jsonform import json_document, json_text
from gpufacts._render.text import paragraph, pluralize
from gpufacts.cli.common import json_option
from gpufacts.cli.exits import BAD_INPUT
from tools.refresh_pci import checks, tables
from tools.refresh_pci.driver_names import parse_driver_names
from tools.refresh_pci.pages import parse_page
from tools.refresh_pci.pci_ids import parse_pci_ids
from tools.refresh_pci.sources import RefreshError, read_source

PCI_IDS = "https://pci-ids.ucw.cz/v2.2/pci.ids.xz"
GPU_PAGE = "https://developer.nvidia.com/cuda/gpus"
LEGACY_PAGE = "https://developer.nvidia.com/cuda/gpus/legacy"
DATA = Path(gpufacts.__file__).parent / "_catalog" / "data"


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("pci_ids", default=PCI_IDS)
@click.option("--gpu-page", default=GPU_PAGE, metavar="SOURCE", help="NVIDIA's CUDA GPU page.")
@click.option("--legacy-page", default=LEGACY_PAGE, metavar="SOURCE", help="Its legacy GPU page.")
@click.option("--no-pages", is_flag=True, help="Do not cross-check against the two pages.")
@click.option(
    "--driver-names",
    multiple=True,
    metavar="SOURCE",
    help="g_nv_name_released.h, or its columns as TSV, to add to the names kept. Repeatable.",
)
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=DATA,
    show_default=False,
    help="The folder of chips.csv and the tables, if not the package's own.",
)
@click.option("--allow-removals", is_flag=True, help="Accept a pci.ids that lacks known IDs.")
@click.option("--dry-run", is_flag=True, help="Report, and write nothing.")
@json_option
def command(
    pci_ids: str,
    gpu_page: str,
    legacy_page: str,
    no_pages: bool,
    driver_names: tuple[str, ...],
    data: Path,
    allow_removals: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Rebuild the PCI tables from pci.ids, and report what needs a look.

    PCI_IDS (by default the PCI ID Project's address) and each SOURCE is a path or an address, plain
    or xz. After an error the exit status is 2 and the tables are as they were.

    \b
    Examples:
      python -m tools.refresh_pci
      python -m tools.refresh_pci pci.ids.xz --gpu-page a.html --legacy-page b.html
      python -m tools.refresh_pci --driver-names g_nv_name_released.h --dry-run
    """
    pages = () if no_pages else (gpu_page, legacy_page)
    try:
        files, findings = rebuild(pci_ids, pages, driver_names, data)
        if findings["removed_ids"] and not allow_removals:
            raise RefreshError(
                f"{pci_ids} lacks {pluralize(len(findings['removed_ids']), 'ID')} of the table, "
                f"such as {findings['removed_ids'][0]}. It may be old or cut short. "
                "If it is right, add --allow-removals."
            )
    except GpuFactsError as error:
        raise _Failure(f"{error} The tables are unchanged.") from error
    changed = {path: text for path, text in files.items() if _differs(path, text)}
    try:
        for path in () if dry_run else changed:
            write_atomically(path, changed[path])
    except GpuFactsError as error:
        raise _Failure(str(error)) from error
    names = [path.name for path in changed]
    if as_json:
        click.echo(
            json_text(json_document({"changed_files": names, "dry_run": dry_run, **findings}))
        )
        return
    _print_findings(findings)
    verb = "Would write" if dry_run else "Wrote"
    click.echo(f"{verb} {' and '.join(names)}." if names else "The tables are up to date.")


def rebuild(
    pci_ids_source: str, pages: tuple[str, ...], name_lists: tuple[str, ...], data: Path
) -> tuple[dict[Path, str], dict[str, list[str]]]:
    """The new text of each table, and the findings by kind."""
    capabilities = {
        row["chip"]: ComputeCapability.parse(row["compute_capability"])
        for row in tables.read_rows(data / "chips.csv")
    }
    if not capabilities:
        raise RefreshError(f"{data} has no chips.csv. Give the catalog's data folder.")
    pci_ids = parse_pci_ids(read_source(pci_ids_source), pci_ids_source)
    # A driver's list drops the GPUs that it no longer supports, so lists add up.
    names = tables.early_vgpu_names(pci_ids) | tables.read_driver_names(data)
    for source in name_lists:
        names |= parse_driver_names(read_source(source), source)
    listed = [entry for page in pages for entry in parse_page(read_source(page), page)]

    devices = tables.derive_devices(pci_ids, names, capabilities)
    claims = checks.Claims(devices=devices, names=names, capabilities=capabilities, listed=listed)
    files = {
        data / tables.DEVICES_FILE: tables.devices_text(devices, pci_ids.version),
        data / tables.NAMES_FILE: tables.names_text(names),
    }
    return files, {
        **tables.changes(data, devices),
        "new_chips": list(checks.new_chips(claims)),
        "gpus_with_no_chip": [
            f"{device:04x} {row.label}".rstrip()
            for device, row in devices.items()
            if row.function == "gpu" and not row.chip
        ],
        "descriptions_not_understood": [
            f"{device:04x} {label}"
            for device, label in pci_ids.labels.items()
            if device not in devices
        ],
        "conflicts": list(checks.conflicts(claims)),
        "products_with_no_row": list(checks.products_with_no_row(claims)),
    }


class _Failure(click.ClickException):
    exit_code = BAD_INPUT

    def format_message(self) -> str:
        return paragraph(self.message, first="Error: ", rest="").removeprefix("Error: ")


def _differs(path: Path, text: str) -> bool:
    return not path.exists() or path.read_text(encoding="utf-8") != text


def _print_findings(findings: Mapping[str, list[str]]) -> None:
    for kind, lines in findings.items():
        heading = kind.replace("_", " ").capitalize().replace(" ids", " IDs").replace("Gpu", "GPU")
        click.echo(f"{heading}: {len(lines) or 'none'}")
        for line in lines:
            click.echo(paragraph(line, first="  ", rest="    "))


if __name__ == "__main__":
    command()
