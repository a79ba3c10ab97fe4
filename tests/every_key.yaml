# Every section and key of the definitions, in long and short forms.
description: A bank's site
site:
  description: Head office
  timezone: America/New_York
  new_day: "07:00"
  days_ahead: 3
  history_days: 30
  services: 1
domains:
  hq: {manager: main}
  emea: {parent: hq, manager: lon1, backup: lon2, broker: EMEA_BROKER}
workstations:
  main: {slots: 8}
  lon1: {domain: emea, gateway: true}
  lon2: {domain: emea}
  lon3: {domain: emea, critical: true, mailman: fast, pools: [etl]}
  dmz: {domain: emea, kind: standard}
calendars:
  nyse: {holidays: NYSE}
  plant: {weekend: [fri, sat], closed: [2027-08-02], open: [2027-12-18]}
resources:
  db: 4
  lane: 2
  tape: {count: 1, workstation: lon3}
actions:
  upload:
    from: /var/cache/upload
    to:
      url: sftp://media@playout.example.com/in
      secret: PLAYOUT_KEY
      passphrase: PLAYOUT_PASSPHRASE
      host_key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f
    concurrency: 3
    parallel: 2
    agents: shared
    workstations: [lon2, lon1]
    countdown: 20s
    rate: 10MiB/s
    mode: move
    existing: replace
    verify: full
    watch: "**/*.mxf"
    settle: 1m
    retries: 3
    retry_delay: 30s
    stall: 2m
  feeds:
    from: {url: "ftps://bank@feeds.example.com:990/out", tls: implicit, ca_file: /etc/feeds.pem}
    to: {url: "s3://feeds/in", server: "https://s3.example.com", region: eu-west-2, secret: STORE}
notify:
  ops: {secret: OPS_URL, events: [run.failed, link.*], streams: [eod*], description: On call}
streams:
  eod:
    description: End of day in Zürich and São Paulo
    schedule:
      - {workdays: all, calendar: nyse}
      - {weekdays: [tue#2, fri#-1], months: [jan, jul], shift: next}
      - {rrule: FREQ=WEEKLY;INTERVAL=2;BYDAY=MO, from: 2027-01-04, to: 2027-12-31}
    except: {dates: [2027-03-01]}
    catch_up: true
    limit: 4
    holds: {lane: 1}
    vars: {REGION: emea}
    defaults:
      retries: 2
      env: {LANG: C.UTF-8}
    jobs:
      extract:
        run: ./extract.sh "$REGION"
        at: "18:30"
        until: "02:00"
        wait_for_file: /in/{{day:%Y%m%d}}/*.csv
        settle: 90s
        needs: {db: 2}
        env: {SINCE: "{{workday-1}}"}
        secrets: [DB_PASSWORD]
        sets: [extracted]
      load:
        run: [./load, --region, emea]
        pool: etl
        after: [extract, {job: load, day: previous}]
        wait_for: [{name: feed, day: any}]
        locks: {ledger: exclusive}
        priority: 80
        timeout: 1h30m
        retry_delay: 500ms
        ok_codes: [0, 4]
        late: {start: "19:00", end: "02:00+1", duration: 30m}
        rules:
          - when: {output: 'WARN \d+'}
            do: [set_ok, {set: warned}, {alert: Look at the load}]
          - when: {exit: [8], state: failed}
            do: [rerun, {clear: {name: feed, day: none}}, {order: repair/fix}]
      archive:
        run: tar cf /dev/tape .
        workstation: lon3
        schedule: {days: [1, 15, -1]}
        except: {workdays: [1, -2]}
        after_any: [load, {job: repair/*, state: ended}]
        wait_for_any: [warned, extracted]
        clears: extracted
        needs: {tape: 1}
        confirm: true
        unconverted: a plug-in job type
        dir: /data/{{REGION}}
        user: backup
        carry_days: 7
      done:
  repair:
    schedule: manual
    jobs:
      fix: {run: ./fix.sh, overlap: true}
      fetch:
        transfer: {action: feeds, path: "{{day:%Y%m%d}}/*.csv", wait: true}
  intraday:
    schedule: daily
    timezone: Europe/London
    starts: {every: 2h, from: "13:00", to: "17:00"}
    jobs:
      poll: {run: ./poll.sh, every: 15m}
      sweep: {run: ./sweep.sh, cron: "*/5 * * * *"}
  twice:
    schedule: daily
    starts: ["09:30", "22:30:15"]
    jobs:
      report: {after: eod/*}
