"""A stand-in for ncu that replays a recorded raw page, with only the metrics and kernels asked for.

It reads `standin.json` in the current folder, and adds each run's arguments to `runs.jsonl`.
"""

import csv
import gzip
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

settings, words = json.loads(Path("standin.json").read_text()), sys.argv[1:]
given = dict(zip(words, words[1:], strict=False))  # noqa: RUF007
if words == ["--version"]:
    print(f"Version {settings.get('version', '2025.3.1')}.0 (build 1)")
    sys.exit()
if "--import" in given:
    if settings.get("conversion") == "sigterm":
        os.kill(int(os.environ["CALLER"]), signal.SIGTERM)
        sys.exit()
    print(Path(given["--import"]).read_text(), end="")
    sys.exit(settings.get("conversion") == "error")

with open("runs.jsonl", "a") as runs:
    is_second = runs.tell() > 0
    print(json.dumps(words), file=runs)
settings |= settings.get("second", {}) if is_second else {}
print("the program's output")
log = Path(given["--log-file"].replace("%%", "%"))
log.write_text(settings.get("log", ""))
if recording := settings["recording"]:
    with (gzip.open if recording.endswith(".gz") else open)(recording, "rt") as file:
        header, units, *launches = (row for row in csv.reader(file) if len(row) > 20)
    if pattern := given.get("--kernel-name", "").removeprefix("regex:"):
        # A function's name is the word before the first template or parameter list.
        function = re.compile(r"(\w+)(?:<(?!unnamed>)|\(|$)")
        launches = [row for row in launches if re.search(pattern, function.search(row[4])[1])]
    launches = launches[:: settings.get("step", 1)]
    asked = given["--metrics"].split(",")
    kept = [at for at, name in enumerate(header) if name in asked or not re.search(r"__.*\.", name)]
    with open(log, "a") as file:
        file.writelines('==PROF== Profiling "k": 0%....50%....100% - 3 passes\n' for _ in launches)
        if stuck := settings.get("stuck_in"):
            file.write(f'==PROF== Profiling "{stuck}": 0%')
    try:
        Path("started").touch()
        time.sleep(settings.get("seconds", 0))
    except KeyboardInterrupt:
        # The real one also takes a moment to write its report.
        time.sleep(0.3)
        launches = launches[:2]
    report = given.get("--export", str(log)) + settings.get("report_suffix", "")
    with open(report.replace("%%", "%"), "a") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerows([row[at] for at in kept] for row in (header, units, *launches))
sys.exit(settings.get("status", 0))
