"""What real GPUs gave, judged and shown again."""

from dataclasses import replace
from pathlib import Path

import pytest

from gpufacts import MeasuredMachine, load_machine
from gpufacts._measure.verdict import judge, overall_verdict
from gpufacts._measure.views.plot import measurements_picture
from gpufacts.types import Measurement

RECORDINGS = Path(__file__).parent.parent / "recordings"
# The recordings keep the words of the version that made them.
REWORDED = {
    "the limit at the measured clock": "the peak for the measured clock",
    "the memory's pin rate": "the theoretical memory bandwidth",
    "the samples are unsteady": "the timings vary too much to be sure",
}


def recorded(pattern):
    return sorted(str(path.relative_to(RECORDINGS)) for path in RECORDINGS.glob(f"*/{pattern}"))


@pytest.mark.parametrize("name", recorded("measure*.json"))
def test_a_recording_is_judged_as_it_was(recordings, name):
    gpu = load_machine(recordings / name).gpus[0]
    again = {key: judge(gpu, found) for key, found in gpu.measurements.items()}
    for key, found in gpu.measurements.items():
        reason = found.reason
        for old, new in REWORDED.items():
            reason = reason and reason.replace(old, new)
        assert (again[key].verdict, again[key].reason) == (found.verdict, reason)
        if found.verdict == "inconclusive":
            assert (again[key].value, again[key].at_least) == (None, found.value)
            continue
        share = found.fraction_of_peak
        assert again[key].fraction_of_peak == (share and pytest.approx(share, rel=1e-4))
    assert overall_verdict(again.values()) == ("inconclusive" if "shared" in name else "healthy")


@pytest.mark.parametrize("name", recorded("measure*.json"))
def test_the_text_fits_80_columns_and_names_every_test(recordings, name):
    machine = load_machine(recordings / name)
    text = str(MeasuredMachine.of(machine))
    assert max(map(len, text.splitlines())) <= 80
    assert all(
        key in text
        for key in machine.gpus[0].measurements
        if not key.startswith(("sweep", "memtest"))
    )


@pytest.mark.parametrize("name", recorded("measure-curves.json"))
def test_the_sweeps_level_off_at_the_single_tests_figures(recordings, name):
    found = load_machine(recordings / name).gpus[0].measurements
    for sweep, kind in (("sweep_bandwidth", "read"), ("sweep_latency", "latency")):
        curve = {point["bytes"]: point["value"] for point in found[sweep].curve}
        plateaus = [curve[2**16], curve[2**23], found[sweep].value]
        singles = [found[f"{level}_{kind}"].value for level in ("l1", "l2", "dram")]
        assert plateaus == pytest.approx(singles, rel=0.06)


@pytest.mark.parametrize(("name", "panels"), [("measure.json", 1), ("measure-curves.json", 6)])
def test_the_picture_has_a_line_for_each_gpu_and_keeps_names_as_text(recordings, name, panels):
    machine = load_machine(recordings / "h200" / name)
    gpus = tuple(replace(machine.gpus[0], index=n, name="$x_$") for n in range(2))
    figure = measurements_picture(MeasuredMachine(gpus=tuple(gpus)))
    figure.draw_without_rendering()
    assert [axes.get_legend_handles_labels()[1] for axes in figure.axes] == [
        ["GPU 0", "GPU 1"]
    ] * panels


def test_limits_and_tests_of_an_unknown_family_have_their_rows(recordings):
    machine = load_machine(recordings / "h100" / "measure-shared.json")
    (gpu,) = machine.gpus
    figures = {key: judge(gpu, found) for key, found in gpu.measurements.items()}
    figures["atomics"] = Measurement(value=42, unit="Gatom/s", family="atomic")
    measured = MeasuredMachine.of(replace(machine, gpus=(replace(gpu, measurements=figures),)))
    text = " ".join(str(measured).split())
    assert "dram_read >1626 GB/s 3352 >48%" in text
    assert "Other atomics 42 Gatom/s" in text
    saved = measured.to_dict()["gpus"][0]["measurements"]["dram_read"]
    assert (saved["value"], round(saved["at_least"])) == (None, 1626)


def test_the_roofline_draws_the_measured_roofs(cli, recordings):
    path = recordings / "h100" / "measure.json"
    l2 = load_machine(path).gpus[0].measurements["l2_read"].value
    result = cli("roofline", "--gpu", path)
    assert "measured" in result.stdout
    assert f"{l2:.0f}" in result.stdout.replace(",", "")
