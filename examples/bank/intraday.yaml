streams:
  opening:
    description: Opens the books, once the last business day is closed
    schedule: {workdays: all, calendar: nyse}
    jobs:
      roll-date:
        run: echo "business date is now $DAYBREAK_DAY, after $LAST_DAY"
        env: {LAST_DAY: "{{workday-1}}"}
        after: [{job: eod/closed, day: previous}]
        locks: {ledger: exclusive}
        priority: 90
      load-rates:
        run: printf '%s\n' "EURUSD 1.0842" "GBPUSD 1.2710" "USDJPY 149.35"
        after: [roll-date]
        needs: {db: 1}
        retries: 3
        retry_delay: 2m
      open-branches:
        run: echo "branches may post"
        at: "08:00"
        after: [load-rates]
        sets: [books-open]
        late: {start: "08:30"}

  payments:
    description: One cycle for each clearing window
    schedule: {workdays: all, calendar: nyse}
    starts: ["10:30", "14:45", "16:45"]
    defaults:
      timeout: 20m
      needs: {db: 1}
    jobs:
      collect:
        run: seq 1 250 | awk '{total += $1 * 40} END {print NR, "payments for", total, "USD"}'
        wait_for: [books-open]
        locks: {ledger: shared}
      screen:
        run: echo "250 payments screened, 0 sanctions hits"
        after: [collect]
        rules:
          - when: {output: ', [1-9]\d* sanctions hits'}
            do: [set_failed, {alert: A payment matched the sanctions list}]
      send:
        run: echo "sent $FILE for $DAYBREAK_RUN"
        env: {FILE: "ACH{{day:%y%m%d}}.txt"}
        after: [screen]
        priority: 80

  monitoring:
    schedule: daily
    jobs:
      liquidity:
        run: echo "reserve balance is within limits"
        schedule: {workdays: all, calendar: nyse}
        at: "09:00"
        until: "17:00"
        every: 30m
      atm-cash:
        run: echo "all cash machines are stocked"
        cron: "15 */4 * * *"

  london:
    description: Takes the afternoon fixing, whichever side changes its clocks first
    schedule: {workdays: all, calendar: nyse}
    timezone: Europe/London
    jobs:
      fixing:
        run: echo "stored the 16:00 London rates"
        at: "16:05"
