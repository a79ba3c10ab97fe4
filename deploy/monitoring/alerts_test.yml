# Run with `promtool test rules alerts_test.yml`.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="daybreak"}', values: 1x5 0x10}
    alert_rule_test:
      - {alertname: DaybreakDown, eval_time: 7m}
      - alertname: DaybreakDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: daybreak}
            exp_annotations: {summary: "The gateway does not answer. Run `daybreak status` on its machine."}
  - interval: 1m
    input_series:
      - {series: 'daybreak_master_active{site="a",instance="1"}', values: 1x2 0x20}
      - {series: 'daybreak_master_active{site="a",instance="2"}', values: 0x2 1x7 0x10}
    alert_rule_test:
      - {alertname: DaybreakNoMaster, eval_time: 10m}
      - alertname: DaybreakNoMaster
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, site: a}
            exp_annotations: {summary: "No master is active. See logs/master.log."}
  - interval: 1m
    input_series:
      - {series: 'daybreak_answering', values: 1 0 1x3 0x10}
    alert_rule_test:
      - {alertname: DaybreakNotAnswering, eval_time: 4m}
      - alertname: DaybreakNotAnswering
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The broker or the store does not answer. Run `daybreak doctor`."}
  - interval: 1m
    input_series:
      - {series: 'daybreak_last_event_timestamp_seconds', values: 0+60x5 300x10}
    alert_rule_test:
      - {alertname: DaybreakSilent, eval_time: 9m}
      - alertname: DaybreakSilent
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The log has had no event, not even a heartbeat, for five minutes."}
  - interval: 1m
    input_series:
      - {series: 'daybreak_next_new_day_timestamp_seconds{site="a"}', values: 120x15}
    alert_rule_test:
      - {alertname: DaybreakNewDayMissed, eval_time: 6m}
      - alertname: DaybreakNewDayMissed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, site: a}
            exp_annotations: {summary: "New Day is overdue. Run `daybreak doctor`."}
  - interval: 1m
    input_series:
      - {series: 'daybreak_clock_in_doubt{site="a"}', values: 0x2 1x5}
    alert_rule_test:
      - {alertname: DaybreakClockInDoubt, eval_time: 2m}
      - alertname: DaybreakClockInDoubt
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, site: a}
            exp_annotations: {summary: "The clock jumped. If it is right, run `daybreak clock confirm`."}
  - interval: 1m
    input_series:
      - {series: 'daybreak_process_up{process="agent"}', values: 1 0 1 0x10}
    alert_rule_test:
      - {alertname: DaybreakProcessDown, eval_time: 6m}
      - alertname: DaybreakProcessDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, process: agent}
            exp_annotations: {summary: "agent is not at work. See `daybreak status`."}
  - interval: 1m
    input_series:
      - {series: 'daybreak_link_up{site="a",workstation="lon1"}', values: 1 0x10}
    alert_rule_test:
      - {alertname: DaybreakLinkDown, eval_time: 4m}
      - alertname: DaybreakLinkDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, site: a, workstation: lon1}
            exp_annotations: {summary: "lon1 is not heard."}
  - interval: 1m
    input_series:
      - {series: 'daybreak_watchdog_problem{problem="disk"}', values: _x3 1x5}
    alert_rule_test:
      - {alertname: DaybreakWatchdogProblem, eval_time: 1m}
      - alertname: DaybreakWatchdogProblem
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, problem: disk}
            exp_annotations: {summary: "The watchdog reports disk. See `daybreak alerts`."}
  - interval: 1m
    input_series:
      - {series: 'daybreak_runs{site="a",state="failed"}', values: 0x2 2x5}
      - {series: 'daybreak_runs{site="a",state="ok"}', values: 9x8}
    alert_rule_test:
      - {alertname: DaybreakRunsFailed, eval_time: 2m}
      - alertname: DaybreakRunsFailed
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, site: a}
            exp_annotations: {summary: "Runs have failed. See `daybreak runs --state failed`."}
  - interval: 1m
    input_series:
      - {series: 'daybreak_events_total{site="a",event="run.late"}', values: 7x20 8x5}
      - {series: 'daybreak_events_total{site="a",event="run.ok"}', values: 0+5x26}
    alert_rule_test:
      - {alertname: DaybreakTrouble, eval_time: 20m}
      - alertname: DaybreakTrouble
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: warning, site: a, event: run.late}
            exp_annotations: {summary: "See `daybreak events --event run.late`."}
  - interval: 1m
    input_series:
      - {series: 'daybreak_queue_messages{site="a",queue="link"}', values: 0 5000x15}
    alert_rule_test:
      - {alertname: DaybreakQueueBacklog, eval_time: 9m}
      - alertname: DaybreakQueueBacklog
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, site: a, queue: link}
            exp_annotations: {summary: "Messages pile up in the queue of link."}
