package cluster

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// ProxyAPI puts a proxy between the agent and the apiserver, for what the real
// one cannot be made to say. The handler that wrap returns serves the agent's
// requests, and next passes one on under the node's identity. ProxyAPI returns
// the flag that sends an agent there.
func (e *Env) ProxyAPI(wrap func(next *httputil.ReverseProxy) http.Handler) string {
	e.t.Helper()
	server := httptest.NewServer(wrap(proxyAs(NodeKubeconfig)))
	e.t.Cleanup(func() {
		if e.needsRestore { // while the agent can still hear that the test's pods are deleted
			if err := e.restore(e.waitContext()); err != nil {
				e.t.Errorf("take the agent off the proxy: %v", err)
			}
		}
		_ = server.Listener.Close() // first, or the agent's watches would come straight back
		server.CloseClientConnections()
		server.Close()
	})
	return "--kubeconfig=" + e.kubeconfigOf(server)
}

// proxyAs passes requests to the apiserver under a kubeconfig's identity.
func proxyAs(kubeconfig string) *httputil.ReverseProxy {
	config := must(clientcmd.BuildConfigFromFlags("", kubeconfig))
	next := httputil.NewSingleHostReverseProxy(must(url.Parse(config.Host)))
	next.Transport, next.FlushInterval = must(rest.TransportFor(config)), -1
	next.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
	return next
}

func (e *Env) kubeconfigOf(server *httptest.Server) string {
	kubeconfig := must(clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"proxy": {Server: server.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"proxy": {Cluster: "proxy"}},
		CurrentContext: "proxy",
	}))
	return e.WriteFile("proxy.kubeconfig", kubeconfig)
}
