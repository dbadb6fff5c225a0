package podspec

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// CRI spells SIGRTMIN+1 as SIGNAL_SIGRTMINPLUS1.
const signalPrefix = "SIGNAL_"

var (
	signalToCRI   = strings.NewReplacer("+", "PLUS", "-", "MINUS")
	signalFromCRI = strings.NewReplacer("PLUS", "+", "MINUS", "-")
)

// StopSignal is the one that a container's spec names, or nil.
func StopSignal(c *v1.Container) *v1.Signal {
	if c == nil || c.Lifecycle == nil {
		return nil
	}
	return c.Lifecycle.StopSignal
}

func stopSignal(c *v1.Container) (runtimeapi.Signal, error) {
	name := StopSignal(c)
	if name == nil {
		return runtimeapi.Signal_SIGNAL_RUNTIME_DEFAULT, nil
	}
	number := runtimeapi.Signal_value[signalPrefix+signalToCRI.Replace(string(*name))]
	if number == 0 {
		return 0, fmt.Errorf("lifecycle.stopSignal: %q is not a signal such as SIGTERM", *name)
	}
	return runtimeapi.Signal(number), nil
}

// ReportedStopSignal is the signal that a container's status shows, given what the runtime
// says it will send. It is nil if the runtime does not say.
func (n Node) ReportedStopSignal(c *v1.Container, signal runtimeapi.Signal) *v1.Signal {
	name, known := runtimeapi.Signal_name[int32(signal)]
	if !known || signal == runtimeapi.Signal_SIGNAL_RUNTIME_DEFAULT || !n.ReportStopSignals && StopSignal(c) == nil {
		return nil
	}
	return new(v1.Signal(signalFromCRI.Replace(strings.TrimPrefix(name, signalPrefix))))
}
