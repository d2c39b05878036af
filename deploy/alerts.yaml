# Example Prometheus rules. Every server replica shows the same figures for an experiment, hence the `max`.
groups:
  - name: fedbandit-server
    rules:
      - alert: FedbanditDatabaseDown
        expr: fedbandit_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The server cannot use its database. Live agents go on deciding."}
      - alert: FedbanditServerGone
        expr: absent(fedbandit_database_up)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No replica of the server answers a scrape. Live agents go on deciding."}
      - alert: FedbanditWinnerChanged
        expr: max by (experiment) (fedbandit_changed) == 1 or max by (experiment) (delta(fedbandit_changes[30m])) > 0
        labels: {severity: warning}
        annotations: {summary: "The winner of {{ $labels.experiment }} is no longer the best arm; see `fedbandit status`."}
      - alert: FedbanditArmFailing
        expr: max by (experiment) (fedbandit_failing_arms) > 0
        labels: {severity: critical}
        annotations: {summary: "An arm of {{ $labels.experiment }} is failing; `fedbandit status` says where."}
      - alert: FedbanditGuardrailHoldsArms
        expr: max by (experiment) (fedbandit_held_arms) > 0
        labels: {severity: warning}
        annotations: {summary: "A guardrail has paused {{ $value }} arms of {{ $labels.experiment }}."}
      - alert: FedbanditRewardsLost
        expr: max by (experiment) (fedbandit_losing_rewards) == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.experiment }} loses rewards; `fedbandit status` says what to mend."}
      - alert: FedbanditAgentsAbsent
        expr: max by (experiment) (fedbandit_absent_agents) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} agents of {{ $labels.experiment }} are absent; `fedbandit status` names them."}
      - alert: FedbanditNameConflict
        expr: sum(increase(fedbandit_refusals_total{problem="other-writer"}[15m])) > 5
        labels: {severity: warning}
        annotations: {summary: "Several processes keep reporting under one agent's name."}
      - alert: FedbanditWinnerNamed
        expr: max by (experiment) (fedbandit_winner - fedbandit_finished) == 1
        labels: {severity: info}
        annotations: {summary: "{{ $labels.experiment }} has a winner, and can be finished."}
      - alert: FedbanditArmsTie
        expr: max by (experiment) (fedbandit_tie - fedbandit_finished) == 1
        labels: {severity: info}
        annotations: {summary: "The best arms of {{ $labels.experiment }} tie, and it can be finished on any of them."}
  - name: fedbandit-agent
    rules:
      - alert: FedbanditAgentRefusesRewards
        expr: fedbandit_agent_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has not joined, cannot save, or was displaced; see its log."}
      - alert: FedbanditAgentCutOff
        expr: time() - fedbandit_agent_last_sync_timestamp_seconds > 900
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has not synced for 15 minutes, and learns alone."}
      - alert: FedbanditFeedDown
        expr: fedbandit_agent_feed_up == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Feed {{ $labels.feed }} of {{ $labels.instance }} is not running."}
      - alert: FedbanditRewardsTooLate
        expr: increase(fedbandit_agent_rewards_total{status=~"expired|unknown"}[15m]) > 100
        labels: {severity: warning}
        annotations: {summary: "Rewards at {{ $labels.instance }} are {{ $labels.status }}; is [reward] window too short?"}
      - alert: FedbanditWindowsCutShort
        expr: increase(fedbandit_agent_windows_closed_total{cause="early"}[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is at max_open, and closes windows early."}
