# For `promtool test rules`. Each alert has one job that is well, and one that is not.
rule_files: [../../deploy/helm/qlinear/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'qlinear_requests_total{job="well", code="OK"}', values: 0+1000x30}
      - {series: 'qlinear_requests_total{job="well", code="INVALID_ARGUMENT"}', values: 0+500x30}
      - {series: 'qlinear_requests_total{job="failing", code="OK"}', values: 0+1000x30}
      - {series: 'qlinear_requests_total{job="failing", code="UNAVAILABLE"}', values: 0+20x30}

      - {series: 'qlinear_request_duration_seconds_bucket{job="well", rpc="LoadModel", le="1"}', values: 0+9x30}
      - {series: 'qlinear_request_duration_seconds_bucket{job="well", rpc="LoadModel", le="+Inf"}', values: 0+9x30}
      - {series: 'qlinear_request_duration_seconds_bucket{job="slow", rpc="Compute.Gemv", le="1"}', values: 0+9x30}
      - {series: 'qlinear_request_duration_seconds_bucket{job="slow", rpc="Compute.Gemv", le="+Inf"}', values: 0+9x30}

      - {series: 'qlinear_queue_duration_seconds_sum{job="well"}', values: 0+1x30}
      - {series: 'qlinear_queue_duration_seconds_count{job="well"}', values: 0+1000x30}
      - {series: 'qlinear_queue_duration_seconds_sum{job="busy"}', values: 0+3x30}
      - {series: 'qlinear_queue_duration_seconds_count{job="busy"}', values: 0+1000x30}

      - {series: 'qlinear_device_memory_used_bytes{job="well"}', values: 90+0x30}
      - {series: 'qlinear_device_memory_total_bytes{job="well"}', values: 100+0x30}
      - {series: 'qlinear_device_memory_used_bytes{job="full"}', values: 97+0x30}
      - {series: 'qlinear_device_memory_total_bytes{job="full"}', values: 100+0x30}

      - {series: 'qlinear_certificate_expiry_timestamp_seconds{job="well"}', values: 2000000+0x30}
      - {series: 'qlinear_certificate_expiry_timestamp_seconds{job="old"}', values: 90000+0x30}

      - {series: 'qlinear_shards{job="well", instance="a", shard="0"}', values: 1+0x30}
      - {series: 'qlinear_ready{job="well", instance="a"}', values: 1+0x30}
      # Two replicas of one shard do not make up for the other.
      - {series: 'qlinear_shards{job="half", instance="a", shard="0"}', values: 2+0x30}
      - {series: 'qlinear_shards{job="half", instance="b", shard="0"}', values: 2+0x30}
      - {series: 'qlinear_shards{job="half", instance="c", shard="1"}', values: 2+0x30}
      - {series: 'qlinear_ready{job="half", instance="a"}', values: 1+0x30}
      - {series: 'qlinear_ready{job="half", instance="b"}', values: 1+0x30}
      - {series: 'qlinear_ready{job="half", instance="c"}', values: 0+0x30}
      - {series: 'qlinear_shards{job="gone", instance="a", shard="0"}', values: 1+0x5}
      - {series: 'qlinear_ready{job="gone", instance="a"}', values: 1+0x5}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="QlinearErrors", job="failing"}', value: 1}
          - {labels: '{alertname="QlinearSlow", job="slow"}', value: 1}
          - {labels: '{alertname="QlinearSaturated", job="busy"}', value: 1}
          - {labels: '{alertname="QlinearMemory", job="full"}', value: 1}
          - {labels: '{alertname="QlinearCertificate", job="old"}', value: 1}
          - {labels: '{alertname="QlinearShardMissing", job="half"}', value: 1}
          - {labels: '{alertname="QlinearShardMissing", job="gone"}', value: 1}
