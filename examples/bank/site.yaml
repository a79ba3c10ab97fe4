# A bank's batch on one workstation. The commands only print, so it is safe to run anywhere.
site:
  timezone: America/New_York
  new_day: "07:00"  # so 02:00 belongs to the business day before

calendars:
  nyse:
    description: Trading days
    holidays: NYSE

resources:
  db:
    description: Batch connections to the core database
    count: 4
  printer:
    description: The statement printer
    count: 1
    workstation: main
