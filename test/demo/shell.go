package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/resizelet/resizelet/test/cluster"
)

const welcome = `This shell is on the cluster's node. There is no outside network, and the one image is %[1]s.
The logs are in %[2]s/logs. When you leave the shell, the cluster goes. Try:

  kubectl get nodes -o wide
  kubectl run web --image=%[1]s --overrides='{"spec":{"containers":[{"name":"web","image":"%[1]s","command":["httpd","-f"],"resources":{"limits":{"cpu":"100m"}}}]}}'
  kubectl patch pod web --subresource=resize -p '{"spec":{"containers":[{"name":"web","resources":{"limits":{"cpu":"500m"}}}]}}'
  kubectl get pod web -o jsonpath='{.status.containerStatuses[0].resources}'

`

func shell(e *cluster.Env) {
	e.RegisterDownscale(e.StartDownscale().URL)
	fmt.Printf(welcome, cluster.Busybox, cluster.Dir)
	// The user's own start-up files could point kubectl at another cluster.
	cmd := exec.Command("bash", "--rcfile", e.WriteFile("bashrc", []byte(`PS1='(test cluster) \w \$ '; unset HISTFILE`)))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// A shell's exit status is only that of its last command.
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		e.Must(err)
	}
}
