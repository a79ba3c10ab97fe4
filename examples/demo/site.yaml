# A retailer's night: two regions close their tills, and head office reports on both.
site:
  services: 1

domains:
  hq: {manager: main}
  emea: {parent: hq, manager: london}
  apac: {parent: hq, manager: tokyo}

workstations:
  main: {domain: hq}
  london: {domain: emea}
  tokyo: {domain: apac}

streams:
  night:
    schedule: manual  # a real one would be `daily`, with an `at` on its first jobs
    vars: {PYTHON: python3, WORK: work.py, FILES: .}
    defaults: {dir: "{{FILES}}"}
    jobs:
      rates:
        run: '"$PYTHON" "$WORK" rates'
        retries: 2
        retry_delay: 3s

      collect-london: {workstation: london, run: '"$PYTHON" "$WORK" collect london'}
      check-london:
        workstation: london
        run: '"$PYTHON" "$WORK" check london'
        after: [collect-london]
      sum-london:
        workstation: london
        run: '"$PYTHON" "$WORK" sum london'
        after: [check-london]

      collect-tokyo: {workstation: tokyo, run: '"$PYTHON" "$WORK" collect tokyo'}
      check-tokyo:
        workstation: tokyo
        run: '"$PYTHON" "$WORK" check tokyo'
        after: [collect-tokyo]
      sum-tokyo:
        workstation: tokyo
        run: '"$PYTHON" "$WORK" sum tokyo'
        after: [check-tokyo]

      report:
        run: '"$PYTHON" "$WORK" report london tokyo'
        after: [rates, sum-london, sum-tokyo]
