# For `promtool test rules`.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a resize is stuck whatever its state flips between, and one that waits for room is not
    interval: 1m
    input_series:
      - series: resizelet_pod_resize_age_seconds{instance="n", namespace="db", pod="held", state="InProgress"}
        values: 0 60 120 stale
      - series: resizelet_pod_resize_age_seconds{instance="n", namespace="db", pod="held", state="Held"}
        values: _ _ _ 180 240 300 360 stale
      - series: resizelet_pod_resize_age_seconds{instance="n", namespace="db", pod="large", state="Deferred"}
        values: 0+60x40
      - series: resizelet_pod_resize_age_seconds{instance="n", namespace="db", pod="paused", state="Paused"}
        values: 0+60x40
    alert_rule_test:
      - {eval_time: 5m, alertname: ResizeStuck, exp_alerts: []}
      - eval_time: 6m
        alertname: ResizeStuck
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", namespace: db, pod: held}
            exp_annotations:
              summary: The resize of db/held has not come into force for over 5 minutes.
              action: "On the node, run: resizectl explain db/held"
      - {eval_time: 7m, alertname: ResizeStuck, exp_alerts: []}
      - {eval_time: 30m, alertname: ResizeWaitingForRoom, exp_alerts: []}
      - eval_time: 31m
        alertname: ResizeWaitingForRoom
        exp_alerts:
          - exp_labels: {severity: info, instance: "n", namespace: db, pod: large}
            exp_annotations:
              summary: The resize of db/large has not fitted its node for over 30 minutes.
              action: "On the node, run: resizectl queue"

  - name: a fault alerts once it has lasted, and a passing one never does
    interval: 1m
    input_series:
      - series: resizelet_pod_unsupported{instance="n", namespace="ml", pod="gpu"}
        values: 1x10
      - series: resizelet_settings_reload_successful{instance="n"}
        values: 0x10
      - series: resizelet_settings_reload_successful{instance="mended"}
        values: 0 0 0 1x7
      - series: resizelet_peer_healthy{instance="n", peer="store"}
        values: 0x10
      - series: resizelet_peer_healthy{instance="n", peer="runtime"}
        values: 1 0 1x8
      - series: resizelet_paused{instance="n"}
        values: 1x70
    alert_rule_test:
      - {eval_time: 4m, alertname: PodBlockedAsUnsupported, exp_alerts: []}
      - eval_time: 5m
        alertname: PodBlockedAsUnsupported
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", namespace: ml, pod: gpu}
            exp_annotations:
              summary: ml/gpu needs something that resizelet does not support.
              action: Its events name the field. Keep it off nodes with the label resizelet.io/agent.
      - eval_time: 5m
        alertname: ResizeletReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n"}
            exp_annotations:
              summary: The settings on n are wrong. The daemon runs on with the old ones, and would not start again.
              action: "On the node, run: resizectl node"
      - eval_time: 6m
        alertname: ResizeletPeerFailing
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", peer: store}
            exp_annotations:
              summary: resizelet on n cannot use its store.
              action: "On the node, run: resizectl node"
      - {eval_time: 59m, alertname: ResizesPaused, exp_alerts: []}
      - eval_time: 60m
        alertname: ResizesPaused
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n"}
            exp_annotations:
              summary: Resizes on n have been paused for over an hour.
              action: "If the incident is over, run on the node: resizectl resume"

  - name: a pod at its ceiling alerts, and one on a full node does not
    interval: 1m
    input_series:
      - series: resizelet_autosizer_blocked{instance="n", namespace="db", pod="leaks", container="main", resource="memory", reason="AtCeiling"}
        values: 1x10
      - series: resizelet_autosizer_blocked{instance="n", namespace="db", pod="waits", container="main", resource="memory", reason="NodeFull"}
        values: 1x10
    alert_rule_test:
      - {eval_time: 4m, alertname: AutosizedPodAtCeiling, exp_alerts: []}
      - eval_time: 5m
        alertname: AutosizedPodAtCeiling
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", namespace: db, pod: leaks, container: main, resource: memory, reason: AtCeiling}
            exp_annotations:
              summary: main in db/leaks has needed more memory than its Autosizer allows for 5 minutes.
              action: "Raise maxAllowed, or look for a leak. See: kubectl get autosizer -n db"

  - name: a webhook is down when no replica is ready or none is left, and not while one is
    interval: 1m
    input_series:
      - series: resizelet_webhook_ready{instance="a", webhook="quota"}
        values: 1x4 stale
      - series: resizelet_webhook_ready{instance="b", webhook="keep"}
        values: 0x20
      - series: resizelet_webhook_ready{instance="c", webhook="autosize"}
        values: 0x20
      - series: resizelet_webhook_ready{instance="d", webhook="autosize"}
        values: 1x20
      - series: resizelet_webhook_ready{instance="e", webhook="downscale"}
        values: 1x5 0 0 1x12
    alert_rule_test:
      - {eval_time: 2m, alertname: ResizeletWebhookDown, exp_alerts: []}
      - eval_time: 9m
        alertname: ResizeletWebhookDown
        exp_alerts:
          - exp_labels: {severity: critical, webhook: quota}
            exp_annotations:
              summary: No replica of resizelet-quota is ready.
              action: "See: kubectl get pods -A -l app.kubernetes.io/name=resizelet-quota"
          - exp_labels: {severity: critical, webhook: keep}
            exp_annotations:
              summary: No replica of resizelet-keep is ready.
              action: "See: kubectl get pods -A -l app.kubernetes.io/name=resizelet-keep"

  - name: the first request that passes unchecked alerts, and so do later ones, but not old ones or another webhook's
    interval: 1m
    input_series:
      - series: up{job="apiserver", instance="a"}
        values: 1x60
      - series: apiserver_admission_webhook_fail_open_count{job="apiserver", instance="a", name="quota.resizelet.io"}
        values: _x20 1x19 2x20
      - series: apiserver_admission_webhook_fail_open_count{job="apiserver", instance="a", name="pods.keep.resizelet.io"}
        values: 7x60
      - series: apiserver_admission_webhook_fail_open_count{job="apiserver", instance="a", name="policy.example.com"}
        values: 1+1x60
    alert_rule_test:
      - {eval_time: 5m, alertname: ResizeletWebhookFailingOpen, exp_alerts: []}
      - eval_time: 21m
        alertname: ResizeletWebhookFailingOpen
        exp_alerts: &failingOpen
          - exp_labels: {severity: warning, name: quota.resizelet.io}
            exp_annotations:
              summary: In the last 10 minutes the apiserver has passed requests without an answer from quota.resizelet.io.
              action: "The apiserver's log has the cause, after: Failed calling webhook, failing open"
      - {eval_time: 35m, alertname: ResizeletWebhookFailingOpen, exp_alerts: []}
      - {eval_time: 41m, alertname: ResizeletWebhookFailingOpen, exp_alerts: *failingOpen}

  - name: a certificate alerts in the last tenth of its life and after it, and so does one that cannot be renewed
    interval: 1m
    input_series:
      - series: resizelet_webhook_certificate_not_before_timestamp_seconds{instance="a"}
        values: 0x120
      - series: resizelet_webhook_certificate_not_after_timestamp_seconds{instance="a"}
        values: 6000x120
      - series: resizelet_webhook_certificate_reload_successful{instance="a", certificate="serving"}
        values: 1x66 0x53
    alert_rule_test:
      - {eval_time: 90m, alertname: ResizeletWebhookCertificateExpiring, exp_alerts: []}
      - eval_time: 97m
        alertname: ResizeletWebhookCertificateExpiring
        exp_alerts: &expiring
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: The certificate of the webhook at a is near its end, or past it.
              action: "Renew it, or let the webhook do so: see docs/cluster-install.md"
      - {eval_time: 120m, alertname: ResizeletWebhookCertificateExpiring, exp_alerts: *expiring}
      - {eval_time: 75m, alertname: ResizeletWebhookCertificateFailing, exp_alerts: []}
      - eval_time: 85m
        alertname: ResizeletWebhookCertificateFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, certificate: serving}
            exp_annotations:
              summary: The webhook at a cannot read or renew its serving certificate.
              action: Its log has the cause.
