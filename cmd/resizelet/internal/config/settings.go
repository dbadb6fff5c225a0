package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"
)

// settings is a KubeletConfiguration being checked. It knows where each value
// came from, and gathers every error so that one start shows them all.
type settings struct {
	*kubeletconfig.KubeletConfiguration
	release             Release
	origins             map[string]string // by dotted name: "file:line" or "--flag"
	ignored, unhonoured []string
	errs                []error
}

// readFiles reads as much as it can. Its error is about files that it can make nothing of.
func (c *Command) readFiles() (*settings, error) {
	s := &settings{KubeletConfiguration: &kubeletconfig.KubeletConfiguration{}, release: c.Release(), origins: map[string]string{}}
	all := object{}
	var errs []error
	switch {
	case c.configFile != "":
		errs = append(errs, s.layFile(all, c.configFile))
		fillEvictionDefaults(all)
	case c.ofKubelet:
		all = kubeletFlagDefaults()
	}
	fillReportFrequency(all)
	if c.configDir != "" {
		// With the slash, a link to a directory is followed.
		_ = filepath.WalkDir(c.configDir+string(os.PathSeparator), func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				errs = append(errs, fmt.Errorf("read --config-dir: %w", err))
			case !entry.IsDir() && filepath.Ext(path) == ".conf":
				errs = append(errs, s.layFile(all, path))
			}
			return nil
		})
	}
	_, err := decode(all, s.KubeletConfiguration)
	fillDefaults(s.KubeletConfiguration, s.release)
	return s, errors.Join(append(errs, err)...)
}

func (s *settings) layFile(all object, path string) error {
	f, err := readFile(path)
	if err != nil {
		return err
	}
	merge(all, f.values)
	maps.Copy(s.origins, f.origins)
	s.ignored, s.errs = append(s.ignored, f.ignored...), append(s.errs, f.errs...)
	return nil
}

// merge lays over on base as a JSON merge patch: maps are joined, lists are
// replaced, and null removes.
func merge(base, over object) {
	for key, value := range over {
		switch value := value.(type) {
		case nil:
			delete(base, key)
		case object:
			inner, ok := base[key].(object)
			if !ok {
				inner = object{}
			}
			merge(inner, value)
			base[key] = inner
		default:
			base[key] = value
		}
	}
}

// origin is where a setting was made, or the nearest one that holds it.
func origin(origins map[string]string, path string) string {
	for origins[path] == "" {
		i := strings.LastIndexAny(path, ".[")
		if i < 0 {
			return "by default"
		}
		path = path[:i]
	}
	return origins[path]
}

func (s *settings) check(path string, err error) {
	if err != nil {
		s.errs = append(s.errs, fmt.Errorf("%s: %s: %w", origin(s.origins, path), path, err))
	}
}

func (s *settings) require(ok bool, path, otherwise string) {
	if !ok {
		s.check(path, errors.New(otherwise))
	}
}

func (s *settings) ignore(path, remark string) {
	s.ignored = append(s.ignored, notice(path, origin(s.origins, path), remark))
}

func (s *settings) cannotHonour(path, remark string) {
	s.unhonoured = append(s.unhonoured, notice(path, origin(s.origins, path), remark))
}

func notice(path, where, remark string) string {
	if remark != "" {
		where += ": " + remark
	}
	return path + " (" + where + ")"
}

func (s *settings) err() error { return errors.Join(s.errs...) }
