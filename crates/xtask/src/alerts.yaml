groups:
- name: kubeturn
  rules:
  - alert: KubeturnNeedsAPerson
    expr: max by (reason) (kubeturn_state{reason=~"NEEDS_A_PERSON"}) == 1
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "kubeturn cannot go on without you ({{ $labels.reason }}). Run kubeturn status."
  - alert: KubeturnStalled
    expr: max by (reason) (kubeturn_state{state="Stalled", reason!~"NEEDS_A_PERSON"}) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The ClusterConfig is stalled ({{ $labels.reason }}). Run kubeturn status."
  - alert: KubeturnRolloutStuck
    expr: |-
      max(kubeturn_state{state="Reconciling", reason!~"ASKED_FOR"}) == 1
      and on () sum(changes(kubeturn_nodes{phase="UpToDate"}[30m])) == 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "A rollout has finished no node for 30 minutes or more. Run kubeturn status."
  - alert: KubeturnDrift
    expr: max(kubeturn_drifted_fields) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} fields that the ClusterConfig names were changed by other means."
  - alert: KubeturnCertificateExpiresSoon
    expr: min by (node) (kubeturn_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "A certificate on {{ $labels.node }} expires within 14 days."
  - alert: KubeturnCertificateExpiring
    expr: min by (node) (kubeturn_certificate_expiry_timestamp_seconds) - time() < 2 * 86400
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "A certificate on {{ $labels.node }} expires within 2 days."
  - alert: KubeturnControllerFailing
    expr: time() - max(kubeturn_last_success_timestamp_seconds) > 300
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The controller cannot read or write the cluster. See its log."
  - alert: KubeturnControllerAbsent
    expr: absent(kubeturn_build_info)
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "No kubeturn controller is scraped, so nobody renews certificates or watches for drift."
