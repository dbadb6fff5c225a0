package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/resizelet/resizelet/actors/server/admin/client"
	"github.com/resizelet/resizelet/test/cluster"
)

const traceSeconds = 10

// keepProfile saves one of resizelet's profiles, if they are wanted. Taking one
// costs time and memory, so it comes after its group's figures; later groups bear
// the memory. The work, if there is any, is repeated for as long as the profile takes.
func (r *run) keepProfile(name string, work func()) {
	if r.profiles == "" || r.agent != cluster.Resizelet {
		return
	}
	r.Must(os.MkdirAll(r.profiles, 0o750))
	file, err := os.Create(filepath.Join(r.profiles, name))
	r.Must(err)
	taken := make(chan error, 1)
	go func() { taken <- client.New(client.DefaultSocket).Profile(r.Ctx, name, traceSeconds, file) }()
	for work != nil && len(taken) == 0 {
		work()
	}
	r.Must(errors.Join(<-taken, file.Close()))
}
