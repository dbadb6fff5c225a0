package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

type hostPath struct {
	name   string
	source *v1.HostPathVolumeSource
}

func openHostPath(s spec) (instance, error) {
	if s.pv != nil {
		return hostPath{s.name, s.pv.Source.HostPath}, nil
	}
	return hostPath{s.name, s.vol.HostPath}, nil
}

var hostPathTypes = map[v1.HostPathType]struct {
	mode fs.FileMode
	noun string
}{
	v1.HostPathDirectory:         {fs.ModeDir, "directory"},
	v1.HostPathDirectoryOrCreate: {fs.ModeDir, "directory"},
	v1.HostPathFile:              {0, "file"},
	v1.HostPathFileOrCreate:      {0, "file"},
	v1.HostPathSocket:            {fs.ModeSocket, "socket file"},
	v1.HostPathCharDev:           {fs.ModeDevice | fs.ModeCharDevice, "character device"},
	v1.HostPathBlockDev:          {fs.ModeDevice, "block device"},
}

func (h hostPath) locate() (location, error) {
	return location{medium: Host, path: h.source.Path, name: h.name}, nil
}

func (h hostPath) sync(context.Context, Input) (Result, error) {
	err := h.check()
	return Result{Ready: err == nil}, err
}

func (h hostPath) check() error {
	path := h.source.Path
	if err := checkHostPath(path); err != nil {
		return err
	}
	if h.source.Type == nil || *h.source.Type == v1.HostPathUnset {
		return nil // the runtime makes a directory of a missing one
	}
	want, known := hostPathTypes[*h.source.Type]
	if !known {
		return fmt.Errorf("unknown hostPath type %q", *h.source.Type)
	}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		switch *h.source.Type {
		case v1.HostPathDirectoryOrCreate:
			return os.MkdirAll(path, 0o755)
		case v1.HostPathFileOrCreate:
			return touch(path, 0o644)
		}
	} else if err != nil {
		return err
	}
	if err != nil || info.Mode().Type() != want.mode {
		return fmt.Errorf("hostPath type check failed: %s is not a %s", path, want.noun)
	}
	return nil
}

func checkHostPath(path string) error {
	if !filepath.IsAbs(path) || stepsBack(path) {
		return fmt.Errorf("path %q must be absolute and must not contain '..'", path)
	}
	return nil
}

func stepsBack(path string) bool { return slices.Contains(strings.Split(path, "/"), "..") }

func touch(path string, mode fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, mode)
	if err != nil {
		return err
	}
	return f.Close()
}
