package downscale_test

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/test/cluster"
)

// kubeadm gives a node no serving certificate, so the node signs its own.
func TestASelfSignedNodeIsSteered(t *testing.T) {
	p := newPool(t, poolOptions{replicas: 6, probe: costProbe})
	dir := p.TempDir()
	p.RestartAgent(cluster.Settings{Config: cluster.Config{"tlsCertFile": nil, "tlsPrivateKeyFile": nil}, Flags: []string{"--cert-dir=" + dir}})
	p.ApplyDownscale()
	token := p.Kubectl("create", "token", "resizelet-downscale", "--namespace=resizelet-system", "--audience="+costapi.Audience)
	p.RegisterSlowDownscale(p.StartDownscale(slices.Concat(slowFlags, []string{"--node-token-file=" + p.WriteFile("token", []byte(token))})...).URL)
	pods := p.ready(6)
	p.price(pods)
	p.scale(4)
	p.wantLeft(pods[2:]...)
	waitEvent(p.Env, name, steered, "from 6 to 4")

	old := p.Node().Annotations[costapi.ServingKey]
	cert, key, err := certutil.GenerateSelfSignedCertKey(cluster.NodeName, nil, nil)
	p.Must(err)
	put(p.Env, dir, "kubelet.key", string(key))
	put(p.Env, dir, "kubelet.crt", string(cert))
	p.scale(2)
	p.wantLeft(pods[4:]...)
	waitEvent(p.Env, name, steered, "from 4 to 2")
	current := p.Node().Annotations[costapi.ServingKey]
	if current == old {
		t.Errorf("the Node still has the fingerprint %q", old)
	}

	p.Kubectl("annotate", "--overwrite", "node", cluster.NodeName, costapi.ServingKey+"="+strings.Repeat("0", len(current)))
	p.WaitNode("its own fingerprint again", func(n *v1.Node) bool { return n.Annotations[costapi.ServingKey] == current })
}
