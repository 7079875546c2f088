# Example Prometheus alerts for `roost controller --metrics :9464`. In prometheus.yml:
#
#   rule_files: [roost-alerts.yml]
#   scrape_configs:
#     - job_name: roost-controller
#       static_configs: [{targets: ["HOST:9464"]}]
#
# Each `for` should outlast your slowest ordinary rollout or move.
groups:
  - name: roost-controller
    rules:
      - alert: RoostControllerDown
        expr: up{job="roost-controller"} == 0 or absent(up{job="roost-controller"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The roost controller can't be reached.
          description: Nothing moves home, and services that must be together have no failover.

      - alert: RoostControllerStalled
        # A controller that has never read the Swarm has no count of passes yet.
        expr: >-
          up{job="roost-controller"} == 1
          unless on (job, instance) increase(roost_controller_passes_total[3m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The roost controller has stopped reading the Swarm.
          description: Its other metrics are out of date. Its log and /healthz say why.

      - alert: RoostControllerFailing
        # A leader election costs a few passes, and is over before this fires.
        expr: increase(roost_controller_errors_total[3m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The roost controller's passes keep ending in errors.
          description: The `error` lines of its log say why.

      - alert: RoostReplicasPending
        expr: roost_controller_pending_replicas > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} is short of {{ $value }} of its replicas."
          description: "`roost status` says what they wait for."

      - alert: RoostRulesBroken
        expr: roost_controller_broken_rules > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} breaks a hard rule."
          description: "`roost status` names the rule."

      - alert: RoostRulesUnmet
        expr: roost_controller_unmet_rules > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.service }} has missed a soft rule for hours."
          description: "`roost status` names the rule."

      - alert: RoostRulesLost
        expr: roost_controller_lost_rules > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A stock deploy has dropped the rules of {{ $labels.service }}."
          description: "`roost deploy` puts them back."

      - alert: RoostSteeringLeft
        expr: roost_controller_leftover_steering > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Services or nodes are still steered, with no roost at work on them.
          description: Tasks may be kept off nodes that would suit them. See the controller's log.
