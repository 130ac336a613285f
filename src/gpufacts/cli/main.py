"""The `gpufacts` command: loads one subcommand."""

import importlib
from typing import Any

import click

import gpufacts
from gpufacts._render.text import in_words
from gpufacts.cli.exits import clean_exit, terminal_safeguards

# The commands by task. Their summaries are here so that --help and completion load none of them.
_GROUPS = {
    "Look up a GPU": {
        "info": "Show a GPU's specs and peak FLOP/s, or compare several.",
        "search": "Filter and sort the catalog of GPUs.",
        "pci": "Turn a PCI ID into a chip and a compute capability.",
    },
    "Inspect this machine": {
        "list": "List the GPUs, and any problem with them or the driver.",
        "topology": "Show the NVLink and PCIe paths between the GPUs.",
        "snapshot": "Save this machine to a file that other commands can read.",
    },
    "Find a bad GPU": {
        "check": "Check the GPUs' health. It is safe beside a running job.",
        "measure": "Benchmark bandwidth and FLOP/s against the theoretical peaks.",
        "fleet": "Find the faulty or slow machine among many.",
    },
    "Speed up your code": {
        "trace": "Show where a PyTorch step's time goes, and what to fix first.",
        "profile": "Run a program under Nsight Compute and show its roofline.",
        "roofline": "Show a saved profile's roofline as a table, picture or page.",
        "occupancy": "Calculate a kernel's occupancy, and what limits it.",
    },
    "Build and ship": {
        "targets": "Print the nvcc, CMake or PyTorch flags for a set of GPUs.",
        "compat": "Say whether a wheel, binary or PyTorch build runs on a GPU.",
    },
}
COMMANDS = {name: summary for group in _GROUPS.values() for name, summary in group.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"gpufacts.cli.{cmd_name}").command
        command.name, command.short_help = cmd_name, COMMANDS[cmd_name]
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for task, group in _GROUPS.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), group[name]) for name in group])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{args[0]}'.{_hint(args[0].lower())}")
        return super().resolve_command(ctx, args)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        with clean_exit(), terminal_safeguards():
            return super().main(*args, **kwargs)

    # click itself would give a closed pipe and Ctrl-C status 1, which here is a negative verdict.
    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with clean_exit():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with clean_exit():
            return super().invoke(ctx)


def _hint(typed: str) -> str:
    """Suggest the commands that a mistyped or shortened name may stand for."""
    from difflib import get_close_matches

    near = [name for name in COMMANDS if typed and name.startswith(typed)]
    near = near or get_close_matches(typed, COMMANDS, n=2, cutoff=0.65)
    return f" Did you mean {in_words(map(repr, near), 'or')}?" if near else ""


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(
    gpufacts.__version__, "-V", "--version", prog_name="gpufacts", message="%(prog)s %(version)s"
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else.")
@click.pass_context
def main(ctx: click.Context, as_json: bool) -> None:
    """Find out what an NVIDIA GPU is, what it can do, and how close your code gets.

    With no command, it lists the GPUs in this machine. For a command's options and examples, run
    `gpufacts COMMAND --help`.

    \b
    Exit status: 0 done, 1 a negative verdict, 2 bad input, 3 no usable GPU.
    Set NO_COLOR=1 to turn off color.
    Shell completion (also zsh_source, fish_source):
      eval "$(_GPUFACTS_COMPLETE=bash_source gpufacts)"
    """
    if ctx.invoked_subcommand is None:
        ctx.invoke(importlib.import_module("gpufacts.cli.list").command, as_json=as_json)
    elif as_json:
        ctx.default_map = {ctx.invoked_subcommand: {"as_json": True}}
