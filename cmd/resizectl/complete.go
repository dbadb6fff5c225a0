package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/resizelet/resizelet/actors/core/api/report"
)

// completionTimeout bounds how long a Tab holds up the shell.
const completionTimeout = 5 * time.Second

// addCompletions tells cobra's scripts what the arguments and the flags' values can be.
func (o *options) addCompletions(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	arguments := map[string]cobra.CompletionFunc{
		"explain": o.fromPods(o.podWord), "resync": o.fromPods(o.podWord),
		"log-level": oneOf("debug", "info", "warn", "error"), "pprof": oneOf("cpu", "heap", "allocs", "goroutine", "trace"),
	}
	for _, cmd := range root.Commands() {
		if first, ok := arguments[cmd.Name()]; ok {
			cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
				if len(args) > 0 {
					return nil, cobra.ShellCompDirectiveNoFileComp
				}
				return first(cmd, args, typed)
			}
		}
	}
	for flag, values := range map[string]cobra.CompletionFunc{
		"output":    oneOf("table", "json"),
		"namespace": o.fromPods(func(pod report.Name, _ string) string { return pod.Namespace }),
		"socket":    cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
	} {
		cobra.CheckErr(root.RegisterFlagCompletionFunc(flag, values))
	}
}

func oneOf(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

// podWord is a pod's full name, or its bare one where that is what is being typed.
func (o *options) podWord(pod report.Name, typed string) string {
	switch {
	case !o.shows(pod.Namespace):
		return ""
	case strings.Contains(typed, "/"), o.namespace == "" && strings.HasPrefix(pod.Namespace, typed):
		return pod.String()
	default:
		return pod.Pod
	}
}

// fromPods offers a word for each of the node's pods.
func (o *options) fromPods(wordOf func(pod report.Name, typed string) string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (words []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		pods, _ := o.client().Pods(ctx) // an error would garble the line that is being typed
		for _, pod := range pods {
			if word := wordOf(pod.Name, typed); word != "" && strings.HasPrefix(word, typed) {
				words = append(words, word)
			}
		}
		slices.Sort(words)
		return slices.Compact(words), cobra.ShellCompDirectiveNoFileComp
	}
}
