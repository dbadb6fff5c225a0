package tools

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// Package lists older than this may name files that the mirror has dropped.
const listsLifetime = time.Hour

// fromDebian returns a program that needs nothing but its own package.
func (c *Cache) fromDebian(pkg, program string) (string, error) {
	dir, err := c.Entry("debian-"+pkg, func(dir string) error { return c.unpack(dir, "download", pkg) })
	if err != nil {
		return "", err
	}
	return locate(dir, program)
}

// DebianRoot is where a Debian package is unpacked once one of its programs has been found.
func (c *Cache) DebianRoot(pkg string) string { return filepath.Join(c.dir, "debian-"+pkg) }

// launcher returns a script that runs a program of the package, under the
// given name, with whichever of its libraries and data the machine lacks.
func (c *Cache) launcher(pkg, program, name string) (string, error) {
	root, err := c.Entry("debian-"+pkg, func(dir string) error {
		return c.unpack(dir, append(fetchWithDependencies, "--reinstall", pkg)...)
	})
	if err != nil {
		return "", err
	}
	dir, err := c.Entry("launcher-"+name, func(dir string) error {
		path, err := locate(root, program)
		if err != nil {
			return err
		}
		script := fmt.Sprintf(launcherScript, ShellQuote(root), ShellQuote(name), ShellQuote(path))
		return os.WriteFile(filepath.Join(dir, name), []byte(script), 0o755)
	})
	return filepath.Join(dir, name), err
}

const launcherScript = `#!/bin/bash
root=%s arch=$HOSTTYPE-linux-gnu
export LD_LIBRARY_PATH=$root/usr/lib/$arch:$root/lib/$arch PATH=$PATH:$root/usr/bin:/usr/sbin:/sbin
export XTABLES_LIBDIR=$root/usr/lib/$arch/xtables QEMU_MODULE_DIR=$root/usr/lib/$arch/qemu DEBOOTSTRAP_DIR=$root/usr/share/debootstrap
exec -a %s %s "$@"
`

var fetchWithDependencies = []string{"install", "--download-only", "--yes", "--no-install-recommends"}

// RootFS returns a directory with Debian packages and all that they depend on,
// unpacked but not configured: no maintainer script has run.
func (c *Cache) RootFS(packages ...string) (string, error) {
	dir, err := c.Entry("rootfs-"+packages[0]+"-"+Digest(packages...), func(dir string) error {
		args := append([]string{"-o", "Dir::State::status=/dev/null"}, fetchWithDependencies...)
		return c.unpack(filepath.Join(dir, "root"), append(args, packages...)...)
	})
	return filepath.Join(dir, "root"), err
}

// unpack runs apt-get, with package lists of the cache's own, and unpacks what it fetched.
func (c *Cache) unpack(dir string, args ...string) error {
	return c.locked("apt", func() error {
		lists, debs := filepath.Join(c.dir, "apt", "lists"), filepath.Join(c.dir, "apt", "debs")
		if err := errors.Join(os.RemoveAll(debs), os.MkdirAll(debs+"/partial", 0o755), os.MkdirAll(lists+"/partial", 0o755)); err != nil {
			return err
		}
		apt := func(args ...string) error {
			cmd := exec.Command("apt-get", append([]string{"-o", "Dir::State::lists=" + lists, "-o", "Dir::Cache::archives=" + debs,
				"-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache=", "-o", "Debug::NoLocking=true"}, args...)...)
			cmd.Dir = debs
			return Run(cmd)
		}
		stamp := filepath.Join(c.dir, "apt", "updated")
		if info, err := os.Stat(stamp); err != nil || time.Since(info.ModTime()) > listsLifetime {
			if err := apt("update"); err != nil {
				return err
			}
			if err := os.WriteFile(stamp, nil, 0o644); err != nil {
				return err
			}
		}
		if err := apt(args...); err != nil {
			return errors.Join(err, os.Remove(stamp))
		}
		files, err := os.ReadDir(debs)
		if err != nil {
			return err
		}
		for _, file := range files {
			if filepath.Ext(file.Name()) == ".deb" {
				if err := Run(exec.Command("dpkg-deb", "--extract", filepath.Join(debs, file.Name()), dir)); err != nil {
					return err
				}
			}
		}
		return os.RemoveAll(debs)
	})
}

// locate finds a program in an unpacked package. Debian 13 moved many to /usr.
func locate(root, program string) (string, error) {
	for _, dir := range []string{"usr/bin", "usr/sbin", "bin", "sbin", "usr/lib/cni", "usr/share/bash-completion"} {
		if path := filepath.Join(root, dir, program); exists(path) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not among the files in %s", program, root)
}

// ShellQuote makes text one word of a shell command.
func ShellQuote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
