// Package iptables keeps the kubelet's chains. KUBE-IPTABLES-HINT tells programs in containers
// whether the node uses iptables-legacy or iptables-nft. KUBE-FIREWALL keeps the node's
// neighbours from what listens on 127.0.0.0/8, which route_localnet opens to them.
package iptables

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os/exec"
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	// period is how soon the chains are back after a flush, such as a reload of firewalld.
	period  = time.Minute
	timeout = 30 * time.Second

	firewall = "KUBE-FIREWALL"
)

// entry is a chain or a rule. Its words are the kubelet's and kube-proxy's, so that none adds a second.
type entry struct {
	table      string
	check, add string
	words      []string
}

var hint = entry{"mangle", "-S", "-N", []string{"KUBE-IPTABLES-HINT"}}

var entries = map[string][]entry{
	"ip6tables": {hint},
	"iptables": {
		hint,
		{"filter", "-S", "-N", []string{firewall}},
		{"filter", "-C", "-I", []string{"OUTPUT", "-j", firewall}},
		{"filter", "-C", "-I", []string{"INPUT", "-j", firewall}},
		{"filter", "-C", "-A", []string{
			firewall, "-m", "comment", "--comment", "block incoming localnet connections", "--dst", "127.0.0.0/8", "!", "--src", "127.0.0.0/8",
			"-m", "conntrack", "!", "--ctstate", "RELATED,ESTABLISHED,DNAT", "-j", "DROP",
		}},
	},
}

// Programs lists those of iptables and ip6tables that the node has.
func Programs() []string {
	return slices.DeleteFunc([]string{"iptables", "ip6tables"}, func(name string) bool {
		_, err := exec.LookPath(name)
		return err != nil
	})
}

// Keep adds what is missing, now and once a period, until ctx ends. The chains then stay.
func Keep(ctx context.Context, programs []string, log *slog.Logger) {
	for failing := map[string]bool{}; ; {
		for _, program := range programs {
			err := ensure(ctx, program)
			if err != nil && !failing[program] && ctx.Err() == nil {
				log.Warn("Setting up the node's iptables chains failed; retrying", "err", err)
			}
			failing[program] = err != nil
		}
		if !backoff.Sleep(ctx, period) {
			return
		}
	}
}

func ensure(ctx context.Context, program string) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, e := range entries[program] {
		run := func(verb string) (status int, err error) {
			cmd := exec.CommandContext(ctx, program, slices.Concat([]string{"-w", "5", "-t", e.table, verb}, e.words)...)
			cmd.WaitDelay = time.Second
			out, err := cmd.CombinedOutput()
			if err != nil {
				err = fmt.Errorf("%s -t %s %s %s: %w: %s", program, e.table, verb, e.words[0], err, bytes.TrimSpace(out))
			}
			return cmd.ProcessState.ExitCode(), err
		}
		// After any other failure, such as a busy lock, the rule may be there.
		const absent = 1
		status, err := run(e.check)
		if status == absent {
			_, err = run(e.add)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
