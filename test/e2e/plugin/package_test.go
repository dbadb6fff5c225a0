package plugin_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/tools"
)

// shell runs bash in a directory, and returns its standard output. $RECIPE is that
// of the packages, and $BIN has the cluster's programs.
func (r rig) shell(dir, input string, args ...string) string {
	r.t.Helper()
	root, err := tools.ModuleRoot()
	r.Must(err)
	ctx, cancel := context.WithTimeout(r.Ctx, cluster.Patience())
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "bash", args...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = dir, strings.NewReader(input), &stderr
	cmd.Env = append(os.Environ(), "HOME="+dir, "TERM=dumb", "INPUTRC=/dev/null", "VERSION=1.2.3",
		"RECIPE="+root+"/systemd/package", "BIN="+filepath.Dir(cluster.WebhookPath))
	out, err := cmd.Output()
	if err != nil {
		r.t.Fatalf("bash %q: %v\n%s%s", args, err, out, &stderr)
	}
	return string(out)
}

func TestTabCompletesFromThePackagesFiles(t *testing.T) {
	r := newRig(t)
	dir := r.TempDir()
	r.shell(dir, "", "-ec", `mkdir in; ln -s "$BIN"/{kubectl-resize,resizectl} in; touch in/resizelet
		ARCH=any "$RECIPE/pack.sh" in . tar.gz; tar -xf *.tar.gz`)
	web := cluster.Pod("webserver", idle("main", small))
	web.Spec.InitContainers = []v1.Container{idle("setup", ""), idle("sidecar", "")}
	web.Spec.InitContainers[0].Command, web.Spec.InitContainers[1].RestartPolicy = []string{"true"}, new(v1.ContainerRestartPolicyAlways)
	r.Run(web)
	r.Apply(`
{apiVersion: v1, kind: Pod, metadata: {name: database}, spec: {schedulingGates: [{name: example.com/wait}], containers: [{name: c, image: none}],
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}, {name: dump, emptyDir: {}}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: workers}, spec: {replicas: 0, selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: none}]}}}}`)

	resize := "kubectl resize -n " + r.Namespace + " "
	// Each is what is typed before a Tab, and what the Tab adds.
	cases := [][2]string{
		{"kubectl resi", "ze "},
		{"kubectl resize -n " + r.Namespace[:len(r.Namespace)-3], r.Namespace[len(r.Namespace)-3:] + " "},
		{"kubectl resize --context t", "est "},
		{resize + "we", "bserver "},
		{resize + "dep", "loyment/"},
		{resize + "deploy/", "workers "},
		{resize + "status deployments ", "workers "},
		{resize + "statu", "s "},
		{resize + "webserver --mem", "ory "},
		{resize + "webserver -c s", "idecar "},
		{resize + "database --storage d", "ata="},
		{resize + "webserver --dry-run=c", "lient "},
		{resize + "webserver -o j", "son "},
		{resize + "webserver --cpu u", ""}, // and not the directory usr
		{resize + "nonsense/", ""},
		{resize + "--server=https://127.0.0.1:1 we", ""},
		{"resizectl expl", "ain "},
		{"resizectl log-level d", "ebug "},
		{"resizectl --socket=/absent explain we", ""},
	}
	if cluster.DefaultAgent() == cluster.Resizelet {
		cases = append(cases, [2]string{"resizectl explain " + r.Namespace + "/", "webserver "}, [2]string{"resizectl resync -n " + r.Namespace + " w", "ebserver "})
	}
	keys := `PATH=$PWD/usr/bin:$PATH XDG_DATA_DIRS=$PWD/usr/share; . "$BIN/bash_completion"; . <(kubectl completion bash)` + "\n"
	for _, c := range cases {
		keys += c[0] + "\t'\x01echo '\n" // Ctrl-A goes to the line's start
	}
	lines := strings.Split(strings.TrimSuffix(r.shell(dir, keys, "--norc", "-i"), "\n"), "\n")
	if len(lines) != len(cases) {
		t.Fatalf("the shell printed %q", lines)
	}
	for i, c := range cases {
		if lines[i] != c[0]+c[1] {
			t.Errorf("a Tab made %q of %q, want %q", lines[i], c[0], c[0]+c[1])
		}
	}
}

func TestTheKrewManifestDescribesItsArchives(t *testing.T) {
	r := newRig(t)
	dir := r.TempDir()
	r.shell(dir, "", "-ec", `mkdir darwin-arm64 windows-amd64; echo a >darwin-arm64/kubectl-resize; echo b >windows-amd64/kubectl-resize.exe
		RELEASE_URL=https://example.com/v1/ "$RECIPE/krew.sh" . out darwin-arm64 windows-amd64`)
	var manifest struct {
		Spec struct {
			Platforms []struct {
				Selector         struct{ MatchLabels map[string]string }
				URI, SHA256, Bin string
			}
		}
	}
	r.Must(yaml.Unmarshal([]byte(r.shell(dir, "", "-c", "cat out/resize.yaml")), &manifest))
	var got []string
	for _, p := range manifest.Spec.Platforms {
		name := strings.TrimPrefix(p.URI, "https://example.com/v1/")
		archive, err := os.ReadFile(filepath.Join(dir, "out", name))
		r.Must(err)
		if sum := fmt.Sprintf("%x", sha256.Sum256(archive)); sum != p.SHA256 {
			t.Errorf("%s has the checksum %s, and the manifest says %s", name, sum, p.SHA256)
		}
		got = append(got, p.Selector.MatchLabels["os"], p.Selector.MatchLabels["arch"], strings.TrimSpace(r.shell(dir, string(archive), "-c", "tar -xzO "+p.Bin)))
	}
	if want := "darwin arm64 a windows amd64 b"; strings.Join(got, " ") != want {
		t.Errorf("the platforms and their programs are %q, want %q", got, want)
	}
}

// It is long for the build of krew.
func TestLongKrewInstallsThePlugin(t *testing.T) {
	cluster.Long(t)
	r := newRig(t)
	pod := r.Run(cluster.Pod("web", idle("main", small)))
	out := r.shell(r.TempDir(), "", "-ec", `platform=linux-$(dpkg --print-architecture); mkdir $platform only; cp "$BIN/kubectl-resize" $platform
		RELEASE_URL=https://example.com "$RECIPE/krew.sh" . out $platform
		ln -s "$BIN"/{kubectl,krew} only; export PATH=$HOME/.krew/bin:$PWD/only:/usr/bin KREW_NO_UPGRADE_CHECK=1
		krew install --manifest=out/resize.yaml --archive="$(echo out/*.tar.gz)"
		eval "$(grep 'ln -s' out/resize.yaml)"
		kubectl resize -n "$0" web --cpu :600m
		kubectl __complete resize -n "$0" pod/w`, r.Namespace)
	r.wantLimits(pod, "main", 600, 64)
	if !strings.Contains(out, "\npod/web\n") {
		t.Errorf("the plugin completes no name:\n%s", out)
	}
}
