# Prometheus rules for corral. They need a scrape interval of 30 s or less.
# docs/operations.md and docs/binlog.md say what to do about each alert.
groups:
  - name: corral
    interval: 15s
    rules:
      - record: job_loader:corral_reads:rate1m
        expr: sum by (job, loader) (rate(corral_reads_total[1m]))
      - record: job_loader:corral_misses:rate1m
        expr: sum by (job, loader) (rate(corral_reads_total{result="miss"}[1m]))

      # The share of reads that miss. Under one read a second it is noise, and is not recorded.
      - record: job_loader:corral_miss_share:ratio1m
        expr: job_loader:corral_misses:rate1m / (job_loader:corral_reads:rate1m >= 1)
      # What is usual: the ten minutes that ended two minutes ago, so that a fall does not hide itself.
      - record: job_loader:corral_miss_share:usual
        expr: |
          sum_over_time(job_loader:corral_misses:rate1m[10m] offset 2m)
            / (sum_over_time(job_loader:corral_reads:rate1m[10m] offset 2m) > 0)

      - alert: CorralHitRateFalling
        expr: job_loader:corral_miss_share:ratio1m - job_loader:corral_miss_share:usual > 0.15
        labels: {severity: critical}
        annotations:
          summary: 'The hit rate of {{ $labels.loader }} fell over 15 points within minutes. Run corral doctor.'

      # From 99.5% to 95% is no cliff, and yet ten times the load on the database.
      - alert: CorralMissesMultiplied
        expr: |
          job_loader:corral_miss_share:ratio1m > 5 * job_loader:corral_miss_share:usual
            and job_loader:corral_misses:rate1m > 10
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: 'Reads of {{ $labels.loader }} miss five times as often as they did minutes ago.'

      - alert: CorralHitRateLow
        expr: job_loader:corral_miss_share:ratio1m > 0.3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The hit rate of {{ $labels.loader }} stays under 70%.'

      - alert: CorralInvalidationsPending
        expr: sum by (job, loader) (corral_pending_invalidations) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'Invalidations of {{ $labels.loader }} are undelivered, so old rows may be served. A restart loses them.'

      - alert: CorralRedisDown
        expr: max by (job, loader) (corral_redis_nodes_down) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: 'Redis is not answering {{ $labels.loader }}, whose reads go to the database.'

      # A full Redis answers, but takes no writes.
      - alert: CorralRedisErrors
        expr: sum by (job, loader) (rate(corral_redis_errors_total[1m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Redis keeps failing or refusing requests of {{ $labels.loader }}.'

      # The breaker can open and close between two scrapes, so its counter is watched.
      - alert: CorralBreakerOpen
        expr: sum by (job, loader) (increase(corral_breaker_transitions_total{to="open"}[2m])) > 0
        labels: {severity: critical}
        annotations:
          summary: 'The database is failing {{ $labels.loader }}, whose loads are refused to give it a rest.'

      - alert: CorralLoadsRefused
        expr: sum by (job, loader) (rate(corral_refusals_total[1m])) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'Loads of {{ $labels.loader }} keep being refused, and callers get ErrOverloaded.'

      - alert: CorralLocalTierBypassed
        expr: count by (job, loader) (corral_local_trusted == 0 and corral_local_configured == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The local tier of {{ $labels.loader }} is bypassed. Check pub/sub.'

      - alert: CorralBloomFilterOpen
        expr: count by (job, loader) (corral_bloom_ready == 0 and corral_bloom_configured == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The Bloom filter of {{ $labels.loader }} lets every key through.'

      - alert: CorralAuditMismatch
        expr: sum by (job, loader) (increase(corral_audit_mismatches_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: 'The audit found a wrong value in the cache of {{ $labels.loader }}: some write does not invalidate.'

      # Every instance reports the lag, so it also grows when nobody leads.
      - alert: CorralBinlogBehind
        expr: max by (job, follower) (corral_binlog_lag_seconds) > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'The binlog follower {{ $labels.follower }} is behind or stopped, so the cache may have old rows.'

      # One migration or failover clears within a minute or two. A Clear rule is meant to clear.
      - alert: CorralBinlogKeepsClearing
        expr: sum by (job, follower, cause) (increase(corral_binlog_clears_total{cause!="rule"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The binlog follower {{ $labels.follower }} keeps clearing Loaders, with the cause {{ $labels.cause }}.'
