title: fleet and GPUs
about: The machines that are held, how much of them is used, and how launches go.
filters: {cloud: skybus_nodes}
rows:
  Now:
    - title: Nodes
      kind: number
      about: Machines, pods and allocations that are running.
      queries: {nodes: 'sum(max by (cloud, pricing) (skybus_nodes{cloud=~"$cloud"}))'}
    - title: GPUs held
      kind: number
      about: By those nodes, in use or not.
      queries: {GPUs: 'sum(max by (cloud, gpu) (skybus_gpus{cloud=~"$cloud"}))'}
    - title: GPU utilisation
      kind: number
      about: The mean of all GPUs that are measured.
      unit: percentunit
      base: red
      colours: {0.3: orange, 0.6: green}
      queries:
        used: sum(skybus_fleet_gpus_used{cloud=~"$cloud"}) / sum(skybus_fleet_gpus{cloud=~"$cloud"})
    - title: Idle GPUs
      kind: number
      about: Unused for `metrics.idle_gpu_seconds`, which is half an hour unless it is set.
      colours: {1: orange}
      queries: {idle: 'sum(skybus_fleet_gpus_idle{cloud=~"$cloud"})'}
    - title: Clusters
      kind: stack
      about: By status. Jobs run on while a cluster is UNREACHABLE.
      queries:
        '{{status}}': sum by (status) (max by (cloud, status) (skybus_clusters{cloud=~"$cloud"}))
    - title: Nodes by cloud
      kind: stack
      about: Spot and on demand.
      queries: {'{{cloud}} {{pricing}}': 'max by (cloud, pricing) (skybus_nodes{cloud=~"$cloud"})'}
  GPUs:
    - title: Held, measured and working
      about: Working is the sum of their utilisation. Its gap to those held is paid for and unused.
      queries:
        held: sum(max by (cloud, gpu) (skybus_gpus{cloud=~"$cloud"}))
        measured: sum(skybus_fleet_gpus{cloud=~"$cloud"})
        working: sum(skybus_fleet_gpus_used{cloud=~"$cloud"})
    - title: Utilisation by workspace and model
      about: The share of time in which a kernel runs.
      unit: percentunit
      queries:
        '{{workspace}} {{gpu}}': >
          sum by (workspace, gpu) (skybus_fleet_gpus_used{cloud=~"$cloud"})
          / sum by (workspace, gpu) (skybus_fleet_gpus{cloud=~"$cloud"})
    - title: Clusters with the most unused GPUs
      kind: bars
      about: GPUs held, less the work that they do, over the last ten minutes.
      queries:
        '{{workspace}}/{{cluster}}': >
          sort_desc(topk(10, sum by (workspace, cluster) (
            skybus_cluster_gpus{cloud=~"$cloud"} - avg_over_time(skybus_cluster_gpus_used[10m]))))
    - title: GPU memory in use
      about: Of the ten fullest clusters.
      unit: percentunit
      queries:
        '{{workspace}}/{{cluster}}': >
          topk(10, sum by (workspace, cluster) (skybus_cluster_gpu_memory_used_bytes{cloud=~"$cloud"})
          / sum by (workspace, cluster) (skybus_cluster_gpu_memory_bytes))
    - title: GPU power
      kind: stack
      about: By model. High utilisation at low power often means that GPUs wait for each other.
      unit: watt
      queries: {'{{gpu}}': 'sum by (gpu) (skybus_fleet_gpu_power_watts{cloud=~"$cloud"})'}
    - title: Hottest GPU
      about: Of the ten hottest clusters.
      unit: celsius
      queries:
        '{{workspace}}/{{cluster}}': >
          topk(10, max by (workspace, cluster) (skybus_cluster_gpu_temperature_celsius{cloud=~"$cloud"}))
  CPUs and memory:
    - title: CPUs
      about: What the nodes were given, and their own work. Neighbours on a shared host are left out.
      queries:
        given: sum(skybus_fleet_cpus{cloud=~"$cloud"})
        used: sum(skybus_fleet_cpus_used{cloud=~"$cloud"})
    - title: Busiest clusters' CPUs
      about: Used over given. Busy CPUs beside idle GPUs point to the loading of data.
      unit: percentunit
      queries:
        '{{workspace}}/{{cluster}}': >
          topk(10, sum by (workspace, cluster) (skybus_cluster_cpus_used{cloud=~"$cloud"})
          / sum by (workspace, cluster) (skybus_cluster_cpus))
    - title: Fullest clusters' memory
      about: Used over given. Near 100%, a job may be killed.
      unit: percentunit
      queries:
        '{{workspace}}/{{cluster}}': >
          topk(10, sum by (workspace, cluster) (skybus_cluster_memory_used_bytes{cloud=~"$cloud"})
          / sum by (workspace, cluster) (skybus_cluster_memory_bytes))
  Launches:
    - title: Where a launch spends its time
      about: The mean of each phase, over the last hour. `skybus trace` shows one launch.
      unit: s
      queries:
        '{{cloud}} {{phase}}': >
          sum by (cloud, phase) (rate(skybus_launch_phase_seconds_sum{cloud=~"$cloud"}[1h]))
          / sum by (cloud, phase) (rate(skybus_launch_phase_seconds_count[1h]) > 0)
    - title: Failovers an hour
      kind: stack
      about: Tries that were refused and went on to another place, by cause.
      queries:
        '{{cloud}} {{cause}}': >
          sum by (cloud, cause) (increase(skybus_failovers_total{cloud=~"$cloud"}[1h])) > 0
    - title: Preemptions an hour
      kind: stack
      about: Spot capacity that a cloud took back.
      queries:
        '{{cloud}}': sum by (cloud) (increase(skybus_preemptions_total{cloud=~"$cloud"}[1h])) > 0
    - title: Leaked machines
      about: They have this installation's tag, and no record knows them. The sweep removes them.
      queries: {'{{cloud}}': 'max by (cloud) (skybus_strays{cloud=~"$cloud"})'}
