"""The driver runs in another process, whatever the caller is and whatever the driver does."""

import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.standin import H100, RTX_2060, standin_env, use_standin

import gpufacts

SHOW = "m = gpufacts.this_machine(); print(len(m.devices), *(p.kind for p in m.problems))"


def python(code, env, **options):
    command = [sys.executable, "-c", f"import os, sys, gpufacts\n{textwrap.dedent(code)}"]
    found = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, **options)
    assert (found.returncode, found.stderr) == (0, "")
    return found.stdout.split()


def processes_on(env):
    """Those that have this machine's stand-in loaded, once any that are dying have died."""

    def loaded(process):
        try:
            return env["GPUFACTS_STANDIN"].encode() in (process / "environ").read_bytes()
        except OSError:
            return False

    deadline = time.monotonic() + 10
    while (left := list(filter(loaded, Path("/proc").glob("[0-9]*")))) and (
        time.monotonic() < deadline
    ):
        time.sleep(0.05)
    return left


def test_importing_and_asking_load_no_nvidia_library_and_a_fork_can_start_cuda(tmp_path):
    """pytorch/pytorch#190708. The stand-in, like the driver, refuses a fork of its process."""
    code = """
        import ctypes
        def cuda_in_a_fork():
            if (pid := os.fork()) == 0:
                os._exit(ctypes.CDLL("libcuda.so.1").cuInit(0))
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print(len(gpufacts.devices()), cuda_in_a_fork())
        maps = open("/proc/self/maps").read()
        print("libcuda" in maps or "libnvidia" in maps or "pynvml" in sys.modules)
        ctypes.CDLL("libcuda.so.1").cuInit(0)
        print(cuda_in_a_fork(), len(gpufacts.devices(refresh=True)))
    """
    assert python(code, standin_env(tmp_path, [H100])) == ["1", "0", "False", "3", "1"]


@pytest.mark.parametrize("fault", ["crash", "exit"])
def test_a_crash_keeps_what_was_said_before_it(monkeypatch, tmp_path, fault):
    use_standin(monkeypatch, tmp_path, [H100, RTX_2060], faults={"cuda.devices.1.10": fault})
    machine = gpufacts.this_machine()
    assert [problem.kind for problem in machine.problems] == ["driver_crash"]
    assert [gpu.sm_count for gpu in machine.devices] == [132, 30]
    assert [gpu.attributes.get("warp_size") for gpu in machine.gpus] == [32, None]
    assert all(gpu.memory_free_bytes for gpu in machine.gpus)


def test_a_hang_in_both_libraries_costs_one_deadline_and_leaves_no_process(monkeypatch, tmp_path):
    faults = {"cuda.init": "hang", "nvml.devices.0.MemoryInfo.total": "hang"}
    env = use_standin(monkeypatch, tmp_path, [H100, RTX_2060], faults=faults)
    machine = gpufacts.this_machine(timeout_s=2)
    assert [problem.kind for problem in machine.problems] == ["driver_hang"] * 2
    assert [gpu.uuid is not None for gpu in machine.gpus] == [True, True]
    assert processes_on(env) == []


def test_an_interrupt_leaves_no_process(tmp_path):
    env = standin_env(tmp_path, [H100], faults={"cuda.init": "hang"})
    code = """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.7)
        try:
            gpufacts.devices()
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert python(code, env) == ["interrupted"]
    assert processes_on(env) == []


CALLERS = {
    "ignores SIGCHLD": "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    "embedded": "sys.executable = sys._base_executable = '/usr/bin/false'",
    "has no executable": "sys.executable = sys._base_executable = ''",
    "frozen": "sys.frozen = True",
    "can start no thread": "import threading; threading.stack_size(2**47)",
    "has no standard input": "os.close(0)",
    "frozen, with no standard input or error": "sys.frozen = True; os.close(0); os.close(2)",
    "in a folder that is gone": "sys.path.remove(''); os.rmdir(os.getcwd())",
    "among files named like modules": (
        "sys.path.remove(''); [open(f'{n}.py', 'w').write('1/0') for n in ('ctypes', 'pynvml')]"
    ),
}


@pytest.mark.parametrize("caller", CALLERS)
def test_any_caller(tmp_path, caller):
    (tmp_path / "cwd").mkdir()
    env = standin_env(tmp_path, [H100], faults={"nvml.devices.0.nvlinks": "crash"})
    said = python(f"{CALLERS[caller]}\n{SHOW}", env, cwd=tmp_path / "cwd")
    assert said == ["1", "driver_crash"]


def test_a_process_that_cannot_start_is_a_problem(monkeypatch, tmp_path):
    use_standin(monkeypatch, tmp_path, [H100])
    (tmp_path / "python").write_text("")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert {problem.kind for problem in gpufacts.this_machine().problems} == {"probe_failed"}


def test_threads_share_one_answer_until_a_refresh_or_another_choice(monkeypatch, tmp_path):
    use_standin(monkeypatch, tmp_path, [H100, RTX_2060])
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: gpufacts.devices(), range(8)))
    assert all(answer is answers[0] for answer in answers)
    assert gpufacts.devices(refresh=True) is not answers[0]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert [gpu.name for gpu in gpufacts.devices()] == [RTX_2060.name]


def test_a_fork_during_another_threads_query_does_not_deadlock(tmp_path):
    code = """
        import signal, threading, warnings
        import gpufacts._machine.api
        warnings.simplefilter("ignore")
        asking = threading.Thread(target=gpufacts.devices)
        asking.start()
        while asking.is_alive() and "gpufacts._machine.interpret.machine" not in sys.modules:
            pass
        if (pid := os.fork()) == 0:
            signal.alarm(15)
            os._exit(len(gpufacts.devices()))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    """
    assert python(code, standin_env(tmp_path, [H100] * 2)) == ["2"]
