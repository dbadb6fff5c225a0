package cluster

import (
	"context"
	"syscall"
)

// VPAPrograms belong in Options.Programs for StartVPA. Building them takes about ten minutes of CPU time.
var VPAPrograms = []string{"metrics-server", "vpa/crds.yaml", "vpa/recommender", "vpa/updater"}

// StartVPA runs metrics-server and the Vertical Pod Autoscaler's recommender and updater,
// at their default periods. With no admission controller it can only resize in place.
func (e *Env) StartVPA() (stop func()) {
	e.t.Helper()
	const crds = binDir + "/crds.yaml"
	e.Kubectl("apply", "--filename="+crds)
	e.Kubectl("wait", "--for=condition=Established", "--timeout="+Patience().String(), "--filename="+crds)
	e.StartMetricsServer(binDir + "/metrics-server")
	e.Eventually("metrics-server to answer", func() error {
		_, err := e.TryKubectl("top", "node")
		return err
	})
	const kubeconfig = "--kubeconfig=" + AdminKubeconfig
	recommender, err := launch("vpa-recommender", nil, "recommender", kubeconfig, "--address=127.0.0.1:8942", "--v=3")
	e.Must(err)
	updater, err := launch("vpa-updater", nil, "updater", kubeconfig, "--address=127.0.0.1:8943", "--v=3", "--min-replicas=1", "--use-admission-controller-status=false")
	e.Must(err)
	return func() {
		e.Must(recommender.stop(context.Background(), syscall.SIGKILL))
		e.Must(updater.stop(context.Background(), syscall.SIGKILL))
		e.Kubectl("delete", "apiservice", "v1beta1.metrics.k8s.io")
	}
}
