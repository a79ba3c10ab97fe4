# After an edit: `daybreak check site.yaml`, then `daybreak apply site.yaml`.
# `daybreak forecast site.yaml` shows what would run, and `daybreak schema` helps your editor.

site:
  timezone: UTC
  new_day: "00:00"  # when one production day ends and the next is ordered

streams:
  hello:
    schedule: manual  # daybreak order hello --var NAME=you --wait
    vars: {NAME: world}
    jobs:
      greet: {run: 'echo "hello, $NAME"'}  # daybreak log hello/greet

  nightly:
    schedule: {workdays: all}  # or daily, {weekdays: [mon, fri]}, {workdays: -1} for month ends
    defaults: {timeout: 1h}
    jobs:
      extract:
        run: echo "extracting $DAYBREAK_DAY"  # runs in your home folder, unless you give `dir`
        at: "22:00"
        retries: 2
        # wait_for_file: /srv/feeds/prices-{{day:%Y%m%d}}.csv
      load:
        run: echo loading
        after: extract
        late: {end: "23:30"}  # alerts as soon as this looks like being missed

# calendars:  # name one in a schedule: {workdays: all, calendar: bank}
#   bank: {holidays: GB-ENG}

# notify:  # daybreak secret set OPS_URL, with an Apprise URL such as mailto://... or slack://...
#   ops: {secret: OPS_URL}

# actions:  # daybreak transfer upload report.csv
#   upload:
#     from: /srv/outgoing
#     to: {url: "sftp://me@files.example.com/in", secret: UPLOAD_KEY}  # add: daybreak host-key URL
