package cri

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"time"
)

// Tuning is a setting that makes containerd cheaper to run than its default does.
type Tuning string

// The tunings, which docs/install.md describes.
const (
	Crun             Tuning = "crun"
	RareStats        Tuning = "stats_collect_period"
	InternalLoopback Tuning = "use_internal_loopback"
)

// MissingTunings lists those that this release of containerd offers and its configuration lacks.
func (c *Client) MissingTunings(ctx context.Context) ([]Tuning, error) {
	status, err := c.Status(ctx, true)
	if err != nil {
		return nil, err
	}
	return missingTunings(status.GetInfo()["config"])
}

// missingTunings reads the configuration that containerd reports, which has a key for each setting that it knows.
func missingTunings(reported string) (missing []Tuning, err error) {
	var config struct {
		Containerd struct {
			DefaultRuntimeName string `json:"defaultRuntimeName"`
			Runtimes           map[string]struct {
				Type    string `json:"runtimeType"`
				Options struct {
					BinaryName string `json:"BinaryName"`
				} `json:"options"`
			} `json:"runtimes"`
		} `json:"containerd"`
		CNI struct {
			InternalLoopback *bool `json:"useInternalLoopback"`
		} `json:"cni"`
		StatsPeriod json.RawMessage `json:"statsCollectPeriod"`
	}
	if err := json.Unmarshal([]byte(reported), &config); err != nil {
		return nil, fmt.Errorf("read containerd's configuration: %w", err)
	}
	// Another shim or program, such as a GPU vendor's, was chosen for a reason.
	handler := config.Containerd.Runtimes[config.Containerd.DefaultRuntimeName]
	if program := handler.Options.BinaryName; handler.Type == "io.containerd.runc.v2" && (program == "" || path.Base(program) == "runc") {
		missing = append(missing, Crun)
	}
	// In containerd 1 this key is a number, the period for snapshots.
	var text string
	if json.Unmarshal(config.StatsPeriod, &text) == nil {
		if period, err := time.ParseDuration(text); err != nil || period < time.Minute { // "" stands for a second
			missing = append(missing, RareStats)
		}
	}
	if internal := config.CNI.InternalLoopback; internal != nil && !*internal {
		missing = append(missing, InternalLoopback)
	}
	return missing, nil
}
