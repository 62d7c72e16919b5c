title: jobs
about: Jobs on clusters, managed jobs and pools. A managed job counts once for each of its tasks.
filters: {kind: skybus_jobs}
rows:
  Now:
    - title: Running
      kind: number
      about: Jobs that are in their `run`.
      queries: {jobs: 'sum(max by (kind) (skybus_jobs{kind=~"$kind", status="RUNNING"}))'}
    - title: Pending
      kind: number
      about: They wait for GPUs, a worker, their turn or other tasks.
      queries: {jobs: 'sum(max by (kind) (skybus_jobs{kind=~"$kind", status="PENDING"}))'}
    - title: Longest wait
      kind: number
      about: Since submission, of the jobs that wait for a place. `skybus queue` and `skybus jobs queue` give reasons.
      unit: s
      colours: {3600: orange}
      queries: {wait: 'max(skybus_job_longest_wait_seconds{kind=~"$kind"})'}
    - title: Succeeded
      kind: number
      about: Of those that ended in the time shown, and were not cancelled.
      unit: percentunit
      base: red
      colours: {0.5: orange, 0.9: green}
      queries:
        share: >
          sum(increase(skybus_jobs_ended_total{kind=~"$kind", status="SUCCEEDED"}[$__range]))
          / sum(increase(skybus_jobs_ended_total{kind=~"$kind", status!="CANCELLED"}[$__range]))
  Flow:
    - title: Unfinished jobs
      kind: stack
      about: By status.
      queries: {'{{status}}': 'sum by (status) (max by (kind, status) (skybus_jobs{kind=~"$kind"}))'}
    - title: Jobs ended an hour
      kind: stack
      about: By outcome.
      queries:
        '{{status}}': sum by (status) (increase(skybus_jobs_ended_total{kind=~"$kind"}[1h])) > 0
    - title: Wait until the start
      about: From submission, for the jobs that started in the last hour. It includes a launch, and a pipeline's earlier steps.
      unit: s
      queries:
        '{{kind}} median': >
          histogram_quantile(0.5, sum by (kind, le) (rate(skybus_job_wait_seconds_bucket{kind=~"$kind"}[1h])))
        '{{kind}} 95%': >
          histogram_quantile(0.95, sum by (kind, le) (rate(skybus_job_wait_seconds_bucket{kind=~"$kind"}[1h])))
    - title: Run time
      about: From the first start, for the jobs that ended in the last hour. It includes recoveries.
      unit: s
      queries:
        '{{kind}} median': >
          histogram_quantile(0.5, sum by (kind, le) (rate(skybus_job_run_seconds_bucket{kind=~"$kind"}[1h])))
        '{{kind}} 95%': >
          histogram_quantile(0.95, sum by (kind, le) (rate(skybus_job_run_seconds_bucket{kind=~"$kind"}[1h])))
  Recovery:
    - title: Recoveries an hour
      kind: stack
      about: Tasks that were started again, after a preemption, a lost node or an error.
      queries: {'{{kind}}': 'sum by (kind) (increase(skybus_job_recoveries_total{kind=~"$kind"}[1h]))'}
    - title: Attempts ended an hour
      kind: stack
      about: Of all managed tasks. Lost ones that no preemption explains point to the machines.
      queries: {'{{outcome}}': 'sum by (outcome) (increase(skybus_job_attempts_total[1h])) > 0'}
  Pools:
    - title: Workers
      kind: stack
      about: Of each pool, by status.
      queries:
        '{{workspace}}/{{pool}} {{status}}': max by (workspace, pool, status) (skybus_pool_workers)
    - title: Tasks in pools
      about: A queue that lasts calls for a higher `max_workers`.
      queries:
        '{{workspace}}/{{pool}} {{state}}': max by (workspace, pool, state) (skybus_pool_tasks)
