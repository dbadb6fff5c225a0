// Package hog runs a program that takes memory when it is told to. No exec is needed for
// that, which would itself take memory, and wait at the brake.
package hog

import (
	"fmt"
	"net"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// Image belongs in cluster.Options.Images.
var Image = cluster.Image{Name: "resizelet.test/hog:1", Programs: map[string]string{"/bin/hog": "./test/bench/hog/program"}}

// FullSpeed is a speed for Hold.
const FullSpeed = 0

// Pod has one container, main, and the label app with its name.
func Pod(name, size string) *v1.Pod {
	pod := cluster.Pod(name, cluster.Container("main", "exec hog", size))
	pod.Labels, pod.Spec.Containers[0].Image = map[string]string{"app": name}, Image.Name
	return pod
}

// Hold has the program take or free memory until it holds so many MiB, taking so many a
// second. It reports whether the program lived through that.
func Hold(e *cluster.Env, pod *v1.Pod, mebibytes, perSecond int) bool {
	var conn net.Conn
	e.Eventually("the program to listen", func() (err error) {
		conn, err = new(net.Dialer).DialContext(e.Ctx, "tcp", net.JoinHostPort(pod.Status.PodIP, "7000"))
		return err
	})
	defer func() { _ = conn.Close() }()
	_, err := fmt.Fprintln(conn, mebibytes, perSecond)
	e.Must(err)
	_, err = fmt.Fscanln(conn, new(int))
	return err == nil
}
