package csi_test

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/logind"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
	"github.com/resizelet/resizelet/test/csidriver/control"
)

func TestShutdownUnstagesBeforeTheDriverStops(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet stops a driver together with the pods of its priority")
	e := newEnv(t, loopcsi.Options{})
	bus := logind.New(t, e.Env, time.Hour)
	bus.Start()
	e.RestartAgent(cluster.Settings{Env: bus.Env(), Config: cluster.Config{"shutdownGracePeriod": "20m", "shutdownGracePeriodCriticalPods": "10m"}})
	bus.Await(time.Second)
	data, disk := e.driver.Claim(e.Env, "data"), e.driver.Claim(e.Env, "disk", loopcsi.Raw)
	critical := newPod("critical", disk)
	critical.Spec.PriorityClassName = "system-node-critical" // as the driver's
	critical = e.create(critical)
	e.run(newPod("db", data))
	e.WaitReady(critical)
	driver, lift := e.driver.Pod(), e.fault(control.Unstage, disk.Handle, control.Hang)

	bus.Prepare(true)
	e.awaitCalls(1, control.Unstage, disk.Handle, control.Hanging)
	e.same("the driver's container", runtimeapi.ContainerState_CONTAINER_RUNNING, e.Container(driver, "driver").GetState())
	lift()
	bus.AwaitRelease()
	// The machine may go down now, so the control plane must know already.
	node := e.Node()
	for _, v := range []*loopcsi.Volume{data, disk} {
		e.check(want(slices.ContainsFunc(e.calls(control.Unstage, v.Handle), control.Call.Succeeded), "%s was not unstaged", v.Claim),
			want(!inUse(node, v), "%s is in volumesInUse", v.Claim))
	}
	for _, c := range e.Containers(driver) {
		e.same("the driver's container "+c.GetMetadata().GetName(), runtimeapi.ContainerState_CONTAINER_EXITED, c.GetState())
	}

	// The driver is also the controller, so the volumes are detached when it is back.
	bus.Prepare(false)
	e.awaitDetached(data)
	e.awaitDetached(disk)
	e.Must(e.Pods.DeleteCollection(e.Ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
}
