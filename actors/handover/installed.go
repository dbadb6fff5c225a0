package handover

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/resizelet/resizelet/actors/core/paths"
)

const versionTimeout = 30 * time.Second

// kubeletPrograms has the kubelet on the PATH, and then where GKE, AKS and RKE2 keep theirs.
var kubeletPrograms = []string{"kubelet", "/home/kubernetes/bin/kubelet", "/opt/bin/kubelet", "/var/lib/rancher/rke2/bin/kubelet"}

// Installed is the kubelet's program: the one that was replaced, and that a handback starts.
type Installed struct {
	// Version is empty if no kubelet was ever found.
	Version string `json:"version"`
	// File tells one build from another, which saves running it at each start.
	File string `json:"file"`
}

func installedPath(l paths.Layout) string { return filepath.Join(l.Own(), "kubelet.json") }

// FindInstalled asks the kubelet for its version. If there is none any more, or with an error, it
// returns the last that was remembered, so that removing the kubelet changes no default.
func FindInstalled(ctx context.Context, l paths.Layout) (Installed, error) {
	var last Installed
	if text, err := os.ReadFile(installedPath(l)); err != nil || json.Unmarshal(text, &last) != nil {
		last = Installed{}
	}
	for _, name := range kubeletPrograms {
		path, err := exec.LookPath(name)
		if err != nil {
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return last, err
		}
		file := fmt.Sprint(path, " ", info.Size(), " ", info.ModTime().UnixNano())
		if file == last.File {
			return last, nil
		}
		version, err := askVersion(ctx, path)
		if err != nil {
			return last, fmt.Errorf("%s --version: %w", path, err)
		}
		return Installed{Version: version, File: file}, nil
	}
	return last, nil
}

func askVersion(ctx context.Context, program string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, "--version")
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil {
		return "", err
	}
	words := strings.Fields(string(out))
	if len(words) < 2 || words[0] != "Kubernetes" {
		return "", fmt.Errorf("it prints %.60q", out)
	}
	return words[1], nil
}

// Remember is for the daemon that holds the store.
func (k Installed) Remember(l paths.Layout) error {
	text, err := json.Marshal(k)
	if old, _ := os.ReadFile(installedPath(l)); err != nil || k.Version == "" || string(old) == string(text) {
		return err
	}
	return renameio.WriteFile(installedPath(l), text, 0o600, renameio.WithTempDir(l.Own()))
}
