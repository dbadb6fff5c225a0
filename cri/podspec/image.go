package podspec

import (
	_ "crypto/sha256" // for the digests in image names
	_ "crypto/sha512"

	"github.com/distribution/reference"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Image names one of a pod's images to the runtime. It also returns the image's
// repository, such as docker.io/library/busybox.
func Image(pod *v1.Pod, image string) (spec *runtimeapi.ImageSpec, repository string, err error) {
	name, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return nil, "", err
	}
	spec = &runtimeapi.ImageSpec{Image: image, UserSpecifiedImage: image, Annotations: pod.Annotations}
	if reference.IsNameOnly(name) {
		spec.Image += ":latest" // which registry a short name means is the runtime's to say
	}
	return spec, name.Name(), nil
}
