package static

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// manifest is what a file says now.
type manifest struct {
	file string
	pod  *v1.Pod
	err  error
}

// manifests has the files in the order of their names, and then the URL's pods.
func (d *Dir) manifests() (all []manifest) {
	files, err := manifestFiles(d.opts.Path)
	if err != nil {
		all = append(all, manifest{file: d.opts.Path, err: err})
		files = slices.DeleteFunc(slices.Sorted(maps.Keys(d.byFile)), func(file string) bool { return fromURL(file) || file == d.opts.Path })
	}
	for _, file := range files {
		pod, err := readManifest(file, d.opts.NodeName, time.Now())
		all = append(all, manifest{file, pod, err})
	}
	if d.answer.err != nil {
		all = append(all, manifest{file: urlOrigin, err: d.answer.err})
	}
	for _, pod := range d.answer.pods {
		all = append(all, manifest{file: pod.Annotations[fileAnnotation], pod: pod})
	}
	return all
}

// read returns the pods in the order of their manifests. A pod that has not
// changed is the same pointer as before.
func (d *Dir) read(ctx context.Context) []*v1.Pod {
	ctx, cancel := context.WithTimeout(ctx, dryRunTimeout)
	defer cancel()
	problems := map[string]string{}
	report := func(file string, err error) {
		if problems[file] = err.Error(); problems[file] != d.problems[file] {
			d.opts.Log.Error("Cannot use a static pod's manifest; the pod that it last described is left as it is", "file", file, "err", err)
		}
	}
	var pods []*v1.Pod
	byFile, byName := map[string]*v1.Pod{}, map[types.NamespacedName]string{}
	dryRuns := map[types.UID]error{}
	for _, m := range d.manifests() {
		pod, err, last := m.pod, m.err, d.byFile[m.file]
		switch {
		case err != nil:
		case last != nil && content(last) == content(pod):
			pod = last
		default:
			// A new pod that cannot run harms nothing, and its mirror pod says why it is Pending.
			if last != nil && d.opts.CanRun != nil {
				err = d.opts.CanRun(pod)
			}
			if err == nil {
				err = d.dryRun(ctx, pod)
				dryRuns[pod.UID] = err
			}
		}
		if err != nil {
			report(m.file, err)
			pod = last
		}
		if pod == nil {
			continue
		}
		if other, taken := byName[nameOf(pod)]; taken {
			report(m.file, fmt.Errorf("pod %s is already described by %s", nameOf(pod), other))
			continue
		}
		byFile[m.file], byName[nameOf(pod)] = pod, m.file
		pods = append(pods, pod)
	}
	d.byFile, d.problems, d.dryRuns = byFile, problems, dryRuns
	return pods
}

// dryRun asks only once, so that a refusal stands while the apiserver is away.
func (d *Dir) dryRun(ctx context.Context, pod *v1.Pod) error {
	if err, asked := d.dryRuns[pod.UID]; asked || d.opts.DryRun == nil {
		return err
	}
	return d.opts.DryRun(ctx, pod)
}

// manifestFiles leaves out directories, hidden files and editors' backups.
func manifestFiles(path string) ([]string, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.IsDir():
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		name := entry.Name()
		if !entry.IsDir() && name[0] != '.' && name[0] != '#' && !strings.HasSuffix(name, "~") {
			files = append(files, filepath.Join(path, name))
		}
	}
	return files, nil
}

func nameOf(pod *v1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}
