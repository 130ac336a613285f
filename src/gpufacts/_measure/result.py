"""What `measure_ceilings` returns."""

from dataclasses import dataclass, fields
from pathlib import Path

from gpufacts._core.files import StrPath, check_outputs
from gpufacts._core.findings import Finding
from gpufacts._core.gpu import Gpu
from gpufacts._core.measurement import FAILING_VERDICTS
from gpufacts._machine.api import save_snapshot
from gpufacts._machine.result import Machine
from gpufacts._machine.snapshot.write import is_folder
from gpufacts._render.result import views_in


@dataclass(frozen=True, kw_only=True, repr=False)
class MeasuredMachine(Machine):
    """This machine, with `Gpu.measurements` filled for the GPUs that were measured.

    It goes wherever a `Machine` does, and prints as `gpufacts measure` does.
    """

    _views = views_in(
        "gpufacts",
        text="_measure.views.text:measurements_text",
        picture="_measure.views.plot:measurements_picture",
        data="_machine.snapshot.write:snapshot_json",
        snapshot="_machine.snapshot.write:snapshot_text",
    )

    @classmethod
    def of(cls, machine: Machine) -> "MeasuredMachine":
        """Wrap a loaded machine, so that its saved measurements can be printed and plotted."""
        return cls(**{field.name: getattr(machine, field.name) for field in fields(machine)})

    @property
    def measured_gpus(self) -> tuple[Gpu, ...]:
        """The GPUs that have measurements."""
        return tuple(gpu for gpu in self.gpus if gpu.measurements)

    @property
    def failed(self) -> bool:
        """Whether a test is low, invalid or failed, or a measured GPU or the machine is faulty."""
        gpus = self.measured_gpus
        verdicts = {measured.verdict for gpu in gpus for measured in gpu.measurements.values()}
        has_fault = bool(self.machine_faults) or any(map(self.faults_of, gpus))
        return has_fault or not verdicts.isdisjoint(FAILING_VERDICTS)

    @property
    def machine_faults(self) -> tuple[Finding, ...]:
        """The faults that `check` finds in the machine as a whole, such as a lost GPU."""
        return tuple(fault for fault in self.health.faults if not (fault.uuid or fault.pci_address))

    def faults_of(self, gpu: Gpu) -> tuple[Finding, ...]:
        """Return the faults that `check` finds in this GPU."""
        # A MIG slice shares its parent's faults.
        identifiers = {gpu.uuid, gpu.parent and gpu.parent.uuid, gpu.pci_address} - {None}
        faults = self.health.faults
        return tuple(fault for fault in faults if (fault.uuid or fault.pci_address) in identifiers)

    def __repr__(self) -> str:
        measured = len(self.measured_gpus)
        return f"MeasuredMachine({self.hostname!r}, {measured} measured, failed={self.failed})"

    def save(self, path: StrPath) -> None:
        """Write a snapshot (.json, or HOST.json in a folder), a .txt, or a .png, .svg or .pdf."""
        if is_snapshot_path(path):
            check_outputs([] if is_folder(path) else [path], self._inputs())
            save_snapshot(self, path)
        else:
            super().save(path)


def is_snapshot_path(path: StrPath) -> bool:
    return is_folder(path) or Path(path).suffix.lower() in ("", ".json")
