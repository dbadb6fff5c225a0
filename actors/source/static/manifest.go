package static

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	yamlv2 "go.yaml.in/yaml/v2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

const (
	hashAnnotation = "kubernetes.io/config.hash"
	seenAnnotation = "kubernetes.io/config.seen"
	// fileAnnotation lets a restarted daemon tell which pod a bad file described.
	fileAnnotation = "resizelet.io/manifest"

	// maxManifest is about the most that the API would store of a mirror pod.
	maxManifest = 1 << 20
)

func readManifest(file, nodeName string, now time.Time) (*v1.Pod, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for its writer.
	f, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }() // it was only read
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, cmp.Or(err, errors.New("the manifest is not a regular file"))
	}
	data, err := io.ReadAll(io.LimitReader(f, maxManifest+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxManifest {
		return nil, fmt.Errorf("the manifest is larger than the limit of %d MiB", maxManifest>>20)
	}
	pod, err := parseManifest(data, nodeName)
	if err != nil {
		return nil, err
	}
	noteOrigin(pod, file, now)
	return pod, nil
}

func noteOrigin(pod *v1.Pod, origin string, now time.Time) {
	pod.Annotations[fileAnnotation] = origin
	pod.Annotations[seenAnnotation] = now.Format(time.RFC3339Nano)
}

func parseManifest(data []byte, nodeName string) (*v1.Pod, error) {
	canonical, err := onlyDocument(data)
	if err != nil {
		return nil, err
	}
	var kind metav1.TypeMeta
	if err := json.Unmarshal(canonical, &kind); err != nil || kind.APIVersion != "v1" || kind.Kind != "Pod" {
		return nil, errors.New("the manifest must have apiVersion: v1 and kind: Pod")
	}
	return podOf(canonical, nodeName, podutil.SourceFile)
}

// podOf makes a static pod of a manifest that is JSON with sorted keys.
func podOf(canonical []byte, nodeName, source string) (*v1.Pod, error) {
	var written v1.Pod
	if err := json.Unmarshal(canonical, &written); err != nil {
		return nil, err
	}
	if written.Name == "" {
		return nil, errors.New("metadata.name is missing")
	}

	// The hash is of what the file says, not of the Go value, so that neither a
	// comment nor a daemon with newer types or defaults restarts the pod.
	sum := sha256.Sum256(slices.Concat([]byte(nodeName), []byte{0}, canonical))
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:        written.Name + "-" + nodeName,
			Namespace:   cmp.Or(written.Namespace, metav1.NamespaceDefault),
			UID:         types.UID(hex.EncodeToString(sum[:16])),
			Labels:      written.Labels,
			Annotations: written.Annotations,
		},
		Spec:   written.Spec,
		Status: v1.PodStatus{Phase: v1.PodPending},
	}
	delete(pod.Annotations, v1.MirrorPodAnnotationKey) // a manifest may be a saved mirror pod
	delete(pod.Annotations, contentAnnotation)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, podutil.SourceAnnotation, source)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, hashAnnotation, string(pod.UID))
	pod.Spec.NodeName = nodeName
	// No taint evicts a static pod: it has nowhere else to go.
	stay := v1.Toleration{Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoExecute}
	if !slices.Contains(pod.Spec.Tolerations, stay) {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, stay)
	}
	setDefaults(&pod.Spec)
	if err := validate(pod); err != nil {
		return nil, err
	}
	return pod, nil
}

// onlyDocument returns the file's one YAML or JSON document as JSON with sorted keys.
func onlyDocument(data []byte) ([]byte, error) {
	var only any
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if json.Unmarshal(data, &only) == nil {
		return json.Marshal(only) // JSON has escapes that the YAML parser lacks
	}
	for decoder := yamlv2.NewDecoder(bytes.NewReader(data)); ; {
		var document any
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && only == nil:
			return nil, errors.New("the manifest is empty")
		case errors.Is(err, io.EOF):
			plain, err := yamlv2.Marshal(only)
			if err != nil {
				return nil, err
			}
			return yaml.YAMLToJSON(plain)
		case err != nil:
			return nil, err
		case document != nil && only != nil:
			return nil, errors.New("the manifest holds several documents; give each pod a file of its own")
		case document != nil:
			only = document
		}
	}
}
