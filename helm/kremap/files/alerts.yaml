groups:
  - name: kremap
    rules:
      - alert: KremapPartitionUnavailable
        expr: count by (namespace, remap, topic, reason) (kafka_proxy_partition_unavailable == 1) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Partitions of {{ $labels.topic }} are refused: {{ $labels.reason }}."
          description: Their clients get errors. The proxy's /status says why.
          runbook: docs/runbook.md#kremappartitionunavailable
      - alert: KremapProxyDown
        expr: max by (namespace, remap) (up{remap!=""}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No proxy of {{ $labels.namespace }}/{{ $labels.remap }} answers.
          description: See the pods' logs. A proxy exits at its start if it can't reach Kafka.
          runbook: docs/runbook.md#kremapproxydown
      - alert: KremapResourceNotReady
        expr: max by (remap_namespace, remap) (kremap_operator_resource_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The PartitionRemap {{ $labels.remap_namespace }}/{{ $labels.remap }} is not Ready.
          description: "`kubectl describe remap` gives the reason. The last good config keeps serving."
          runbook: docs/runbook.md#kremapresourcenotready
      - alert: KremapOperatorDown
        expr: absent(kremap_operator_reconcile_duration_seconds_count{container="operator"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The kremap operator is not running, or is not scraped.
          description: Proxies keep serving, but no change to a PartitionRemap takes effect.
          runbook: docs/runbook.md#kremapoperatordown
      - alert: KremapReconcileErrors
        expr: sum(rate(kremap_operator_reconciles_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The kremap operator keeps failing.
          description: Its log names the resource and the cause.
          runbook: docs/runbook.md#kremapreconcileerrors
      - alert: KremapTailerBehind
        expr: max by (namespace, pod, topic) (kafka_proxy_tailer_lag) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} is far behind the log of {{ $labels.topic }}."
          description: Its clients wait for it. Give it more CPU.
          runbook: docs/runbook.md#kremaptailerbehind
      - alert: KremapBrokerPortsRunningOut
        expr: min by (namespace, remap) (kafka_proxy_free_broker_ports) < 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.remap }} has hardly a port left for a new broker."
          description: Widen spec.proxy.listen.brokerPorts.
          runbook: docs/runbook.md#kremapbrokerportsrunningout
      - alert: KremapThrottled
        expr: sum by (namespace, pod, client_id) (rate(kafka_proxy_throttled_seconds_total{client_id!="clients"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A quota throttles {{ $labels.client_id }} on {{ $labels.pod }}."
          description: All of its clients may wait. `kremap doctor` names the quota.
          runbook: docs/runbook.md#kremapthrottled
      - alert: KremapSavesFailing
        expr: sum by (namespace, pod) (rate(kafka_proxy_failed_saves_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} can't save a ledger."
          description: Its log names the partition and the cause.
          runbook: docs/runbook.md#kremapsavesfailing
      - alert: KremapForgettingProducers
        expr: sum by (namespace, pod) (increase(kafka_proxy_forgotten_producers_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has met the limit on a partition's producers."
          description: A retry of a forgotten producer could be written twice.
          runbook: docs/runbook.md#kremapforgettingproducers
      - alert: KremapSourceWrittenTo
        expr: max by (namespace, remap, topic) (kafka_proxy_stray_records) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Someone writes to {{ $labels.topic }} past the proxy.
          description: Those records are in its retired source, and no client of the proxy gets them.
          runbook: docs/runbook.md#kremapsourcewrittento
      - alert: KremapSourceCreatedAgain
        expr: max by (namespace, remap, topic) (kafka_proxy_leftover_partitions{role="recreated"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A topic named {{ $labels.topic }} has been created past the proxy.
          description: It is billed, and takes the writes of any client that goes past the proxy.
          runbook: docs/runbook.md#kremapsourcecreatedagain
      - alert: KremapAclsDiffer
        expr: max by (namespace, remap, topic) (kafka_proxy_acl_differences) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The ACLs of {{ $labels.topic }} and of its copy differ.
          description: Only the copy's are in effect. `kremap status` lists the differences.
          runbook: docs/runbook.md#kremapaclsdiffer
      - alert: KremapTransactionBlocksReaders
        expr: max by (namespace, remap, topic, transaction) (kafka_proxy_blocking_transaction_seconds) > 300
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A transaction blocks the readers of {{ $labels.topic }}: {{ $labels.transaction }}."
          description: Under read_committed, the partitions that it has written to wait for it.
          runbook: docs/runbook.md#kremaptransactionblocksreaders
      - alert: KremapPoolFillingUp
        expr: max by (namespace, remap, pool) (kafka_proxy_pool_lanes / kafka_proxy_pool_capacity) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.pool }} is over four fifths full.
          description: Once it is full, no topic can be created or grown in it.
          runbook: docs/runbook.md#kremappoolfillingup
      - alert: KremapSpacePinned
        expr: max by (namespace, remap, topic, partition) (kafka_proxy_pinned_bytes) > 5e9
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Partition {{ $labels.partition }} of {{ $labels.topic }} keeps deleted records on the brokers."
          description: Its oldest records lie before its neighbours' deleted ones, so the log can't be cut.
          runbook: docs/runbook.md#kremapspacepinned
      - alert: KremapPooledTopicHot
        expr: >-
          max by (namespace, remap, pool, topic)
          (rate(kafka_proxy_pooled_bytes_total{direction="in"}[15m])) > 500000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }} takes much of the pool {{ $labels.pool }}."
          description: It writes a tenth of what a partition carries, and its neighbours' replicas read all that.
          runbook: docs/runbook.md#kremappooledtopichot
