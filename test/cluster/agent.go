package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// Agent is a kind of node agent.
type Agent string

// The agents that the cluster can run.
const (
	Resizelet Agent = "resizelet"
	Kubelet   Agent = "kubelet"
)

// Path is the agent's program.
func (a Agent) Path() string { return binDir + "/" + string(a) }

func chosenAgent() (Agent, error) {
	switch agent := Agent(os.Getenv("AGENT")); agent {
	case "", Resizelet:
		return Resizelet, nil
	case Kubelet:
		return Kubelet, nil
	default:
		return "", fmt.Errorf("AGENT is %q: it must be %s or %s", agent, Resizelet, Kubelet)
	}
}

// DefaultAgent is the agent under test, which the AGENT setting chooses.
func DefaultAgent() Agent {
	agent, _ := chosenAgent() // a bad value stops the cluster from starting
	return agent
}

// Config is fields of a KubeletConfiguration, by their names in the file. Each
// replaces the usual value whole, and nil removes it.
type Config map[string]any

// Settings change how an agent is started.
type Settings struct {
	Agent  Agent // if not the one under test
	Config Config
	Flags  []string // added to the usual ones; of two, the later counts
	Env    []string // NAME=value
}

// over lays s over base.
func (s Settings) over(base Settings) Settings {
	config := Config{}
	maps.Copy(config, base.Config)
	maps.Copy(config, s.Config)
	if s.Agent == "" {
		s.Agent = base.Agent
	}
	return Settings{Agent: s.Agent, Config: config, Flags: slices.Concat(base.Flags, s.Flags), Env: slices.Concat(base.Env, s.Env)}
}

// FeatureGates is the usual value of the setting featureGates, with more gates turned on.
func FeatureGates(more ...string) Config {
	gates := Config{restartRulesGate: true}
	if !nodeIsGuest() {
		// The gate lets the kubelet go on when it may not raise a limit or lower an OOM score.
		gates["KubeletInUserNamespace"] = true
	}
	for _, gate := range more {
		gates[gate] = true
	}
	return gates
}

func (c *Cluster) usualSettings() Settings {
	config := Config{
		"apiVersion":                  "kubelet.config.k8s.io/v1beta1",
		"kind":                        "KubeletConfiguration",
		"containerRuntimeEndpoint":    RuntimeEndpoint,
		"cgroupDriver":                "systemd",
		"authentication":              Config{"x509": Config{"clientCAFile": CAFile}},
		"tlsCertFile":                 pkiDir + "/node.crt",
		"tlsPrivateKeyFile":           pkiDir + "/node.key",
		"resolvConf":                  "",
		"failSwapOn":                  false,
		"makeIPTablesUtilChains":      false,
		"imageGCHighThresholdPercent": 100,
		"evictionHard":                Config{"memory.available": "100Mi"},
		"maxPods":                     250,
		"featureGates":                FeatureGates(),
	}
	if !nodeIsGuest() {
		maps.Copy(config, Config{"cgroupDriver": "cgroupfs", "oomScoreAdj": 0})
	}
	return Settings{Agent: DefaultAgent(), Config: config, Flags: []string{
		"--config", AgentConfigFile, "--kubeconfig", NodeKubeconfig, "--hostname-override", NodeName, "--node-ip", c.NodeIP,
	}}
}

func (c *Cluster) writeAgentConfig(settings Settings) error {
	c.settings = settings.over(c.usualSettings())
	maps.DeleteFunc(c.settings.Config, func(_ string, value any) bool { return value == nil })
	text, err := yaml.Marshal(c.settings.Config)
	if err != nil {
		return err
	}
	return os.WriteFile(AgentConfigFile, text, 0o644)
}

func (c *Cluster) launchAgent(settings Settings) (err error) {
	if c.agent.running() {
		return errors.New("an agent is running already")
	}
	if err := c.writeAgentConfig(settings); err != nil {
		return err
	}
	c.launched = time.Now()
	c.agent, err = launch("agent", c.settings.Env, c.settings.Agent.Path(), c.settings.Flags...)
	return err
}

