package identity

import "k8s.io/client-go/rest"

// ReadOnly returns the credentials that the node has now. Unlike NewClient it
// never joins the cluster and writes no file, so it is safe beside a running agent.
func ReadOnly(opts ClientOptions) (*rest.Config, error) {
	config, err := loadKubeconfig(opts.Kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS, config.Burst = float32(opts.QPS), int(opts.Burst)
	return config, nil
}
