site:
  timezone: UTC
domains:
  hq: {manager: main, backup: main2}
workstations:
  main: {}
  main2: {}
  agent1: {pools: [batch]}
  agent2: {pools: [batch]}
streams:
  hello:
    schedule: manual
    jobs:
      extract: {workstation: agent1, run: echo extracted}
      transform: {pool: batch, run: echo transformed, after: [extract]}
      load: {workstation: agent2, run: echo loaded, after: [transform]}
