streams:
  eod:
    description: Closes the business day
    schedule: {workdays: all, calendar: nyse}
    catch_up: true  # interest accrues for every day, also after an outage
    limit: 3
    vars: {ENTITY: us-bank}
    defaults:
      timeout: 1h
    jobs:
      cut-off:
        run: echo "$ENTITY takes no more postings for $DAYBREAK_DAY"
        at: "18:00"
        after: [payments/send, london/fixing]
        late: {start: "18:30"}
      prices:
        run: echo "closing prices loaded"
        after: [cut-off]
        retries: 2
        retry_delay: 5m
      stale-prices:
        description: Runs only if the price feed fails
        run: echo "using the prices of $PRICE_DAY"
        env: {PRICE_DAY: "{{workday-1}}"}
        after: [{job: prices, state: failed}]
      revalue:
        run: seq 1 500 | awk '{value += $1 * 101.25} END {printf "portfolio %.2f\n", value}'
        after_any: [prices, stale-prices]
        needs: {db: 2}
      accrue:
        run: seq 1000 1000 900000 | awk '{due += $1 * 0.04 / 360} END {printf "%.2f\n", due}'
        after: [cut-off, {job: accrue, day: previous}]
        needs: {db: 2}
      capitalise:
        description: On other days, posting follows the accrual directly
        run: echo "the month's interest is added to the balances"
        schedule: {workdays: [-1], calendar: nyse}
        after: [accrue]
        needs: {db: 2}
      post:
        run: echo "journal $JOURNAL posted"
        env: {JOURNAL: "{{ENTITY}}-{{day:%Y%m%d}}"}
        after: [revalue, capitalise]
        needs: {db: 4}
        locks: {ledger: exclusive}
        priority: 90
        sets: [ledger-posted]
        late: {duration: 30m}
      reconcile:
        run: echo "0 breaks"
        after: [post]
        locks: {ledger: shared}
        ok_codes: [0, 4]
        retries: 1
        rules:
          - when: {exit: [4]}
            do: [{alert: Reconciliation left small breaks}, {set: breaks-found}]
          - when: {output: deadlock detected}
            do: [rerun]
      closed:
        description: A milestone for other streams to follow
        after: [reconcile]
        late: {end: "23:00"}

  reports:
    schedule: {workdays: all, calendar: nyse}
    defaults:
      needs: {db: 1}
      locks: {ledger: shared}
      priority: 30
    jobs:
      trial-balance:
        run: [echo, debits equal credits]
        wait_for: [ledger-posted]
        after: [eod/post]
      regulator:
        run: echo "liquidity report filed for $DAYBREAK_DAY"
        at: "02:00"
        after: [trial-balance, eod/closed]
        late: {end: "06:00"}

  housekeeping:
    schedule: {weekdays: [sat]}
    except: {days: [1, -1]}
    jobs:
      archive:
        run: echo "archived the journals up to $UP_TO"
        env: {UP_TO: "{{day-90}}"}
        at: "22:00"
        after: [eod/closed]  # Friday's, or Thursday's after a holiday
        locks: {ledger: exclusive}
