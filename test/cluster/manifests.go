package cluster

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/resizelet/resizelet/test/cluster/tools"
)

// manifestDir is a copy of the webhook's manifests, since the guest has no source tree.
const manifestDir = Dir + "/deploy"

func copyManifests(to string) error {
	root, err := tools.ModuleRoot()
	if err != nil {
		return err
	}
	return os.CopyFS(to, os.DirFS(filepath.Join(root, "cmd/resizelet-webhook/deploy")))
}

// Manifests returns those objects of one of the webhook's manifests, and of its
// namespace's, that are of the given kinds. It needs Options.Webhook.
func (e *Env) Manifests(file string, kinds ...string) string {
	e.t.Helper()
	var chosen []string
	for _, file := range []string{"namespace.yaml", file} {
		text, err := os.ReadFile(filepath.Join(manifestDir, file))
		e.Must(err)
		for object := range strings.SplitSeq(string(text), "\n---\n") {
			if slices.ContainsFunc(kinds, func(kind string) bool { return strings.Contains(object, "\nkind: "+kind+"\n") }) {
				chosen = append(chosen, object)
			}
		}
	}
	return strings.Join(chosen, "\n---\n")
}
