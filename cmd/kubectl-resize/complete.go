package main

import (
	"context"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// completionTimeout bounds how long a Tab holds up the shell.
const completionTimeout = 5 * time.Second

// isCompleter reports whether the program was run by the name that kubectl looks for
// to complete the plugin's arguments. That is a link to the plugin.
func isCompleter(program string) bool {
	return strings.TrimSuffix(filepath.Base(program), ".exe") == "kubectl_complete-resize"
}

// complete prints what the last argument could become, in cobra's format, which kubectl
// reads. It reports no error, since that would garble the line that is being typed.
func complete(ctx context.Context, args []string, stdout io.Writer) int {
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	l := newCommandLine()
	cmd := &cobra.Command{Use: "resize", Run: func(*cobra.Command, []string) {}, ValidArgsFunction: offer(l.targetWords)}
	cmd.CompletionOptions.DisableDefaultCmd = true
	cmd.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	cmd.Flags().AddFlagSet(l.own)
	cmd.Flags().AddFlagSet(l.shared)
	files := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	for _, flag := range []string{"kubeconfig", "certificate-authority", "client-certificate", "client-key", "cache-dir"} {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, files))
	}
	for flag, source := range map[string]words{
		"output":    fixed(string(formatText), string(formatJSON)),
		"dry-run":   fixed(string(forReal), string(dryClient), string(dryServer)),
		"container": l.ofPods(containerWords),
		"storage":   l.ofPods(volumeWords),
		"remove":    l.ofPods(removalWords),
		"namespace": l.namespaceWords,
		"context":   l.contextWords,
	} {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, offer(source)))
	}
	cmd.SetArgs(append([]string{cobra.ShellCompRequestCmd}, args...))
	cmd.SetOut(stdout)
	cmd.SetErr(io.Discard)
	if cmd.ExecuteContext(ctx) != nil {
		return exitFailed
	}
	return exitOK
}

// words lists the candidates for a word, given the arguments before it and what has been typed of it.
type words func(ctx context.Context, args []string, typed string) []string

func offer(source words) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		found := slices.DeleteFunc(source(cmd.Context(), args, typed), func(word string) bool { return !strings.HasPrefix(word, typed) })
		slices.Sort(found)
		found = slices.Compact(found)
		if len(found) == 1 && strings.TrimRight(found[0], "/=") != found[0] {
			return found, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
		}
		return found, cobra.ShellCompDirectiveNoFileComp
	}
}

func fixed(all ...string) words {
	return func(context.Context, []string, string) []string { return all }
}

func withoutStatus(args []string) []string {
	if len(args) > 0 && args[0] == "status" {
		return args[1:]
	}
	return args
}

func (l *commandLine) targetWords(ctx context.Context, args []string, typed string) (all []string) {
	if len(args) == 0 {
		all = append(all, "status")
	}
	if args = withoutStatus(args); len(args) > 0 && !strings.Contains(args[0], "/") {
		return l.names(ctx, args[0], "")
	}
	if kindText, _, found := strings.Cut(typed, "/"); found {
		return l.names(ctx, kindText, kindText+"/")
	}
	for k := range spellings {
		all = append(all, string(k)+"/")
	}
	return append(all, l.names(ctx, string(kindPod), "")...)
}

// names lists the objects of a kind, each after the prefix.
func (l *commandLine) names(ctx context.Context, kindText, prefix string) []string {
	k, err := parseKind(kindText)
	if err != nil {
		return nil
	}
	return l.list(ctx, prefix, func(c *client) metadata.ResourceInterface {
		return c.metadata.Resource(schema.GroupVersionResource{Group: spellings[k].group, Version: "v1", Resource: string(k) + "s"}).Namespace(c.namespace)
	})
}

func (l *commandLine) namespaceWords(ctx context.Context, _ []string, _ string) []string {
	return l.list(ctx, "", func(c *client) metadata.ResourceInterface {
		return c.metadata.Resource(v1.SchemeGroupVersion.WithResource("namespaces"))
	})
}

func (l *commandLine) contextWords(context.Context, []string, string) []string {
	config, _ := l.connection.ToRawKubeConfigLoader().RawConfig() // one that cannot be read has no contexts
	return slices.Collect(maps.Keys(config.Contexts))
}

func (l *commandLine) list(ctx context.Context, prefix string, resource func(*client) metadata.ResourceInterface) (names []string) {
	c, err := connect(&l.options, io.Discard)
	if err != nil {
		return nil
	}
	list, err := resource(c).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	for _, object := range list.Items {
		names = append(names, prefix+object.Name)
	}
	return names
}

// ofPods takes words from each pod that the line selects so far.
func (l *commandLine) ofPods(from func(pod *v1.Pod, typed string) []string) words {
	return func(ctx context.Context, args []string, typed string) (all []string) {
		var err error
		if l.targets, err = parseTargets(withoutStatus(args)); err != nil {
			return nil
		}
		c, err := connect(&l.options, io.Discard)
		if err != nil {
			return nil
		}
		selected, _ := c.find(ctx, &l.options) // what was found before an error still serves
		for i := range selected.pods {
			all = append(all, from(&selected.pods[i], typed)...)
		}
		return all
	}
}

func containerWords(pod *v1.Pod, _ string) (names []string) {
	for i, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if i < len(pod.Spec.Containers) || podutil.IsSidecar(&c) {
			names = append(names, c.Name)
		}
	}
	return names
}

func volumeWords(pod *v1.Pod, _ string) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil {
			names = append(names, volume.Name+"=")
		}
	}
	return names
}

// removalWords adds the pod to a list with commas.
func removalWords(pod *v1.Pod, typed string) []string {
	listed := typed[:strings.LastIndex(typed, ",")+1]
	if slices.Contains(strings.Split(listed, ","), pod.Name) {
		return nil
	}
	return []string{listed + pod.Name}
}
