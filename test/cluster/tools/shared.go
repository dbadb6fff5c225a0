package tools

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// storagePrograms are the real parts that CSI is tested with: a command and its
// version, and then any library that it needs at another version to compile.
var storagePrograms = map[string][]string{
	"csi-node-driver-registrar": {"github.com/kubernetes-csi/node-driver-registrar/cmd/csi-node-driver-registrar@v1.3.1-0.20261123145223-94d9281501c9"},
	"csi-resizer":               {"github.com/kubernetes-csi/external-resizer/v2/cmd/csi-resizer@v2.3.1"},
	"csi-sanity":                {"github.com/kubernetes-csi/csi-test/v5/cmd/csi-sanity@v5.6.0"},
	"secrets-store-csi-driver":  {"sigs.k8s.io/secrets-store-csi-driver/cmd/secrets-store-csi-driver@v1.6.0", "sigs.k8s.io/controller-runtime@v0.25.3", "github.com/container-storage-interface/spec@v1.6.0"},
}

var requirement = regexp.MustCompile(`(?m)^\t(\S+) (v\S+)`)

// withOurLibraries builds a command against this module's versions of the
// libraries that both use, which the build cache has compiled already. Unlike
// go install it takes a module that has replace lines.
func (c *Cache) withOurLibraries(name string, wanted []string) (string, error) {
	dir, err := c.Entry(name+"-"+Digest(wanted...), func(dir string) error {
		root, err := ModuleRoot()
		if err != nil {
			return err
		}
		ours, err := os.ReadFile(filepath.Join(root, "go.mod"))
		if err != nil {
			return err
		}
		flags, err := releaseFlags(root)
		if err != nil {
			return err
		}
		goCommand := func(args ...string) *exec.Cmd {
			cmd := exec.Command("go", args...)
			cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
			return cmd
		}
		if err := os.WriteFile(filepath.Join(dir, "go.mod"), ours, 0o644); err != nil {
			return err
		}
		if err := Run(goCommand(append([]string{"get"}, wanted...)...)); err != nil {
			return err
		}
		graph, err := goCommand("mod", "graph").Output()
		if err != nil {
			return fmt.Errorf("go mod graph: %w", err)
		}
		if err := Run(goCommand(append([]string{"mod", "edit"}, pins(ours, graph, wanted)...)...)); err != nil {
			return err
		}
		command, _, _ := strings.Cut(wanted[0], "@")
		build := goCommand("build", "-mod=mod", "-buildvcs=false", "-o", name)
		build.Args = append(append(build.Args, flags...), command)
		return Run(build)
	})
	return filepath.Join(dir, name), err
}

// pins are the edits that keep the modules of a go.mod at their versions, whatever
// the graph asks for. A replace line would do that too, but miss the build cache.
func pins(goMod, graph []byte, except []string) (edits []string) {
	versions := map[string]string{}
	for _, match := range requirement.FindAllStringSubmatch(string(goMod), -1) {
		if slices.ContainsFunc(except, func(other string) bool { return strings.HasPrefix(other, match[1]+"@") }) {
			continue
		}
		versions[match[1]] = match[2]
		edits = append(edits, "-require="+match[1]+"@"+match[2])
	}
	for node := range bytes.FieldsSeq(graph) {
		module, version, _ := strings.Cut(string(node), "@")
		if ours, shared := versions[module]; shared && version != ours {
			edits = append(edits, "-exclude="+string(node))
		}
	}
	return edits
}
