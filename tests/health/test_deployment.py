"""The example deployments, each checked with the tool that it is for."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from support.slurm import run_on_slurm
from support.standin import standin_env
from support.standin_machines import SOUND_H100

EXAMPLES = Path(__file__).parents[2] / "examples" / "health"
SOUND = [SOUND_H100] * 8
REMAPPED = replace(SOUND_H100, nvml=SOUND_H100.nvml | {"RemappedRows.1": 5, "RemappedRows.2": 1})
SICK = [*SOUND[:3], REMAPPED, *SOUND[4:]]
REASON = "GPU 3 (0000:04:00.0): a row remap is pending"
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def test_promtool_accepts_the_metrics(probe, cli, tmp_path, need):
    promtool = need(shutil.which("promtool"), "promtool, of Prometheus")
    xids = "".join(f"4,1,5,-;NVRM: Xid (PCI:0000:02:00): {code}, x\n" for code in (48, 95, 13))
    probe(SICK, env={"SLURMD_NODENAME": 'odd"\\host'}, files={"dev/kmsg": xids})
    assert cli("check", "--ignore", "fabric", "-o", tmp_path / "gpu.prom").exit_code == 1
    text = (tmp_path / "gpu.prom").read_text()
    subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)
    assert 'gpufacts_check_faults{machine="odd\\"\\\\host"} 3\n' in text
    series = [line.rpartition(" ")[0] for line in text.splitlines() if line[0] != "#"]
    assert len(series) == len(set(series))

    def values(metric):
        lines = (line for line in text.splitlines() if line.startswith(f"gpufacts_check_{metric}"))
        return [int(line.rpartition(" ")[2]) for line in lines]

    assert values("rows_remapped_uncorrectable") == [0, 0, 0, 5, 0, 0, 0, 0]
    assert values("uncorrectable_ecc_errors") == [0] * 8
    # An H100 retires no pages, and what was not read is not 0.
    assert values("pages_retired") == []


def test_the_alerts_fire_on_the_metrics_that_check_writes(probe, cli, tmp_path, need):
    """The node is sound for ten minutes. Then it is sick, and the checks stop."""
    promtool = need(shutil.which("promtool"), "promtool, of Prometheus")
    capped = replace(SOUND_H100, nvml=SOUND_H100.nvml | {"EnforcedPowerLimit": 500_000})
    scrapes = []
    for gpus in (SOUND, [capped, *SICK[1:]]):
        probe(gpus, env={"SLURMD_NODENAME": "n1"})
        cli("check", "-o", tmp_path / "gpu.prom")
        lines = (tmp_path / "gpu.prom").read_text().splitlines()
        scrape = dict(line.rsplit(" ", 1) for line in lines if line[0] != "#")
        assert abs(int(scrape["gpufacts_check_timestamp_seconds"]) - time.time()) < 600
        scrapes.append(scrape | {"gpufacts_check_timestamp_seconds": 0})
    before, after = scrapes
    series = [
        {"series": name, "values": f"{before.get(name, '_')}x10 {value}x60"}
        for name, value in after.items()
    ]
    alerts = ("GpuFault", "GpuWarning", "GpuRowsRemapped", "GpuCheckStale")
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    expected = [
        {
            "expr": query,
            "eval_time": when,
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing],
        }
        for when, firing in (("9m", ()), ("15m", alerts[::2]), ("50m", alerts))
    ]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": expected}
    rules = EXAMPLES / "prometheus-alerts.yml"
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(rules)], "tests": [test]}))
    subprocess.run([promtool, "check", "rules", rules], check=True)
    subprocess.run([promtool, "test", "rules", tmp_path / "test.yml"], check=True)


def test_systemd_accepts_the_timer_and_its_command_writes_the_metrics(need, tmp_path):
    analyze = need(shutil.which("systemd-analyze"), "systemd-analyze")
    units = [EXAMPLES / f"gpufacts-check.{kind}" for kind in ("service", "timer")]
    run = subprocess.run([analyze, "verify", *units], capture_output=True, text=True)
    # A misspelled setting is only a message, with status 0.
    assert (run.returncode, "gpufacts-check" in run.stderr) == (0, False), run.stderr
    service = dict(line.split("=", 1) for line in units[0].read_text().split("\n") if "=" in line)
    *command, output = service["ExecStart"].split()
    output = tmp_path / Path(output).name
    env = os.environ | standin_env(tmp_path, SICK) | {"PATH": PATH}
    status = subprocess.run([*command, output], env=env, capture_output=True).returncode
    assert str(status) in service["SuccessExitStatus"].split()
    assert 'rule="row_remap",severity="fault"' in output.read_text()


@pytest.mark.parametrize(("gpus", "status", "start"), [(SOUND, 0, "No fault"), (SICK, 1, REASON)])
def test_the_node_problem_detector_plugin(tmp_path, gpus, status, start):
    config = json.loads((EXAMPLES / "node-problem-detector.json").read_text())
    (rule,) = config["rules"]
    assert rule["condition"] == config["conditions"][0]["type"]
    env = os.environ | standin_env(tmp_path, gpus) | {"PATH": PATH}
    command = [EXAMPLES / Path(rule["path"]).name, *rule["args"]]
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    (line,) = run.stdout.splitlines()
    assert (run.returncode, line[: len(start)]) == (status, start)
    assert len(line) <= config["pluginConfig"]["max_output_length"]


def start_with_mocks(folder, gpufacts, gres="gpu:8", state="IDLE"):
    """Start the Slurm script beside a mock scontrol and gpufacts, which note their arguments."""
    show = f"NodeName=n1 Arch=x86_64\n   Gres={gres}\n   State={state} ThreadsPerCore=1"
    programs = {
        "scontrol": f'if [ "$1" = show ]; then echo "{show}"; else echo "$@" > update; fi',
        "gpufacts": f'echo "$@" > arguments; {gpufacts}',
    }
    for name, body in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    env = {"PATH": f"{folder}:/usr/bin:/bin", "SLURMD_NODENAME": "n1"}
    script = EXAMPLES / "slurm-health-check.sh"
    return subprocess.Popen([script], cwd=folder, env=env, start_new_session=True)


@pytest.mark.parametrize(
    ("gpufacts", "state", "drains"),
    [
        ("echo a fault; exit 1", "IDLE", True),
        ("echo a fault; exit 1", "IDLE+DRAIN", False),
        ("echo ImportError >&2; exit 1", "IDLE", False),
        *((f"echo text; exit {status}", "IDLE", False) for status in (0, 2, 3, 70, 127)),
    ],
)
def test_the_slurm_script_drains_on_a_fault_alone(tmp_path, gpufacts, state, drains):
    start_with_mocks(tmp_path, gpufacts, state=state).wait()
    assert (tmp_path / "update").exists() == drains


@pytest.mark.parametrize(
    ("gres", "arguments"),
    [
        ("gpu:4", "check --expect-gpus 4"),
        ("gpu:h100:8(S:0-1),shard:h100:64", "check --expect-gpus 8"),
        ("gpu:a100:2(S:0,2),gpu:t4:1(S:1),mps:100", "check --expect-gpus 3"),
        ("gpu:a100:1,gpu:nvidia_a100_1g.10gb:7(S:0)", "check"),
        ("(null)", "check"),
    ],
)
def test_the_slurm_script_takes_the_count_from_the_node(tmp_path, gres, arguments):
    start_with_mocks(tmp_path, "true", gres=gres).wait()
    assert (tmp_path / "arguments").read_text().strip() == arguments


def test_a_slow_check_outlives_slurms_limit_and_still_drains(tmp_path):
    os.mkfifo(tmp_path / "driver")
    os.mkfifo(tmp_path / "update")
    script = start_with_mocks(tmp_path, "cat driver; exit 1")
    with open(tmp_path / "driver", "w") as driver:
        os.killpg(script.pid, signal.SIGKILL)
        script.wait()
        driver.write("The driver hung\n")
    assert (tmp_path / "update").read_text().endswith("Reason=gpufacts: The driver hung\n")


def test_slurm_drains_the_sick_nodes_with_our_reasons(need, tmp_path):
    nodes = {"short": SOUND[:7], "sick": SICK, "sound": SOUND}
    for node, gpus in nodes.items():
        env = standin_env(tmp_path, gpus) | {"PATH": PATH}
        (tmp_path / f"{node}.env").write_text(
            "".join(f"export {k}='{v}'\n" for k, v in env.items())
        )
    # This gives each node its own GPUs and the private slurm.conf, once the cluster is up.
    program = tmp_path / "program"
    program.write_text(
        f'#!/bin/sh\ncd "{tmp_path}" && [ -s conf ] && [ ! -e "$SLURMD_NODENAME.done" ] || exit 0\n'
        'read SLURM_CONF < conf; export SLURM_CONF; . "./$SLURMD_NODENAME.env"\n'
        f'"{EXAMPLES}/slurm-health-check.sh"; touch "$SLURMD_NODENAME.done"\n'
    )
    program.chmod(0o755)
    done = " && ".join(f"[ -e {node}.done ]" for node in nodes)
    wait = (
        f'echo "$SLURM_CONF" > conf; until {done}; do sleep 0.2; '
        'done; sinfo --Node --noheader --format="%N %T %E"'
    )
    conf = (
        f"HealthCheckProgram={program}\nHealthCheckInterval=2\n"
        "GresTypes=gpu\nNodeName=DEFAULT Gres=gpu:8"
    )
    printed = run_on_slurm(need, nodes, ["sh", "-c", wait], tmp_path, conf)
    assert printed.splitlines() == [
        "short drained gpufacts: 7 GPUs found, 8 expected",
        f"sick drained gpufacts: {REASON}",
        "sound idle none",
    ]
