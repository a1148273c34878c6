# Alert rules for one fleet. Scrape /metrics of every coordinator, as the job `hexfleet`.
# Each gives the same gauges, so those take `max`. Counters add up.
groups:
  - name: hexfleet
    rules:
      - alert: HexfleetNoLeader
        expr: max(hexfleet_leader) < 1 or absent(hexfleet_leader)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No coordinator assigns work. Check the coordinators and NATS.
      - alert: HexfleetStoreFull
        expr: max(max_over_time(hexfleet_store_full[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: JetStream refuses writes. Run `hexfleet prune --everyone`, or raise its limit.
      - alert: HexfleetNoRunners
        expr: max(hexfleet_runners) < 1 and max(hexfleet_runs_waiting) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Runs are waiting, and no runner is connected.
      - alert: HexfleetQueueStuck
        expr: max(hexfleet_queue_oldest_seconds) > 900 and max(hexfleet_slots_busy) < max(hexfleet_slots)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A run has waited 15 minutes beside a free slot. `hexfleet queue` says why.
      - alert: HexfleetLeasesLost
        expr: sum(increase(hexfleet_leases_lost_total[15m])) > 3
        labels: { severity: warning }
        annotations:
          summary: Runners keep falling silent in mid-attempt. See `hexfleet runners`.
      - alert: HexfleetAttemptsFailing
        expr: >
          sum(increase(hexfleet_attempts_total{state=~"failed|could_not_start"}[30m])) > 5
          and sum(increase(hexfleet_attempts_total{state=~"failed|could_not_start"}[30m]))
          > sum(increase(hexfleet_attempts_total[30m])) / 2
        labels: { severity: warning }
        annotations:
          summary: Most attempts end in an error. A login or an image may be broken.
      - alert: HexfleetSpendHigh
        # Set this to what an hour may cost your team.
        expr: sum(increase(hexfleet_spend_usd_total[1h])) > 100
        labels: { severity: warning }
        annotations:
          summary: Agents have spent over $100 in an hour. See `hexfleet usage`.
      - alert: HexfleetWebhookLost
        expr: sum(increase(hexfleet_webhooks_undelivered_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: A webhook was given up on. The coordinator's log says why.
