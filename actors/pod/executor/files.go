package executor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/cri/podspec"
)

const etcHosts = "/etc/hosts"

// writeHosts writes in place, since running containers have the file mounted,
// and only on a change, so that they never read it half written for nothing.
func (e *Executor) writeHosts(pod *v1.Pod, ips []string) (file string, err error) {
	var nodeHosts []byte
	if pod.Spec.HostNetwork {
		if nodeHosts, err = os.ReadFile(etcHosts); err != nil {
			return "", err
		}
	}
	file = filepath.Join(e.Layout.Pod(pod.UID), "etc-hosts")
	want := e.Node().Hosts(pod, ips, string(nodeHosts))
	if have, whole := tail(file, len(want)); whole && have == want {
		return file, nil
	}
	return file, write(file, want, 0o644)
}

// write sets the mode whatever the umask, since containers run as any user.
func write(file, content string, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o750); err != nil {
		return err
	}
	if err := os.WriteFile(file, []byte(content), mode); err != nil {
		return err
	}
	return os.Chmod(file, mode)
}

// tail reads at most the last limit bytes of a file that a container may have
// made as large as it liked. A file that cannot be read is empty.
func tail(file string, limit int) (text string, whole bool) {
	f, err := os.Open(file)
	if err != nil {
		return "", false
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return "", false
	}
	data := make([]byte, min(info.Size(), int64(limit)))
	n, _ := f.ReadAt(data, info.Size()-int64(len(data)))
	return string(data[:n]), int64(n) == info.Size()
}

// logLink is the name by which log shippers find a container's log.
func (e *Executor) logLink(owner podspec.Owner, id string) string {
	const suffix = ".log"
	name := owner.Name + "_" + owner.Namespace + "_" + owner.Container + "-" + id
	return filepath.Join(e.Layout.ContainerLogs, name[:min(len(name), paths.MaxName-len(suffix))]+suffix)
}

func (e *Executor) linkLog(owner podspec.Owner, id, logFile string) error {
	link := e.logLink(owner, id)
	// A name that was cut short may be an earlier instance's too.
	if err := errors.Join(os.MkdirAll(filepath.Dir(link), 0o755), remove(link)); err != nil {
		return err
	}
	return os.Symlink(logFile, link)
}

// removeLogs removes the log of one instance, what was rotated out of it, and its link.
func (e *Executor) removeLogs(owner podspec.Owner, status *runtimeapi.ContainerStatus) error {
	logFile := status.GetLogPath()
	if !beneath(e.Layout.PodLogs, logFile) {
		return nil
	}
	var errs []error
	link := e.logLink(owner, status.GetId())
	if target, _ := os.Readlink(link); target == logFile {
		errs = append(errs, remove(link))
	}
	dir, name := filepath.Split(logFile)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), name) {
			errs = append(errs, remove(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(append(errs, unlessAbsent(err))...)
}

// removePodLogs removes all of a pod's logs, and the links to them.
func (e *Executor) removePodLogs(pod *v1.Pod) error {
	paths := e.Layout
	dir := paths.PodLogDir(pod.Namespace, pod.Name, pod.UID)
	if filepath.Dir(dir) != filepath.Clean(paths.PodLogs) {
		return nil // an orphan's name comes from labels, which could say anything
	}
	entries, err := os.ReadDir(paths.ContainerLogs)
	errs := []error{unlessAbsent(err)}
	for _, entry := range entries {
		link := filepath.Join(paths.ContainerLogs, entry.Name())
		if target, _ := os.Readlink(link); beneath(dir, target) {
			errs = append(errs, remove(link))
		}
	}
	return errors.Join(append(errs, os.RemoveAll(dir))...)
}

func beneath(dir, path string) bool {
	return strings.HasPrefix(filepath.Clean(path), filepath.Clean(dir)+"/")
}

// remove takes an absent file, or no name at all, for done.
func remove(file string) error { return unlessAbsent(os.Remove(file)) }

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
