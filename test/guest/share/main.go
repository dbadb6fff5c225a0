// Command share boots one guest and one control plane, and runs a command, such as
// `go test -p 1`, whose test packages use them one after another. The command has
// no route out, so its modules must have been downloaded.
package main

import (
	"log"
	"os"
	"os/exec"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/guest"
)

func main() {
	if len(os.Args) < 2 || !guest.Wanted() {
		log.Fatal("usage: GUEST=1 share COMMAND [ARGUMENT...]")
	}
	cluster.Run(cluster.Options{BothAgents: true, Programs: []string{"nfpm"}}, func(e *cluster.Env) {
		cmd := exec.Command(os.Args[1], os.Args[2:]...)
		cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdout, os.Stderr, append(os.Environ(), guest.SharedVar+"=1")
		e.Must(cmd.Run())
	})
}
