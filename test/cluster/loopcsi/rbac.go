package loopcsi

import (
	"path/filepath"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/tools"
)

func watchManifest(e *cluster.Env) string {
	root, err := tools.ModuleRoot()
	e.Must(err)
	return "--filename=" + filepath.Join(root, "actors/csi/claims-rbac.yaml")
}

// GrantWatch applies the shipped manifest that lets nodes watch claims, and waits until it holds.
func GrantWatch(e *cluster.Env) {
	e.Kubectl("apply", watchManifest(e))
	e.Eventually("the node to be let watch claims", func() error {
		_, err := e.TryKubectl("--kubeconfig="+cluster.NodeKubeconfig, "auth", "can-i", "watch", "persistentvolumeclaims")
		return err
	})
}

// RevokeWatch undoes GrantWatch.
func RevokeWatch(e *cluster.Env) { e.Kubectl("delete", watchManifest(e)) }
