package static

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

func TestInherit(t *testing.T) {
	const theirs = "kubelets-uid"
	own := parse(t, web, "lab")
	mirrorOf := func(text string) *v1.Pod {
		pod := parse(t, text, "lab")
		pod.UID = theirs
		return mirrorFor(pod, "lab", "node")
	}
	other := strings.Replace(web, "500m", "600m", 1)
	for name, test := range map[string]struct {
		age    time.Duration // of the sandbox; the file is new
		notes  map[string]string
		mirror *v1.Pod
		want   types.UID
	}{
		"started since it was written":     {age: -time.Hour, mirror: mirrorOf(other), want: theirs},
		"written again as it was":          {age: time.Hour, mirror: mirrorOf(web), want: theirs},
		"written, with no apiserver":       {age: time.Hour, want: theirs},
		"edited":                           {age: time.Hour, mirror: mirrorOf(other), want: own.UID},
		"inherited, and the store is lost": {notes: map[string]string{fileAnnotation: "f", contentAnnotation: string(own.UID)}, want: theirs},
		"started here from another text":   {notes: map[string]string{fileAnnotation: "f"}, want: own.UID},
		"a namesake from the API":          {notes: map[string]string{podutil.SourceAnnotation: "api"}, want: own.UID},
	} {
		dir := t.TempDir()
		file := filepath.Join(dir, "web.yaml")
		must(t, os.WriteFile(file, []byte(web), 0o600))
		sandbox := &runtimeapi.PodSandbox{
			Metadata:  &runtimeapi.PodSandboxMetadata{Namespace: own.Namespace, Name: own.Name, Uid: theirs},
			CreatedAt: time.Now().Add(-test.age).UnixNano(), Annotations: map[string]string{podutil.SourceAnnotation: "file", hashAnnotation: theirs},
		}
		for key, value := range test.notes {
			sandbox.Annotations[key] = value
		}
		known := Inherit(InheritOptions{
			Path: dir, NodeName: "lab", Sandboxes: []*runtimeapi.PodSandbox{sandbox}, Mirror: func(types.NamespacedName) *v1.Pod { return test.mirror },
		})
		directory := NewDir(DirOptions{Path: dir, NodeName: "lab", Known: known, Log: slog.New(slog.DiscardHandler)})
		equal(t, name, directory.read(t.Context())[0].UID, test.want)
		must(t, os.WriteFile(file, []byte(other), 0o600))
		equal(t, name+", after an edit", directory.read(t.Context())[0].UID, parse(t, other, "lab").UID)
	}
}
