# Prometheus alert rules for nodes that run resizelet. docs/monitoring.md has the series.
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
