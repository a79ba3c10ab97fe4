streams:
  month-end:
    schedule: {workdays: [-1], calendar: nyse}
    catch_up: true
    jobs:
      fees:
        run: echo "account fees charged for $MONTH"
        env: {MONTH: "{{day:%B %Y}}"}
        after: [eod/*]
        needs: {db: 2}
        locks: {ledger: exclusive}
      provisions:
        run: echo "loan loss provisions recalculated"
        schedule: {months: [mar, jun, sep, dec]}
        after: [fees]
        needs: {db: 3}
      close-period:
        run: echo "the period is closed"
        after: [provisions]
        locks: {ledger: exclusive}
        late: {end: "05:00"}

  statements:
    description: On the first of the month, or the next trading day
    schedule: {days: [1], calendar: nyse, shift: next}
    jobs:
      render:
        run: seq 1 1200 | awk 'END {print NR, "statements rendered"}'
        at: "09:00"
        after: [month-end/close-period]
        needs: {db: 1}
      print:
        run: echo "statements printed"
        after: [render]
        needs: {printer: 1}

  payroll:
    description: On the 15th and the last of the month, or the trading day before
    schedule: {days: [15, -1], calendar: nyse, shift: previous}
    jobs:
      pay:
        run: echo "salaries credited"
        at: "11:00"
        wait_for: [books-open]
        needs: {db: 1}
        priority: 70

  reserves:
    description: Every second Wednesday
    schedule:
      rrule: FREQ=WEEKLY;INTERVAL=2;BYDAY=WE
      from: 2026-01-07
      calendar: nyse
      shift: previous
    jobs:
      settle:
        run: echo "reserve position settled"
        after: [eod/closed]

  options-expiry:
    schedule: {weekdays: ["fri#3"], calendar: nyse, shift: previous}
    jobs:
      exercise:
        run: echo "options in the money exercised"
        at: "17:30"
