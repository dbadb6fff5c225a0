package csi

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/csi/plan"
)

// scanner finds what either agent has left on disk. It enters no volume, and asks the
// mount table what is mounted, so a file system that hangs cannot keep the daemon from starting.
type scanner struct {
	dirs
	log    *slog.Logger
	mounts []*mountinfo.Info
	found  []plan.Found
	err    error
}

// scan reads the shared directories too: a staged volume may have outlived its pod's.
func (d dirs) scan(log *slog.Logger) ([]plan.Found, error) {
	s := &scanner{dirs: d, log: log}
	if s.mounts, s.err = mountinfo.GetMounts(nil); s.err == nil {
		s.publications()
		s.stagings()
		s.blockDevices()
	}
	if s.err != nil { // to go on would unstage what a pod may be using
		return nil, fmt.Errorf("look for CSI volumes: %w", s.err)
	}
	return s.found, nil
}

// list names a directory's entries of which keep approves.
func (s *scanner) list(dir string, keep func(fs.DirEntry) bool) (names []string) {
	entries, err := os.ReadDir(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		s.err = errors.Join(s.err, err)
	}
	for _, e := range entries {
		if keep(e) {
			names = append(names, e.Name())
		}
	}
	return names
}

func (s *scanner) subdirs(dir string) []string { return s.list(dir, fs.DirEntry.IsDir) }

func (s *scanner) mounted(path string) bool {
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	path = filepath.Join(dir, filepath.Base(path))
	return err == nil && slices.ContainsFunc(s.mounts, func(m *mountinfo.Info) bool { return m.Mountpoint == path })
}

func (s *scanner) publications() {
	for _, uid := range s.subdirs(s.Pods()) {
		for _, name := range s.subdirs(s.publication(Key{Pod: types.UID(uid)})) {
			key := Key{Pod: types.UID(uid), Name: name}
			dir := s.publication(key)
			r, mounted := readRecord(dir), s.mounted(filepath.Join(dir, MountDir))
			if r.Driver == "" && !mounted {
				continue // no call was made, and it goes with the pod's directory
			}
			s.found = append(s.found, plan.Found{Mounted: mounted, Request: plan.Request{
				Key: key, Volume: r.id(), Inline: r.Mode == storagev1.VolumeLifecycleEphemeral, Staging: plan.Staging{Label: r.Label},
			}})
		}
	}
}

func (s *scanner) stagings() {
	for _, driver := range s.subdirs(s.shared()) {
		if s.shared(driver) == s.devices() {
			continue
		}
		for _, hash := range s.subdirs(s.shared(driver)) {
			dir := s.shared(driver, hash)
			switch r := readRecord(dir); {
			case r.Driver != "" && s.staging(r.id()) == dir:
				s.found = append(s.found, plan.Found{Request: plan.Request{Volume: r.id(), Staging: plan.Staging{Label: r.Label}}})
			case r.Driver != "", slices.ContainsFunc(s.found, func(f plan.Found) bool { return s.staging(f.Volume) == dir }):
			default:
				s.discard(dir, plan.Found{Dir: filepath.Join(driver, hash)}, removeMountDir(filepath.Join(dir, stagingMountDir)))
			}
		}
	}
}

// discard reports on the removal of a directory whose record is missing, as after a
// crash before the first call. One that cannot be removed counts as staged.
func (s *scanner) discard(dir string, staging plan.Found, err error) {
	if err != nil {
		s.log.Warn("A CSI volume has no readable record, so it stays staged until a pod or the Node's volumesInUse names it", "dir", dir, "err", err)
		s.found = append(s.found, staging)
	}
}

func (s *scanner) blockDevices() {
	for _, name := range s.subdirs(s.devices()) {
		r := readRecord(s.deviceData(name))
		if r.Driver == "" && (name == "staging" || name == "publish") {
			continue
		}
		request := plan.Request{Volume: r.id(), Staging: plan.Staging{Device: name}}
		all := func(fs.DirEntry) bool { return true }
		pods := slices.Concat(s.list(s.devices(name, "dev"), all), s.list(s.devices("publish", name), all))
		switch {
		case r.Driver != "":
			s.found = append(s.found, plan.Found{Request: request})
		case len(pods) == 0:
			s.discard(s.devices(name), plan.Found{Request: request}, s.removeDevice(name))
		case s.mounted(s.deviceStaging(name)) || len(s.list(s.deviceStaging(name), all)) > 0:
			s.found = append(s.found, plan.Found{Request: request})
		}
		for _, uid := range slices.Compact(slices.Sorted(slices.Values(pods))) {
			request.Key = Key{Pod: types.UID(uid), Name: name}
			mapping := s.mapping(request.Key)
			_, linkErr := os.Lstat(mapping.Link)
			_, podErr := os.Lstat(s.Pod(request.Pod))
			s.found = append(s.found, plan.Found{Request: request, Mounted: linkErr == nil && s.mounted(mapping.Bind), Orphaned: errors.Is(podErr, fs.ErrNotExist)})
		}
	}
}
