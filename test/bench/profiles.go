package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/resizelet/resizelet/actors/server/admin/client"
	"github.com/resizelet/resizelet/test/cluster"
)

// keepProfile saves one of resizelet's profiles, if they are wanted. Taking one costs
// time and memory. The work, if there is any, is repeated for as long as the profile takes.
func (r *run) keepProfile(file, kind string, seconds int, work func()) {
	taken := r.startProfile(file, kind, seconds)
	for work != nil && len(taken) == 0 {
		work()
	}
	r.Must(<-taken)
}

func (r *run) startProfile(file, kind string, seconds int) <-chan error {
	taken := make(chan error, 1)
	if r.profiles == "" || r.agent != cluster.Resizelet {
		taken <- nil
		return taken
	}
	r.Must(os.MkdirAll(r.profiles, 0o750))
	out, err := os.Create(filepath.Join(r.profiles, fmt.Sprintf("%d-%s", r.pods, file)))
	r.Must(err)
	go func() {
		taken <- errors.Join(client.New(client.DefaultSocket).Profile(r.Ctx, kind, seconds, out), out.Close())
	}()
	return taken
}
