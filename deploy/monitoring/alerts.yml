# Both masters of a site report the same figures, so these rules group by the label `site`.
groups:
  - name: daybreak
    rules:
      - alert: DaybreakDown
        expr: up{job="daybreak"} == 0 or absent(up{job="daybreak"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The gateway does not answer. Run `daybreak status` on its machine."
      - alert: DaybreakNoMaster
        expr: max by (site) (daybreak_master_active) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No master is active. See logs/master.log."
      - alert: DaybreakNotAnswering
        expr: daybreak_answering == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The broker or the store does not answer. Run `daybreak doctor`."
      - alert: DaybreakSilent
        expr: time() - daybreak_last_event_timestamp_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: "The log has had no event, not even a heartbeat, for five minutes."
      - alert: DaybreakNewDayMissed
        expr: time() - max by (site) (daybreak_next_new_day_timestamp_seconds) > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "New Day is overdue. Run `daybreak doctor`."
      - alert: DaybreakClockInDoubt
        expr: max by (site) (daybreak_clock_in_doubt) == 1
        labels: {severity: critical}
        annotations:
          summary: "The clock jumped. If it is right, run `daybreak clock confirm`."
      - alert: DaybreakProcessDown
        expr: daybreak_process_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.process }} is not at work. See `daybreak status`."
      - alert: DaybreakLinkDown
        expr: max by (site, workstation) (daybreak_link_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workstation }} is not heard."
      - alert: DaybreakWatchdogProblem
        expr: daybreak_watchdog_problem == 1
        labels: {severity: warning}
        annotations:
          summary: "The watchdog reports {{ $labels.problem }}. See `daybreak alerts`."
      - alert: DaybreakRunsFailed
        expr: max by (site) (daybreak_runs{state="failed"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "Runs have failed. See `daybreak runs --state failed`."
      - alert: DaybreakTrouble
        expr: >-
          max by (site, event) (increase(
            daybreak_events_total{event=~"run.late|transfer.failed|notify.failed"}[15m]
          )) > 0
        labels: {severity: warning}
        annotations:
          summary: "See `daybreak events --event {{ $labels.event }}`."
      - alert: DaybreakQueueBacklog
        expr: max by (site, queue) (daybreak_queue_messages) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages pile up in the queue of {{ $labels.queue }}."