// awaitAgent waits until the agent just launched holds the node's lease and,
// if asked, until the node is Ready and the scheduler may use it.
func (c *Cluster) awaitAgent(ctx context.Context, ready bool) error {
	return c.agent.await(ctx, func(ctx context.Context) error {
		lease, err := c.Admin.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(ctx, NodeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if lease.Spec.RenewTime == nil || lease.Spec.RenewTime.Time.Before(c.launched) {
			return errors.New("the agent has not renewed the node's lease")
		}
		node, err := c.Admin.CoreV1().Nodes().Get(ctx, NodeName, metav1.GetOptions{})
		if err != nil || !ready {
			return err
		}
		if condition := NodeCondition(node, v1.NodeReady); condition.Status != v1.ConditionTrue {
			return fmt.Errorf("the node is not Ready: %s", condition.Message)
		}
		for _, taint := range node.Spec.Taints {
			if taint.Key == v1.TaintNodeNotReady || taint.Key == v1.TaintNodeUnreachable {
				return fmt.Errorf("the node has the taint %s", taint.Key)
			}
		}
		return nil
	})
}

// LaunchAgent starts an agent and waits for nothing. The settings are laid over
// the package's. Like all that starts or stops a process of the cluster it is
// not for parallel tests, and is undone when the test ends.
func (e *Env) LaunchAgent(settings Settings) {
	e.t.Helper()
	e.needsRestore = true
	e.Must(e.launchAgent(settings.over(e.options.Agent)))
}

// StartAgent is LaunchAgent, and then waits until the new agent has renewed the
// node's lease and the node is Ready (or, with Options.NoNetwork, registered).
func (e *Env) StartAgent(settings Settings) {
	e.t.Helper()
	e.LaunchAgent(settings)
	e.Must(e.awaitAgent(e.waitContext(), !e.options.NoNetwork))
}

// StopAgent sends SIGTERM and waits for the exit.
func (e *Env) StopAgent() {
	e.t.Helper()
	e.needsRestore = true
	e.Must(e.agent.stop(e.waitContext(), syscall.SIGTERM))
}

// KillAgent sends SIGKILL and waits for the exit.
func (e *Env) KillAgent() {
	e.t.Helper()
	e.needsRestore = true
	e.Must(e.agent.stop(e.waitContext(), syscall.SIGKILL))
}

// RestartAgent is StopAgent and StartAgent.
func (e *Env) RestartAgent(settings Settings) {
	e.t.Helper()
	e.StopAgent()
	e.StartAgent(settings)
}

// WaitAgentExit waits until the agent has exited, and returns its status.
func (e *Env) WaitAgentExit() int {
	e.t.Helper()
	select {
	case <-e.agent.exited:
	case <-e.waitContext().Done():
		e.t.Fatalf("the agent is still running")
	}
	return e.agent.cmd.ProcessState.ExitCode()
}

// AgentPID is the process ID of the agent's latest run.
func (e *Env) AgentPID() int { return e.agent.cmd.Process.Pid }

// AgentLog is what the agent's latest run has printed.
func (e *Env) AgentLog() string { return string(e.agent.log()) }

// ResizeletOnly skips the rest of a test when the kubelet is under test. The
// reason names the feature that it lacks or the bug that it has.
func ResizeletOnly(t T, reason string) {
	t.Helper()
	if DefaultAgent() != Resizelet {
		t.Skipf("resizelet only: %s", reason)
	}
}

// restore puts the cluster's processes back as the package started them.
func (e *Env) restore(ctx context.Context) error {
	if e.apiServer != nil && !e.apiServer.running() {
		if err := e.startAPIServer(ctx); err != nil {
			return err
		}
	}
	if !e.containerd.running() {
		if err := e.startContainerd(ctx); err != nil {
			return err
		}
	}
	usual := e.options.Agent.over(e.usualSettings())
	maps.DeleteFunc(usual.Config, func(_ string, value any) bool { return value == nil })
	if e.options.NoAgent || fmt.Sprint(e.settings) != fmt.Sprint(usual) {
		if e.agent.running() {
			e.deletePods(ctx) // while the agent that knows them runs
		}
		if err := e.agent.stop(ctx, syscall.SIGTERM); err != nil {
			return err
		}
	}
	if e.options.NoAgent || e.agent.running() {
		return nil
	}
	if err := e.launchAgent(e.options.Agent); err != nil {
		return err
	}
	return e.awaitAgent(ctx, !e.options.NoNetwork)
}
