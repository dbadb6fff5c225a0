package launch

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	v1 "k8s.io/api/core/v1"

	"github.com/google/renameio/v2"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/cri/podspec"
)

// serviceLinks returns the variables that Services give a pod. They are noted in
// its folder, so that a daemon that starts with no apiserver can restart its containers.
func (l *Launcher) serviceLinks(ctx context.Context, pod *v1.Pod) (podspec.Environment, error) {
	file := filepath.Join(l.opts.Node.Layout.Pod(pod.UID), "service-links")
	services, err := l.opts.Objects.Services(ctx)
	if err == nil {
		links := podspec.ServiceLinks(pod, services)
		if err := noteLinks(file, links); err != nil {
			l.opts.Log.Warn("Cannot note a pod's service variables for a time with no apiserver", "pod", pod.Namespace+"/"+pod.Name, "error", err)
		}
		return links, nil
	}
	var links podspec.Environment
	if text, readErr := os.ReadFile(file); readErr == nil && json.Unmarshal(text, &links) == nil {
		return links, nil
	}
	if podutil.IsStatic(pod) { // it may be the apiserver
		return nil, nil
	}
	return nil, err
}

// noteLinks replaces the file whole, as a pod's containers may start side by side.
func noteLinks(file string, links podspec.Environment) error {
	text, err := json.Marshal(links)
	if err != nil {
		return err
	}
	if have, whole := tail(file, len(text)); whole && have == string(text) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o750); err != nil {
		return err
	}
	return renameio.WriteFile(file, text, 0o600, renameio.WithTempDir(filepath.Dir(file)))
}
