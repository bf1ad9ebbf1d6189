planned:
  planned:
    revision: b7e04c1d92aa
    groups:
    - stage: control plane
      nodes: [cp1]
      count: 1
      restarts: [kube-apiserver]
      drains: true
      changes:
      - {field: apiServer.event-ttl, found: '"1h"', expected: '"2h"'}
      - {field: "apiServer.files[audit.yaml]", found: 96 bytes, expected: 101 bytes}
      - {field: "apiServer.files[tokens.csv]", found: unset, expected: "new content, from a Secret"}
      diffs:
      - name: apiServer.files[audit.yaml]
        text: |
          @@ -3,3 +3,3 @@
           # ```
           rules:
          -- level: None
          +- level: Metadata
    outages: [the API is down while kube-apiserver restarts]
    warnings: ["overrides[pool] matches no node; compare its nodeSelector with kubectl get nodes --show-labels"]
refused:
  refused:
    reason: RehearsalFailed
    message: "cp1: apiServer fails in rehearsal: Error: unknown flag: --event-tll (did you mean event-ttl?)"
inspected:
  inspected:
    revision: 3f9a1c07be52
    nodes: [cp1, cp2, w1]
    unanswered: {w2: it is not Ready}
    drift: [{place: cp2, field: apiServer.event-ttl, expected: '"2h"', found: '"1h"'}]
    lostAtUpgrade: [{place: cp1, field: scheduler.v, expected: unset, found: '"4"'}]
    unlike:
      apiServer.event-ttl: {'"1h"': [cp2], '"2h"': [cp1]}
      scheduler.v: {'"4"': [cp1], unset: [cp2]}
    notes: []
