#!/bin/sh
# A custom plugin: status 0 is healthy, 1 is a problem, and any other is unknown.
report=$(gpufacts check "$@")
status=$?
# Python also exits 1 if it cannot start gpufacts, but prints no report.
[ -n "$report" ] || { echo "gpufacts check did not run (status $status)"; exit 2; }
printf '%s\n' "$report" | head -n 1
exit $status
