// Command bench runs the kubelet and resizelet in turn on one cluster, and
// prints their figures beside the floors that no agent can beat.
// docs/benchmarks.md describes the method.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/resizelet/resizelet/test/bench/hog"
	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
)

// scenario fills some rows of the table, on an empty node that it leaves empty.
type scenario struct {
	name string
	run  func(*run)
	// autosizer marks one that only resizelet can run, and that has no floor.
	autosizer bool
}

var scenarios = []scenario{
	{name: "resize", run: (*run).resize},
	{name: "deferred", run: (*run).deferred},
	{name: "lifecycle", run: (*run).lifecycle},
	{name: "full", run: (*run).full},
	{name: "busy", run: (*run).busy},
	{name: "dense", run: (*run).dense},
	{name: "attach", run: (*run).attach},
	{name: "expand", run: (*run).expand},
	{name: "threshold", run: (*run).threshold, autosizer: true},
	{name: "climbs", run: (*run).climbs, autosizer: true},
	{name: "boost", run: (*run).boost, autosizer: true},
	{name: "selected", run: (*run).selected, autosizer: true},
	{name: "vpa", run: (*run).vpa, autosizer: true},
	{name: "fleet", run: (*run).fleet, autosizer: true},
}

// densePods is about as many as the addresses of a node's /24 allow.
const densePods = 250

type settings struct {
	scenarios  []scenario
	agents     []cluster.Agent
	samples    int
	pods       int
	climbCount int
	fleetPods  int
	idle       time.Duration
	profiles   string
}

// slowSamples is the number of samples of a measure that takes seconds.
func (s settings) slowSamples() int { return (s.samples + 2) / 3 }

func (s settings) has(name string) bool {
	return slices.ContainsFunc(s.scenarios, func(s scenario) bool { return s.name == name })
}

func parseFlags() (s settings, err error) {
	rows := flag.String("rows", "resize,deferred,lifecycle,full,busy,dense,attach,expand,threshold,climbs,boost,selected", "the groups of rows to measure; there are also vpa and fleet")
	agents := flag.String("agents", "kubelet,resizelet", "the agents to run, in this order")
	flag.IntVar(&s.samples, "samples", 21, "resizes to time; the slower measures take a third as many")
	flag.IntVar(&s.pods, "pods", 110, "pods on the full node")
	flag.IntVar(&s.climbCount, "climbs", 50, "climbs of memory under an Autosizer")
	flag.IntVar(&s.fleetPods, "fleet", 10_000, "pods under the Autosizer's controller")
	flag.DurationVar(&s.idle, "idle", time.Minute, "how long to watch the idle full node")
	flag.StringVar(&s.profiles, "profiles", "", "a directory for resizelet's profiles, which add to its figures")
	flag.Parse()
	if flag.NArg() > 0 {
		return s, fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if s.samples < 1 || s.climbCount < 1 || s.pods < 1 || s.pods > densePods || s.idle <= 0 {
		return s, errors.New("-samples, -climbs and -idle must be positive, and -pods from 1 to 250")
	}
	for name := range strings.SplitSeq(*rows, ",") {
		i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
		if i < 0 {
			return s, fmt.Errorf("-rows: %q is not among %s,vpa,fleet", name, flag.Lookup("rows").DefValue)
		}
		if name == "fleet" && (s.fleetPods <= s.samples || !strings.HasSuffix(*rows, name)) {
			return s, errors.New("fleet needs more pods than -samples, and goes last in -rows, since it leaves them behind")
		}
		s.scenarios = append(s.scenarios, scenarios[i])
	}
	for name := range strings.SplitSeq(*agents, ",") {
		agent := cluster.Agent(name)
		if agent != cluster.Kubelet && agent != cluster.Resizelet {
			return s, fmt.Errorf("-agents: %q is not among %s", name, flag.Lookup("agents").DefValue)
		}
		s.agents = append(s.agents, agent)
	}
	return s, nil
}

// run is the measuring of one agent, or of the floors.
type run struct {
	*cluster.Env
	settings
	agent                 cluster.Agent
	figures, denseFigures figures
	random                *rand.Rand
}

func main() {
	log.SetFlags(0)
	s, err := parseFlags()
	if err != nil {
		log.Fatal(err)
	}
	options := cluster.Options{NoAgent: true, BothAgents: len(s.agents) > 1, Agent: cluster.Settings{Agent: s.agents[0]}}
	if s.has("attach") || s.has("expand") {
		options.Images, options.Programs = []cluster.Image{loopcsi.Image}, loopcsi.Programs()
	}
	if s.has("expand") {
		options.Programs = append(options.Programs, loopcsi.Resizer)
	}
	if slices.ContainsFunc(s.scenarios, func(s scenario) bool { return s.autosizer }) {
		options.Webhook, options.Images = true, append(options.Images, hog.Image)
	}
	if s.has("vpa") {
		options.Programs = append(options.Programs, cluster.VPAPrograms...)
	}
	cluster.Run(options, func(e *cluster.Env) {
		begin := func(agent cluster.Agent) *run {
			return &run{Env: e, settings: s, agent: agent, figures: figures{}, denseFigures: figures{}, random: rand.New(rand.NewPCG(1, 1))}
		}
		floors := begin("")
		if slices.ContainsFunc(s.scenarios, func(s scenario) bool { return !s.autosizer }) {
			log.Print("measuring the floors")
			floors.floors()
		}
		all := results{floors: floors.figures}
		for _, agent := range s.agents {
			r := begin(agent)
			e.StartAgent(cluster.Settings{Agent: agent})
			for _, scenario := range s.scenarios {
				if scenario.autosizer && agent != cluster.Resizelet {
					continue
				}
				log.Printf("measuring %s: %s", agent, scenario.name)
				scenario.run(r)
			}
			e.StopAgent()
			if agent == cluster.Kubelet {
				all.kubelet, all.denseKubelet = r.figures, r.denseFigures
			} else {
				all.resizelet, all.denseResizelet = r.figures, r.denseFigures
			}
		}
		fmt.Printf("\n%s\n\n", describeMachine(e))
		e.Must(all.print(os.Stdout, s.pods))
	})
}

// cooldown is a pause between two changes to one pod. The kubelet is busy with
// a change for up to a period after its status has settled.
func (r *run) cooldown() {
	time.Sleep(time.Second)
	r.pause()
}

// pause waits for a random part of a second, the period of the kubelet's
// polling, so that samples fall on every phase of it.
func (r *run) pause() { time.Sleep(time.Duration(r.random.Int64N(int64(time.Second)))) }
