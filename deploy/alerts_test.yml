# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 15s
tests:
  - name: a cliff from 99% to 75% at 15 min fires within a minute, though the level is not low
    interval: 30s
    input_series:
      - {series: 'corral_reads_total{job="app", loader="user", result="redis_hit"}', values: 0+2970x30 91350+2250x60}
      - {series: 'corral_reads_total{job="app", loader="user", result="miss"}', values: 0+30x30 1650+750x60}
    alert_rule_test:
      - {eval_time: 15m, alertname: CorralHitRateFalling, exp_alerts: []}
      - eval_time: 16m
        alertname: CorralHitRateFalling
        exp_alerts:
          - exp_labels: {job: app, loader: user, severity: critical}
            exp_annotations: {summary: 'The hit rate of user fell over 15 points within minutes. Run corral doctor.'}
      - {eval_time: 35m, alertname: CorralHitRateFalling, exp_alerts: []}
      - {eval_time: 35m, alertname: CorralHitRateLow, exp_alerts: []}

  - name: a fall from 99.5% to 95% multiplies the misses
    interval: 30s
    input_series:
      - {series: 'corral_reads_total{job="app", loader="user", result="redis_hit"}', values: 0+29850x30 924000+28500x20}
      - {series: 'corral_reads_total{job="app", loader="user", result="miss"}', values: 0+150x30 6000+1500x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: CorralMissesMultiplied, exp_alerts: []}
      - eval_time: 17m
        alertname: CorralMissesMultiplied
        exp_alerts:
          - exp_labels: {job: app, loader: user, severity: warning}
            exp_annotations: {summary: 'Reads of user miss five times as often as they did minutes ago.'}
      - {eval_time: 17m, alertname: CorralHitRateFalling, exp_alerts: []}

  - name: a steady 40% is low, and not falling
    interval: 30s
    input_series:
      - {series: 'corral_reads_total{job="app", loader="user", result="redis_hit"}', values: 0+1200x60}
      - {series: 'corral_reads_total{job="app", loader="user", result="miss"}', values: 0+1800x60}
    alert_rule_test:
      - {eval_time: 10m, alertname: CorralHitRateLow, exp_alerts: []}
      - eval_time: 20m
        alertname: CorralHitRateLow
        exp_alerts:
          - exp_labels: {job: app, loader: user, severity: warning}
            exp_annotations: {summary: 'The hit rate of user stays under 70%.'}
      - {eval_time: 20m, alertname: CorralHitRateFalling, exp_alerts: []}
      - {eval_time: 20m, alertname: CorralMissesMultiplied, exp_alerts: []}

  - name: a restart, a rush of traffic and a nearly idle Loader raise nothing
    interval: 30s
    input_series:
      - {series: 'corral_reads_total{job="app", loader="restarted", result="redis_hit"}', values: 0+2970x30 0+2970x40}
      - {series: 'corral_reads_total{job="app", loader="restarted", result="miss"}', values: 0+30x30 0+30x40}
      - {series: 'corral_reads_total{job="app", loader="rushed", result="redis_hit"}', values: 0+2970x30 148500+59400x40}
      - {series: 'corral_reads_total{job="app", loader="rushed", result="miss"}', values: 0+30x30 1500+600x40}
      - {series: 'corral_reads_total{job="app", loader="idle", result="redis_hit"}', values: 0+5x30 150+0x40}
      - {series: 'corral_reads_total{job="app", loader="idle", result="miss"}', values: 0+0x30 5+5x40}
    alert_rule_test:
      - {eval_time: 16m, alertname: CorralHitRateFalling, exp_alerts: []}
      - {eval_time: 17m, alertname: CorralMissesMultiplied, exp_alerts: []}
      - {eval_time: 35m, alertname: CorralHitRateLow, exp_alerts: []}

  - name: invalidations that stay pending
    interval: 30s
    input_series:
      - {series: 'corral_pending_invalidations{job="app", loader="brief"}', values: 0 9 0+0x8}
      - {series: 'corral_pending_invalidations{job="app", loader="user"}', values: 0 9+0x9}
    alert_rule_test:
      - {eval_time: 45s, alertname: CorralInvalidationsPending, exp_alerts: []}
      - eval_time: 2m
        alertname: CorralInvalidationsPending
        exp_alerts:
          - exp_labels: {job: app, loader: user, severity: critical}
            exp_annotations: {summary: 'Invalidations of user are undelivered, so old rows may be served. A restart loses them.'}

  - name: Redis stays down
    interval: 30s
    input_series:
      - {series: 'corral_redis_nodes_down{job="app", loader="brief"}', values: 0 1 0+0x8}
      - {series: 'corral_redis_nodes_down{job="app", loader="user"}', values: 0 1+0x9}
    alert_rule_test:
      - {eval_time: 45s, alertname: CorralRedisDown, exp_alerts: []}
      - eval_time: 90s
        alertname: CorralRedisDown
        exp_alerts:
          - exp_labels: {job: app, loader: user, severity: critical}
            exp_annotations: {summary: 'Redis is not answering user, whose reads go to the database.'}

  - name: Redis keeps refusing
    interval: 30s
    input_series:
      - {series: 'corral_redis_errors_total{job="app", loader="brief"}', values: 0 9+0x20}
      - {series: 'corral_redis_errors_total{job="app", loader="user"}', values: 0+9x20}
    alert_rule_test:
      - {eval_time: 2m, alertname: CorralRedisErrors, exp_alerts: []}
      - eval_time: 7m
        alertname: CorralRedisErrors
        exp_alerts:
          - exp_labels: {job: app, loader: user, severity: warning}
            exp_annotations: {summary: 'Redis keeps failing or refusing requests of user.'}

  - name: loads keep being refused
    interval: 30s
    input_series:
      - {series: 'corral_refusals_total{job="app", loader="brief"}', values: 0 9+0x20}
      - {series: 'corral_refusals_total{job="app", loader="user"}', values: 0+9x20}
    alert_rule_test:
      - {eval_time: 1m, alertname: CorralLoadsRefused, exp_alerts: []}
      - eval_time: 4m
        alertname: CorralLoadsRefused
        exp_alerts:
          - exp_labels: {job: app, loader: user, severity: warning}
            exp_annotations: {summary: 'Loads of user keep being refused, and callers get ErrOverloaded.'}

  - name: the breaker opens between two scrapes
    interval: 30s
    input_series:
      - {series: 'corral_breaker_transitions_total{job="app", loader="user", to="open"}', values: 0+0x4 1+0x20}
    alert_rule_test:
      - {eval_time: 2m, alertname: CorralBreakerOpen, exp_alerts: []}
      - eval_time: 3m
        alertname: CorralBreakerOpen
        exp_alerts:
          - exp_labels: {job: app, loader: user, severity: critical}
            exp_annotations: {summary: 'The database is failing user, whose loads are refused to give it a rest.'}
      - {eval_time: 6m, alertname: CorralBreakerOpen, exp_alerts: []}

  - name: only a Loader that had a local tier can lose it
    interval: 30s
    input_series:
      - {series: 'corral_local_trusted{job="app", loader="without"}', values: 0+0x40}
      - {series: 'corral_local_configured{job="app", loader="without"}', values: 0+0x40}
      - {series: 'corral_local_configured{job="app", loader="user"}', values: 1+0x42}
      - {series: 'corral_local_trusted{job="app", loader="user"}', values: 1 1 0+0x40}
    alert_rule_test:
      - {eval_time: 3m, alertname: CorralLocalTierBypassed, exp_alerts: []}
      - eval_time: 7m
        alertname: CorralLocalTierBypassed
        exp_alerts:
          - exp_labels: {job: app, loader: user, severity: warning}
            exp_annotations: {summary: 'The local tier of user is bypassed. Check pub/sub.'}

  - name: only a Loader that had a Bloom filter can lose it
    interval: 30s
    input_series:
      - {series: 'corral_bloom_ready{job="app", loader="without"}', values: 0+0x40}
      - {series: 'corral_bloom_configured{job="app", loader="without"}', values: 0+0x40}
      - {series: 'corral_bloom_configured{job="app", loader="user"}', values: 1+0x42}
      - {series: 'corral_bloom_ready{job="app", loader="user"}', values: 1 1 0+0x40}
    alert_rule_test:
      - {eval_time: 3m, alertname: CorralBloomFilterOpen, exp_alerts: []}
      - eval_time: 17m
        alertname: CorralBloomFilterOpen
        exp_alerts:
          - exp_labels: {job: app, loader: user, severity: warning}
            exp_annotations: {summary: 'The Bloom filter of user lets every key through.'}

  - name: one wrong value fires for ten minutes
    interval: 30s
    input_series:
      - {series: 'corral_audit_mismatches_total{job="app", loader="user"}', values: 0+0x4 1+0x40}
    alert_rule_test:
      - {eval_time: 2m, alertname: CorralAuditMismatch, exp_alerts: []}
      - eval_time: 3m
        alertname: CorralAuditMismatch
        exp_alerts:
          - exp_labels: {job: app, loader: user, severity: warning}
            exp_annotations: {summary: 'The audit found a wrong value in the cache of user: some write does not invalidate.'}
      - {eval_time: 14m, alertname: CorralAuditMismatch, exp_alerts: []}

  - name: a follower that stays behind fires, and a change of leader does not
    interval: 15s
    input_series:
      - {series: 'corral_binlog_lag_seconds{job="app", follower="shop", instance="a"}', values: 0+0x3 12 0+0x3 15+15x20}
      - {series: 'corral_binlog_lag_seconds{job="app", follower="shop", instance="b"}', values: 1+0x30}
    alert_rule_test:
      - {eval_time: 2m30s, alertname: CorralBinlogBehind, exp_alerts: []}
      - eval_time: 4m
        alertname: CorralBinlogBehind
        exp_alerts:
          - exp_labels: {job: app, follower: shop, severity: critical}
            exp_annotations: {summary: 'The binlog follower shop is behind or stopped, so the cache may have old rows.'}

  - name: clears fire only if they go on and no rule asks for them
    interval: 30s
    input_series:
      - {series: 'corral_binlog_clears_total{job="app", follower="shop", cause="rule"}', values: 0+5x60}
      - {series: 'corral_binlog_clears_total{job="app", follower="shop", cause="schema_change"}', values: 0 0 9+0x58}
      - {series: 'corral_binlog_clears_total{job="app", follower="shop", cause="statement"}', values: 0+1x60}
    alert_rule_test:
      - {eval_time: 10m, alertname: CorralBinlogKeepsClearing, exp_alerts: []}
      - eval_time: 17m
        alertname: CorralBinlogKeepsClearing
        exp_alerts:
          - exp_labels: {job: app, follower: shop, cause: statement, severity: warning}
            exp_annotations: {summary: 'The binlog follower shop keeps clearing Loaders, with the cause statement.'}
