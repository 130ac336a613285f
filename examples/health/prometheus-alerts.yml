# Alerts on the metrics of `gpufacts check -o FILE.prom`. List this file under rule_files.
groups:
  - name: gpufacts
    rules:
      - alert: GpuFault
        expr: gpufacts_check_finding{severity="fault"} > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.machine }} fails {{ $labels.rule }}. Next step: {{ $labels.action }}."
      - alert: GpuWarning
        expr: gpufacts_check_finding{severity="warning", rule!="program_xid"} > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.machine }} has had a {{ $labels.rule }} warning for 30 minutes."
      - alert: GpuRowsRemapped
        expr: delta(gpufacts_check_rows_remapped_uncorrectable[1d]) > 0
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.machine }} remapped memory rows in the last day."
      - alert: GpuCheckStale
        expr: time() - gpufacts_check_timestamp_seconds > 1800
        labels:
          severity: warning
        annotations:
          summary: "gpufacts check has not finished on {{ $labels.instance }} for 30 minutes."
