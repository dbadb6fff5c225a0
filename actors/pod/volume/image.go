package volume

import (
	"context"
	"fmt"
	"path/filepath"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// imageVolume keeps nothing on the node. Its image is pulled for each container that
// mounts it, and the runtime makes the mount.
type imageVolume struct{}

func openImage(spec) (instance, error) { return imageVolume{}, nil }

func (imageVolume) sync(context.Context, Input) (Result, error) { return Result{Ready: true}, nil }

func (imageVolume) locate() (location, error) { return location{medium: Host, readOnly: true}, nil }

func (imageVolume) setSubPath(mount *runtimeapi.Mount, sub string) error {
	if filepath.IsAbs(sub) || stepsBack(sub) {
		return fmt.Errorf("subPath %.200q must be relative and must not contain '..'", sub)
	}
	mount.ImageSubPath = sub
	return nil
}
