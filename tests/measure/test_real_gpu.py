"""The kernels and the command on a real GPU: `pytest --gpu tests/measure --record FOLDER`."""

import json
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest

import gpufacts
from gpufacts._core.architecture import ComputeCapability
from gpufacts._core.measurement import FAILING_VERDICTS
from gpufacts._measure import arithmetic, links, memtest
from gpufacts._measure.benchmarks import BENCHMARKS
from gpufacts._measure.compiler import SkippedError, WrongResultError
from gpufacts._measure.recipe import KernelLoad
from gpufacts._measure.session import Session, session_for
from gpufacts._measure.timing import QUICK, measure_load

pytestmark = pytest.mark.gpu

KERNEL_TESTS = [one for one in BENCHMARKS if one.family not in ("host", "peer", "gemm")]
HOLD_MEMORY = """
import sys
from gpufacts._measure.device import Device
device = Device(0)
device.allocate(device.free_bytes() - 2**30)
print(flush=True)
sys.stdin.read()
"""


def measured(cli_process, *args, record=None):
    result = cli_process("measure", "--gpu", 0, "--json", *args)
    assert result.stdout, result.stderr
    document = json.loads(result.stdout)
    if record:
        text = json.dumps(document, separators=(",", ":"))
        text = text.replace(json.dumps(document["hostname"]), '"recorded"')
        for number, gpu in enumerate(document["gpus"], 1):
            real, made_up = gpu["uuid"][4:], f"{number:08x}-0000-4000-8000-000000000000"
            text = text.replace(real, made_up)
            text = text.replace(real.replace("-", ""), made_up.replace("-", ""))
        record.write_text(text + "\n")
    return document["gpus"][0]["measurements"]


def failures(found):
    return {key: one["reason"] for key, one in found.items() if one["verdict"] in FAILING_VERDICTS}


def free_mib():
    query = ["nvidia-smi", "-i", "0", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query))


def test_a_run_is_healthy_and_repeats_within_two_percent(cli_process, recordings_out):
    first = measured(cli_process, record=recordings_out / "measure.json")
    again = ("--sweep", "--sustain", 15)
    second = measured(cli_process, *again, record=recordings_out / "measure-curves.json")
    assert failures(first) == failures(second) == {}
    own = [one.key for one in KERNEL_TESTS if first[one.key]["value"]]
    assert {key: second[key]["value"] for key in own} == pytest.approx(
        {key: first[key]["value"] for key in own}, rel=0.02
    )


def test_the_memory_test_covers_the_free_memory_in_seconds(cli_process, recordings_out):
    """Each run also plants a wrong word, and fails unless it finds it."""
    record = recordings_out / "measure-memtest.json"
    found = measured(cli_process, "--only", "memtest", record=record)["memtest"]
    report = found["memory_test"]
    assert (found["verdict"], report["wrong_reads"]) == ("healthy", 0)
    assert report["tested_bytes"] >= 0.95 * report["free_bytes"]
    # The aim is 10 s for 80 GB at 2 TB/s, which is 250 times one read of the memory.
    one_read_s = report["tested_bytes"] / gpufacts.devices()[0].memory_bandwidth_gbs / 1e9
    assert found["duration_s"] < 250 * one_read_s


def test_ctrl_c_frees_everything():
    before = free_mib()
    command = [sys.executable, "-m", "gpufacts", "measure", "--only", "fp32", "--sustain", "60"]
    with subprocess.Popen(command) as process:
        while free_mib() >= before and process.poll() is None:
            time.sleep(0.2)
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130
    assert free_mib() >= before


def test_little_free_memory_skips_and_fails_nothing(cli_process):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD_MEMORY], **pipes) as holder:
        holder.stdout.readline()
        found = measured(cli_process, "--quick")
    assert found["fp32"]["verdict"] == "healthy" and not failures(found)


def test_another_process_makes_it_inconclusive(cli_process, recordings_out):
    command = [sys.executable, "-m", "gpufacts", "measure", "--only", "fp32", "--sustain", "60"]
    with subprocess.Popen(command) as other:
        time.sleep(3)
        try:
            found = measured(cli_process, "--quick", record=recordings_out / "measure-shared.json")
        finally:
            other.send_signal(signal.SIGINT)
    assert found["fp32"]["verdict"] == "inconclusive" and not failures(found)
    assert "another process" in found["fp32"]["reason"]


class TestInThisProcess:
    """Last, since the context made here would be another process to the tests above."""

    @pytest.fixture
    def session(self):
        session = session_for(gpufacts.devices()[0])
        yield session
        session.release()

    @pytest.mark.parametrize("one", KERNEL_TESTS, ids=lambda one: one.key)
    def test_the_check_notices_wrong_and_missing_work(self, session, one):
        try:
            load = one.recipe.load(session)
        except SkippedError as why:
            pytest.skip(str(why))
        load.run_checked(3)
        if one.key not in ("dram_write", "dram_copy", "dram_triad"):
            load.job.iterations = 4
            with pytest.raises(WrongResultError):
                load.check_output()
            load.job.iterations = 3
        load.device.clear(load.job.output, 4)
        with pytest.raises(WrongResultError, match=r"^1 of"):
            load.check_output()

    def test_the_memory_test_reports_a_word_that_was_spoilt(self, session, monkeypatch):
        write = memtest._Memory.write

        def write_and_spoil(memory, test):
            write(memory, test)
            session.device.clear(memory._chunks[0][0] + 0x12340, 8)

        monkeypatch.setattr(memtest._Memory, "write", write_and_spoil)
        found = memtest.Memtest().measure(session, "GiB", QUICK, lambda text: None)
        assert (found.verdict, found.memory_test.wrong_words) == ("failed", 1)
        assert found.memory_test.places[0].offset == 0x12340

    @pytest.mark.parametrize("capability", [(7, 0), (7, 5), (8, 0), (8, 9)], ids=str)
    @pytest.mark.parametrize("precision", ["fp64", "tf32", "fp16", "bf16", "fp8", "int8"])
    def test_older_generations_instructions_give_right_products(
        self, session, capability, precision
    ):
        older = replace(session.gpu, compute_capability=ComputeCapability(*capability))
        try:
            plan = arithmetic.Tensor(precision).plan(older)
        except SkippedError as why:
            pytest.skip(str(why))
        if capability > session.capability:
            pytest.skip("needs a newer GPU")
        load = KernelLoad(session, plan.kernel)
        plan.set_up(load)
        assert load.run_checked(3).seconds > 0

    @pytest.mark.parametrize("both_ways", [False, True])
    def test_a_peer_copy_with_this_gpu_as_its_own_peer(self, session, monkeypatch, both_ways):
        monkeypatch.setattr("gpufacts._measure.device.Device.enable_peer_access", lambda *_: None)
        peer = Session(session.gpu)
        load = links.PeerLoad(session, peer, both_ways)
        found = measure_load(load, "GB/s", QUICK, session.telemetry)
        peer.release()
        # Each byte is read from and written to the same memory.
        assert 0.25 < found.value / session.gpu.memory_bandwidth_gbs < 0.55
