streams:
  correction:
    description: "Posts a file of corrections: daybreak order correction --var TICKET=1234"
    schedule: manual
    vars: {TICKET: none}
    jobs:
      check:
        run: wc -l "$FILE"
        env: {FILE: "/var/tmp/corrections/{{TICKET}}.csv"}
        wait_for_file: "/var/tmp/corrections/{{TICKET}}.csv"
        settle: 10s
      post:
        run: echo "posted the corrections of ticket $TICKET"
        after: [check]
        confirm: true
        secrets: [LEDGER_PASSWORD]
        locks: {ledger: exclusive}
        clears: [breaks-found]
