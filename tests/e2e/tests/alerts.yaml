# For `promtool test rules`. Each case lists every alert that fires, so one that fires in error fails it too.
rule_files: [../../../charts/kubeturn/files/alerts.yaml]
evaluation_interval: 1m
tests:
- name: a long rollout that moves, then a long wait for approval, is quiet
  interval: 1m
  input_series:
  - &up {series: kubeturn_build_info, values: 1+0x240}
  - &passing {series: kubeturn_last_success_timestamp_seconds, values: 0+60x240}
  - {series: 'kubeturn_state{state="Reconciling", reason="Applying"}', values: 1+0x90 stale}
  - {series: 'kubeturn_state{state="Reconciling", reason="AwaitingApproval"}', values: _x91 1+0x140}
  - {series: 'kubeturn_nodes{phase="UpToDate"}', values: 0+1x90 0+0x140}
  - {series: kubeturn_drifted_fields, values: 0+0x75 1+0x9 0+0x140}
  - {series: 'kubeturn_certificate_expiry_timestamp_seconds{node="cp1", name="apiserver"}', values: 2592000+0x240}
  promql_expr_test:
  - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 85m, exp_samples: []}
  - {expr: *firing, eval_time: 220m, exp_samples: []}

- name: a rollout that alternates between two waits is stuck
  interval: 1m
  input_series:
  - *up
  - *passing
  - {series: 'kubeturn_state{state="Reconciling", reason="DrainBlocked"}', values: 1+0x20 stale}
  - {series: 'kubeturn_state{state="Reconciling", reason="NodeDown"}', values: _x21 1+0x40}
  - {series: 'kubeturn_nodes{phase="UpToDate"}', values: 1+0x60}
  promql_expr_test:
  - {expr: *firing, eval_time: 25m, exp_samples: []}
  - {expr: *firing, eval_time: 35m, exp_samples: [{labels: '{alertname="KubeturnRolloutStuck"}', value: 1}]}

- name: a rollback warns, and a failed restore pages
  interval: 1m
  input_series:
  - *up
  - *passing
  - {series: 'kubeturn_state{state="Stalled", reason="RolledBack"}', values: 1+0x10 stale}
  - {series: 'kubeturn_state{state="Stalled", reason="RestoreFailed"}', values: _x11 1+0x20}
  alert_rule_test:
  - eval_time: 6m
    alertname: KubeturnStalled
    exp_alerts:
    - exp_labels: {severity: warning, reason: RolledBack}
      exp_annotations: {summary: The ClusterConfig is stalled (RolledBack). Run kubeturn status.}
  promql_expr_test:
  - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="KubeturnStalled"}', value: 1}]}
  - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="KubeturnNeedsAPerson"}', value: 1}]}

- name: a missing key pages
  interval: 1m
  input_series:
  - *up
  - *passing
  - {series: 'kubeturn_state{state="Stalled", reason="KeyMissing"}', values: 1+0x10}
  promql_expr_test:
  - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="KubeturnNeedsAPerson"}', value: 1}]}

- name: drift and certificates
  interval: 1m
  input_series:
  - *up
  - *passing
  - {series: kubeturn_drifted_fields, values: 2+0x30}
  - {series: 'kubeturn_certificate_expiry_timestamp_seconds{node="cp1", name="apiserver"}', values: 864000+0x30}
  - {series: 'kubeturn_certificate_expiry_timestamp_seconds{node="cp2", name="apiserver"}', values: 86400+0x30}
  - {series: 'kubeturn_certificate_expiry_timestamp_seconds{node="cp2", name="ca"}', values: 99999999+0x30}
  promql_expr_test:
  - expr: *firing
    eval_time: 20m
    exp_samples:
    - {labels: '{alertname="KubeturnDrift"}', value: 1}
    - {labels: '{alertname="KubeturnCertificateExpiresSoon"}', value: 2}
    - {labels: '{alertname="KubeturnCertificateExpiring"}', value: 1}

- name: a controller that fails and then goes
  interval: 1m
  input_series:
  - {series: kubeturn_build_info, values: 1+0x20 stale}
  - {series: kubeturn_last_success_timestamp_seconds, values: 0+0x20 stale}
  promql_expr_test:
  - {expr: *firing, eval_time: 18m, exp_samples: [{labels: '{alertname="KubeturnControllerFailing"}', value: 1}]}
  - {expr: *firing, eval_time: 40m, exp_samples: [{labels: '{alertname="KubeturnControllerAbsent"}', value: 1}]}
