package executor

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

// serviceLinks returns the variables that Services give a pod. They are saved in
// its directory, so that a daemon that starts with no apiserver can restart its containers.
func (e *Executor) serviceLinks(ctx context.Context, pod *v1.Pod) (podspec.Environment, error) {
	file := filepath.Join(e.Layout.Pod(pod.UID), "service-links")
	services, err := e.Objects.Services(ctx)
	if err == nil {
		links := podspec.ServiceLinks(pod, services)
		if err := saveLinks(file, links); err != nil {
			e.Log.Warn("Saving a pod's service variables failed", "pod", podutil.Name(pod), "error", err)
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

// saveLinks replaces the file whole, as a pod's containers may start side by side.
func saveLinks(file string, links podspec.Environment) error {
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
