title: cost
about: What the machines cost, by the ledger. `skybus cost-report` has the exact figures, by user and job.
hours: 168
filters: {workspace: skybus_spend_dollars, cloud: skybus_spend_dollars}
rows:
  Now:
    - title: Cost an hour
      kind: number
      about: Of all that is billed at this moment.
      unit: currencyUSD
      queries:
        rate: >
          sum(max by (cloud, workspace, pricing) (
            skybus_spend_dollars_per_hour{workspace=~"$workspace", cloud=~"$cloud"}))
    - title: Spent in the time shown
      kind: number
      about: As far back as Prometheus has it.
      unit: currencyUSD
      queries:
        spent: >
          sum(
            max by (cloud, workspace, pricing) (skybus_spend_dollars{workspace=~"$workspace", cloud=~"$cloud"})
            - min by (cloud, workspace, pricing) (min_over_time(skybus_spend_dollars[$__range])))
    - title: Idle GPUs an hour
      kind: number
      about: Their share of their nodes' price.
      unit: currencyUSD
      colours: {0.01: orange}
      queries:
        idle: sum(skybus_fleet_idle_gpu_dollars_per_hour{workspace=~"$workspace", cloud=~"$cloud"})
    - title: Saved by spot
      kind: number
      about: Against the price on demand, in all workspaces since the ledger began.
      unit: currencyUSD
      queries: {saved: 'sum(max by (cloud) (skybus_spot_savings_dollars{cloud=~"$cloud"}))'}
  Spend:
    - title: Cost an hour by workspace
      kind: stack
      about: The area under it is the bill.
      unit: currencyUSD
      queries:
        '{{workspace}}': >
          sum by (workspace) (max by (cloud, workspace, pricing) (
            skybus_spend_dollars_per_hour{workspace=~"$workspace", cloud=~"$cloud"}))
    - title: Cost an hour by cloud
      kind: stack
      about: Spot and on demand.
      unit: currencyUSD
      queries:
        '{{cloud}} {{pricing}}': >
          sum by (cloud, pricing) (max by (cloud, workspace, pricing) (
            skybus_spend_dollars_per_hour{workspace=~"$workspace", cloud=~"$cloud"}))
    - title: Spent so far
      kind: stack
      about: The ledger's total, by workspace.
      unit: currencyUSD
      queries:
        '{{workspace}}': >
          sum by (workspace) (max by (cloud, workspace, pricing) (
            skybus_spend_dollars{workspace=~"$workspace", cloud=~"$cloud"}))
    - title: Dearest idle GPUs
      kind: bars
      about: Dollars an hour, by cluster. `skybus autostop` ends a cluster that has no job.
      unit: currencyUSD
      queries:
        '{{workspace}}/{{cluster}}': >
          sort_desc(topk(10, sum by (workspace, cluster) (
            skybus_cluster_idle_gpu_dollars_per_hour{workspace=~"$workspace", cloud=~"$cloud"}) > 0))
  Budgets:
    - title: Budgets used
      kind: bars
      about: Each limit of each budget. At 100%, launches are refused or queued.
      unit: percentunit
      colours: {0.8: orange, 1: red}
      queries:
        '{{budget}} {{limit}}': sort_desc(topk(20, max by (budget, limit) (skybus_budget_used_ratio)))
    - title: Budgets over time
      about: The ten that are nearest to a limit.
      unit: percentunit
      queries: {'{{budget}} {{limit}}': 'topk(10, max by (budget, limit) (skybus_budget_used_ratio))'}
    - title: Launches held back an hour
      kind: stack
      about: Refused or queued by a budget.
      queries: {'{{action}}': 'sum by (action) (increase(skybus_budget_refusals_total[1h]))'}
