# Prometheus alert rules for nodes that run resizelet, and for resizelet-webhook. docs/monitoring.md has the series.
groups:
  - name: resizelet
    rules:
      - alert: ResizeStuck
        # Paused is left to ResizesPaused, and waiting for room to ResizeWaitingForRoom.
        expr: max without (state) (resizelet_pod_resize_age_seconds{state=~"InProgress|Held|Error|Unstored"}) > 300
        labels: {severity: warning}
        annotations:
          summary: "The resize of {{ $labels.namespace }}/{{ $labels.pod }} has not come into force for over 5 minutes."
          action: "On the node, run: resizectl explain {{ $labels.namespace }}/{{ $labels.pod }}"

      - alert: ResizeWaitingForRoom
        expr: max without (state) (resizelet_pod_resize_age_seconds{state=~"Deferred|Infeasible"}) > 1800
        labels: {severity: info}
        annotations:
          summary: "The resize of {{ $labels.namespace }}/{{ $labels.pod }} has not fitted its node for over 30 minutes."
          action: "On the node, run: resizectl queue"

      - alert: PodBlockedAsUnsupported
        expr: resizelet_pod_unsupported == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} needs something that resizelet does not support."
          action: "Its events name the field. Keep it off nodes with the label resizelet.io/agent."

      - alert: ResizeletReloadFailed
        expr: resizelet_settings_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The settings on {{ $labels.instance }} are wrong. The daemon runs on with the old ones, and would not start again."
          action: "On the node, run: resizectl node"

      - alert: ResizeletPeerFailing
        expr: resizelet_peer_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "resizelet on {{ $labels.instance }} cannot use its {{ $labels.peer }}."
          action: "On the node, run: resizectl node"

      - alert: ResizesPaused
        expr: resizelet_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Resizes on {{ $labels.instance }} have been paused for over an hour."
          action: "If the incident is over, run on the node: resizectl resume"

      - alert: AutosizedPodAtCeiling
        expr: resizelet_autosizer_blocked{reason="AtCeiling"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.container }} in {{ $labels.namespace }}/{{ $labels.pod }} has needed more {{ $labels.resource }} than its Autosizer allows for 5 minutes."
          action: "Raise maxAllowed, or look for a leak. See: kubectl get autosizer -n {{ $labels.namespace }}"

  - name: resizelet-webhook
    rules:
      - alert: ResizeletWebhookDown
        # A webhook with no pod has no series at all, so it is known by those that it had.
        expr: |
          max by (cluster, webhook) (max_over_time(resizelet_webhook_ready[6h]))
          unless max by (cluster, webhook) (resizelet_webhook_ready) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "No replica of resizelet-{{ $labels.webhook }} is ready."
          action: "See: kubectl get pods -A -l app.kubernetes.io/name=resizelet-{{ $labels.webhook }}"

      - alert: ResizeletWebhookFailingOpen
        # The series begins with the first failure, which increase() does not see.
        expr: |
          count by (cluster, name) (
            increase(apiserver_admission_webhook_fail_open_count{name=~".+[.]resizelet[.]io"}[10m]) > 0
            or (
              apiserver_admission_webhook_fail_open_count{name=~".+[.]resizelet[.]io"}
              unless apiserver_admission_webhook_fail_open_count offset 10m
            ) and on (job, instance) up offset 10m == 1
          )
        labels: {severity: warning}
        annotations:
          summary: "In the last 10 minutes the apiserver has passed requests without an answer from {{ $labels.name }}."
          action: "The apiserver's log has the cause, after: Failed calling webhook, failing open"

      - alert: ResizeletWebhookCertificateExpiring
        # The webhook and cert-manager both renew with a third of the life left.
        expr: |
          resizelet_webhook_certificate_not_after_timestamp_seconds - time()
          < (resizelet_webhook_certificate_not_after_timestamp_seconds - resizelet_webhook_certificate_not_before_timestamp_seconds) / 10
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The certificate of the webhook at {{ $labels.instance }} is near its end, or past it."
          action: "Renew it, or let the webhook do so: see docs/cluster-install.md"

      - alert: ResizeletWebhookCertificateFailing
        expr: resizelet_webhook_certificate_reload_successful == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The webhook at {{ $labels.instance }} cannot read or renew its {{ $labels.certificate }} certificate."
          action: "Its log has the cause."
