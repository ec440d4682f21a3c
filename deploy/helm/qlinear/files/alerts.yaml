groups:
  - name: qlinear
    rules:
      - alert: QlinearErrors
        # The other codes are the caller's own doing.
        expr: |
          sum by (namespace, job) (rate(qlinear_requests_total{code=~"INTERNAL|UNAVAILABLE|RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED"}[5m]))
            / sum by (namespace, job) (rate(qlinear_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of calls fail.
          action: For RESOURCE_EXHAUSTED or DEADLINE_EXCEEDED, add replicas. For the rest, read the pods' logs.
      - alert: QlinearSlow
        expr: |
          histogram_quantile(0.99, sum by (namespace, job, le) (rate(qlinear_request_duration_seconds_bucket{rpc=~".*(Gemv|FeedForward|ModelInfer)"}[5m]))) > 0.025
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One call in a hundred takes over 25 ms.
          action: If the time goes into the queue, add replicas. If into the device, look for large batches or a shared GPU.
      - alert: QlinearSaturated
        expr: |
          sum by (namespace, job, instance) (rate(qlinear_queue_duration_seconds_sum[5m]))
            / sum by (namespace, job, instance) (rate(qlinear_queue_duration_seconds_count[5m])) > 0.002
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls wait over 2 ms for a lane.
          action: Add replicas, or have callers send whole blocks.
      - alert: QlinearMemory
        expr: qlinear_device_memory_used_bytes / qlinear_device_memory_total_bytes > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The device's memory is over 95% full.
          action: The next load may fail. Unload a model, or use more shards.
      - alert: QlinearCertificate
        expr: qlinear_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The server's certificate expires within a week, or has expired.
          action: Renew it. If the file is new already, the pod's log says why it was not taken.
      - alert: QlinearShardMissing
        # Looking back keeps it firing when no pod is left to be scraped.
        expr: |
          max by (namespace, job) (max_over_time(qlinear_shards[1h]))
            unless (
              count by (namespace, job) (count by (namespace, job, shard) (qlinear_shards and on (namespace, job, instance) qlinear_ready == 1))
                >= max by (namespace, job) (qlinear_shards))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A shard has no ready replica, so every call fails.
          action: Look for pods that are pending for a GPU, loading or restarting.
