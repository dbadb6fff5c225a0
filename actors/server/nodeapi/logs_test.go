package nodeapi

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/podcache"
)

const logsPath = "/containerLogs/shop/web/main"

func line(stream, text string) string {
	return "2026-01-02T03:04:05.000000006Z " + stream + " F " + text + "\n"
}

func (f *fixture) instance(id string, running bool, log string) podcache.ContainerInstance {
	instance := podcache.ContainerInstance{ID: id, Running: running, LogPath: filepath.Join(f.t.TempDir(), "0.log")}
	write(f.t, instance.LogPath, log)
	return instance
}

func runningAs(id string) v1.ContainerStatus {
	return v1.ContainerStatus{ContainerID: "containerd://" + id, State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}
}

func TestBadRequestsAreExplained(t *testing.T) {
	f := newFixture(t)
	h := f.handler()
	for target, want := range map[string]string{
		logsPath + "?tailLines=-1":                                  `tailLines="-1": want a whole number from 0 up`,
		logsPath + "?limitBytes=0":                                  `limitBytes="0"`,
		logsPath + "?sinceSeconds=99999999999999999999":             `sinceSeconds=`,
		logsPath + "?sinceTime=yesterday":                           `want an RFC 3339 time`,
		logsPath + "?sinceSeconds=1&sinceTime=2026-01-02T03:04:05Z": `either this or sinceTime`,
		logsPath + "?follow=%1b[2J":                                 `follow="\x1b[2J": want true or false`,
		logsPath + "?stream=both":                                   `All, Stdout or Stderr`,
		logsPath + "?stream=Stdout&tailLines=1":                     `since tailLines is set`,
		"/exec/shop/web/main?command=ls":                            `at least one of`,
		"/exec/shop/web/main?command=ls&output=1":                   `is not running`,
		"/portForward/shop/web?port=80,65536":                       `port="65536"`,
		"/portForward/shop/web":                                     `needs an upgrade`,
		"/stats/summary?only_cpu_and_memory=maybe":                  `want true or false`,
	} {
		root.want(t, h, target, http.StatusBadRequest, want)
	}
	for target, want := range map[string]string{
		"/containerLogs/bank/web/main":         `pod "web" does not exist in namespace "bank"`,
		"/containerLogs/shop/web/..%2F..%2Fdb": `container "../../db" not found`,
		"/exec/shop/web/older-uid/main":        `does not exist`,
		"/exec/bank/vault/uid/main":            `does not exist`,
	} {
		root.want(t, h, target, http.StatusNotFound, want)
	}
}

func TestWhichInstanceIsRead(t *testing.T) {
	f := newFixture(t)
	h := f.handler()
	instances := podcache.Container{Previous: f.instance("a", false, line("stdout", "older")), Current: f.instance("b", false, line("stdout", "newer"))}
	ended := func(id string) v1.ContainerState {
		return v1.ContainerState{Terminated: &v1.ContainerStateTerminated{ContainerID: "containerd://" + id}}
	}
	waiting := v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: "SomeReason"}}
	for _, c := range []struct {
		state, last       v1.ContainerState
		current, previous string
	}{
		{runningAs("b").State, ended("a"), "newer\n", "older\n"},
		{ended("b"), ended("a"), "newer\n", "older\n"},
		{waiting, ended("b"), "newer\n", "newer\n"},
		{runningAs("b").State, ended("removed"), "newer\n", `container "main" in pod "web" is terminated, and the node no longer has its log` + "\n"},
		{waiting, v1.ContainerState{}, `container "main" in pod "web" is waiting to start: SomeReason` + "\n", `previous terminated container "main" in pod "web" not found` + "\n"},
	} {
		f.post(v1.ContainerStatus{ContainerID: "containerd://b", State: c.state, LastTerminationState: c.last}, instances)
		for query, want := range map[string]string{"": c.current, "?previous=true": c.previous} {
			if got := root.ask(h, http.MethodGet, logsPath+query).Body.String(); got != want {
				t.Errorf("%s after %s: %q gave %q, want %q", &c.state, &c.last, query, got, want)
			}
		}
	}
}

func TestOneStreamOfALog(t *testing.T) {
	f := newFixture(t)
	f.post(runningAs("a"), podcache.Container{Current: f.instance("a", true, line("stdout", "out")+line("stderr", "err"))})
	for stream, want := range map[string]string{"All": "out\nerr\n", "Stdout": "out\n", "Stderr": "err\n"} {
		if got := root.ask(f.handler(), http.MethodGet, logsPath+"?stream="+stream).Body.String(); got != want {
			t.Errorf("%s gave %q", stream, got)
		}
	}
}

// listener is a caller who reacts to each line before the next can be sent.
type listener struct {
	*httptest.ResponseRecorder
	heard func(line string)
}

func (l listener) Write(p []byte) (int, error) {
	l.heard(string(p))
	return l.ResponseRecorder.Write(p)
}

func TestFollowOutlastsRotations(t *testing.T) {
	for query, want := range map[string]string{
		"":               "0\n1\n2\n3\n4\n5\n",
		"&tailLines=1":   "1\n2\n3\n4\n5\n",
		"&limitBytes=5":  "0\n1\n2",
		"&limitBytes=11": "0\n1\n2\n3\n4\n5",
	} {
		f := newFixture(t)
		instance := f.instance("a", true, line("stdout", "0")+line("stdout", "1"))
		f.post(runningAs("a"), podcache.Container{Current: instance})
		rotate := func(next string) {
			write(t, instance.LogPath+".next", next)
			if err := errors.Join(os.Rename(instance.LogPath, filepath.Join(t.TempDir(), "old")), os.Rename(instance.LogPath+".next", instance.LogPath)); err != nil {
				t.Fatal(err)
			}
		}
		w := listener{httptest.NewRecorder(), func(heard string) {
			switch heard {
			case "1\n": // before the follower has caught up
				rotate(line("stdout", "2") + line("stdout", "3"))
			case "3\n":
				rotate(line("stdout", "4") + line("stdout", "5"))
			case "5\n":
				f.Pods.Remove("uid")
			}
		}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		r := httptest.NewRequestWithContext(ctx, http.MethodGet, logsPath+"?follow=true"+query, nil)
		r.Header.Set("Authorization", "Bearer "+root.token)
		f.handler().ServeHTTP(w, r)
		cancel()
		if got := w.Body.String(); got != want {
			t.Errorf("%q gave %q, want %q", query, got, want)
		}
	}
}
