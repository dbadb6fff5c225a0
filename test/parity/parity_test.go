package parity

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
)

func TestMain(m *testing.M) {
	cluster.Main(m, cluster.Options{
		NoAgent: true, BothAgents: true, Registry: true,
		Commands: []string{"./test/parity/puppet", loopcsi.Command}, Programs: append(loopcsi.Programs(), loopcsi.Registrar),
		Images: []cluster.Image{{Name: otherImage}},
	})
}

// usualSeeds are those of make test. They are short, and have no outage, back-off or
// OOM kill, so that a slow machine changes nothing. Between them they have each kind of
// volume and device, a private image and a resize hook. Choose again if the generator changes.
var usualSeeds = []uint64{3, 9, 10, 33, 41, 45, 60, 75, 86}

func number(t *testing.T, name, text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		t.Fatalf("%s: %q is not a whole number", name, text)
	}
	return n
}

func setting(t *testing.T, name string, otherwise uint64) uint64 {
	if text := os.Getenv(name); text != "" {
		return number(t, name, text)
	}
	return otherwise
}

func chosenSeeds(t *testing.T) (seeds []uint64) {
	if list := os.Getenv("SEED"); list != "" {
		for text := range strings.SplitSeq(list, ",") {
			seeds = append(seeds, number(t, "SEED", text))
		}
		return slices.Compact(slices.Sorted(slices.Values(seeds)))
	}
	for i := range setting(t, "SCENARIOS", 0) {
		seeds = append(seeds, setting(t, "FIRST_SEED", 1)+i)
	}
	if len(seeds) == 0 {
		return usualSeeds
	}
	return seeds
}

// archive is the folder of TRANSCRIPTS. Without one, nothing is kept.
type archive string

func (a archive) path(seed uint64, name string) string {
	return filepath.Join(string(a), fmt.Sprintf("%d.%s", seed, name))
}

func (a archive) write(t *testing.T, seed uint64, name string, content []byte) {
	if a == "" {
		return
	}
	if err := errors.Join(os.MkdirAll(string(a), 0o755), os.WriteFile(a.path(seed, name), content, 0o644)); err != nil {
		t.Error(err)
	}
}

func (a archive) save(t *testing.T, name string, result transcript) {
	text, err := json.MarshalIndent(result, "", " ")
	if err != nil {
		t.Error(err)
	}
	a.write(t, result.Scenario.Seed, name+".json", text)
}

// load finds a transcript, unless its seed has come to mean another pod.
func (a archive) load(t *testing.T, name string, s scenario) (kept transcript, ok bool) {
	text, err := os.ReadFile(a.path(s.Seed, name+".json"))
	if a == "" || errors.Is(err, fs.ErrNotExist) {
		return kept, false
	}
	if err := errors.Join(err, json.Unmarshal(text, &kept)); err != nil {
		t.Fatalf("read %s: %v", a.path(s.Seed, name+".json"), err)
	}
	return kept, compactJSON(json.Marshal(kept.Scenario)) == compactJSON(json.Marshal(s))
}

func TestParity(t *testing.T) {
	seeds, kept, n := chosenSeeds(t), archive(os.Getenv("TRANSCRIPTS")), newNode(t)
	references, results := map[uint64]transcript{}, map[uint64]transcript{}

	var tasks []task
	for _, seed := range seeds {
		if reference, ok := kept.load(t, "reference", generate(seed)); ok {
			references[seed] = reference
		} else {
			tasks = append(tasks, task{scenario: generate(seed)})
		}
	}
	n.playAll("reference", cluster.Kubelet, tasks, func(result transcript) {
		references[result.Scenario.Seed] = result
		kept.save(t, "reference", result)
	})

	tasks = nil
	for _, seed := range seeds {
		if reference, ok := references[seed]; ok {
			tasks = append(tasks, task{reference.Scenario, reference.steps(), &reference})
		}
	}
	n.playAll("tested", cluster.DefaultAgent(), tasks, func(result transcript) {
		seed := result.Scenario.Seed
		results[seed] = result
		kept.save(t, "tested", result)
		kept.write(t, seed, "txt", []byte(sideBySideText(references[seed], result)))
	})

	// The kubelet has races of its own. What it does in any run is right; the tested agent has had its one run.
	differing := func() (tasks []task) {
		for _, seed := range slices.Sorted(maps.Keys(results)) {
			if reference := references[seed]; len(compare(reference, results[seed]).unexplained) > 0 {
				tasks = append(tasks, task{scenario: reference.Scenario, steps: reference.steps()})
			}
		}
		return tasks
	}
	var varied []uint64
	for round := range setting(t, "RERUNS", 2) {
		n.playAll(fmt.Sprintf("rerun%d", round+1), cluster.Kubelet, differing(), func(result transcript) {
			if seed := result.Scenario.Seed; len(compare(result, results[seed]).unexplained) == 0 {
				references[seed], varied = result, append(varied, seed)
				kept.save(t, "reference", result)
				kept.write(t, seed, "txt", []byte(sideBySideText(result, results[seed])))
			}
		})
	}
	report(t, references, results, varied)
}

func report(t *testing.T, references, results map[uint64]transcript, varied []uint64) {
	steps, differing, byRule := 0, 0, map[string]int{}
	for _, seed := range slices.Sorted(maps.Keys(results)) {
		want, got := references[seed], results[seed]
		c := compare(want, got)
		steps += c.steps
		for _, name := range slices.Compact(slices.Sorted(maps.Values(c.explained))) {
			byRule[name]++
		}
		switch {
		case want.Entries[0].View["pod phase"] == "" && got.Entries[0].View["pod phase"] == "":
			t.Errorf("seed %d compares nothing: neither agent showed a pod\n%s", seed, sideBySideText(want, got))
		case len(c.unexplained) > 0:
			differing++
			t.Errorf("seed %d differs; to run it alone: make parity SEED=%[1]d\n%s", seed, sideBySideText(want, got))
		case len(results) == 1:
			t.Log("\n" + sideBySideText(want, got))
		}
	}
	t.Logf("%d scenarios, %d steps, %d with an unexplained difference; the kubelet's own runs differed for the seeds %v", len(results), steps, differing, varied)
	for _, r := range rules {
		t.Logf("%4d with the deliberate difference: %s", byRule[r.name], r.name)
	}
}
