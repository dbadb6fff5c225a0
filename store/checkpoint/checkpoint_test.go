package checkpoint

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
)

// That the kubelet reads these files, and that its own are read here, is shown in
// test/e2e/takeover.

var sample = Entries{"uid": {ContainerResources: map[string]v1.ResourceRequirements{
	"main": {Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse("64Mi")}}, "bare": {},
}}}

func sealed(data string) string {
	text, _ := json.Marshal(envelope{Data: data, Checksum: checksum(data)})
	return string(text)
}

func read(t *testing.T, dir, text string) File {
	t.Helper()
	if text != "absent" {
		if err := os.WriteFile(filepath.Join(dir, string(Allocated)), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	f, err := Read(dir, Allocated)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestAFileSaysWhoWroteIt(t *testing.T) {
	for text, want := range map[string]Author{"absent": Nobody, sealed("{}"): Kubelet} {
		dir := t.TempDir()
		f := read(t, dir, text)
		if f.Author != want || f.Unknown != nil {
			t.Errorf("%s: the author is %d (%v), want %d", text, f.Author, f.Unknown, want)
		}
		if err := f.Replace(sample); err != nil {
			t.Fatal(err)
		}
		if f = read(t, dir, "absent"); f.Author != Resizelet || !equality.Semantic.DeepEqual(f.Entries, sample) {
			t.Errorf("%s: it was read back as %+v", text, f)
		}
		if left, _ := os.ReadDir(dir); len(left) != 1 {
			t.Errorf("%s: the directory has %v", text, left)
		}
	}
}

func TestAnUnknownFileIsNeverReplaced(t *testing.T) {
	for name, text := range map[string]string{
		"older":        sealed(`{"allocationEntries": {}}`),
		"newer inside": sealed(`{"entries": {"uid": {"ContainerResources": {}, "Devices": null}}}`),
		"newer around": strings.Replace(sealed("{}"), "{", `{"version": 2, `, 1),
		"bad quantity": sealed(`{"entries": {"uid": {"ContainerResources": {"main": {"limits": {"cpu": "much"}}}}}}`),
	} {
		f := read(t, t.TempDir(), text)
		if err := f.Replace(sample); !errors.Is(err, ErrUnknown) || !strings.Contains(err.Error(), f.Path) || f.Author != Kubelet {
			t.Errorf("%s: got %v and the author %d", name, err, f.Author)
		}
		if now, err := os.ReadFile(f.Path); string(now) != text {
			t.Errorf("%s: the file has changed (%v)", name, err)
		}
	}
}

func TestADamagedFileHasNoAuthor(t *testing.T) {
	for name, text := range map[string]string{
		"empty":         "",
		"zeroed":        strings.Repeat("\x00", 100),
		"cut short":     sealed("{}")[:12],
		"bad checksum":  `{"data": "{}", "checksum": 1}`,
		"a garbled key": `{"dbta": "{}", "checksum": 1, "writtenBy": "resizelet"}`,
		"vast":          sealed("{}") + strings.Repeat(" ", maxSize),
	} {
		f := read(t, t.TempDir(), text)
		if !errors.Is(f.Damaged, ErrDamaged) || !strings.Contains(f.Damaged.Error(), f.Path) || f.Unknown != nil || f.Author != Nobody {
			t.Errorf("%s: got %v, %v and the author %d", name, f.Damaged, f.Unknown, f.Author)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(`{}`)
	f.Add(`{"entries": {"uid": {"ContainerResources": {"main": {"requests": {"cpu": "10m"}, "claims": [{"name": "gpu"}]}}}}}`)
	f.Add(`{"entries": {"uid": null}}`)
	f.Fuzz(func(t *testing.T, data string) {
		_, _, _ = decode([]byte(data))
		entries, _, err := decode([]byte(sealed(data)))
		if err != nil {
			return
		}
		text, err := encode(entries)
		if err != nil {
			t.Fatal(err)
		}
		if again, author, err := decode(text); err != nil || author != Resizelet || len(again) != len(entries) {
			t.Errorf("%s was read back as %v: %v", text, again, err)
		}
	})
}

// A kubelet writes every key of its release, with null for those that it has no use for.
func TestTheKeysOfEachRelease(t *testing.T) {
	for _, more := range []string{
		``,
		`,"PodLevelResources":null`,
		`,"PodLevelResources":null,"EmptyDirVolumeLimits":null`,
		`,"PodLevelResources":{"limits":{"cpu":"1"}},"EmptyDirVolumeLimits":{"shm":"64Mi","none":null}`,
	} {
		f := read(t, t.TempDir(), sealed(`{"entries":{"uid":{"ContainerResources":{"main":{}}`+more+`}}}`))
		if err := f.CanReplace(); err != nil || f.Author != Kubelet || len(f.Entries["uid"].ContainerResources) != 1 {
			t.Errorf("%s: it was read as %+v (%v)", more, f, err)
		}
		if left, _ := os.ReadDir(filepath.Dir(f.Path)); len(left) != 1 {
			t.Errorf("%s: the directory has %v", more, left)
		}
	}
}
