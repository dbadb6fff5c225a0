package main

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestBadUsage(t *testing.T) {
	for args, want := range map[string]string{
		"":                             "name a pod",
		"web":                          "--cpu or --memory",
		"--selector= --cpu 1":          "name a pod",
		"-l a=(b --cpu 1":              "--selector",
		"web -l a=b --cpu 1":           "not both",
		"svc/web --cpu 1":              `"svc" is not pod`,
		"deployment.batch/web --cpu 1": "is not pod",
		"pod/../secrets --cpu 1":       "not a valid name",
		"pod/ --cpu 1":                 "not a valid name",
		"web --cpu :":                  "give REQUEST:LIMIT",
		"web --cpu=":                   "give REQUEST:LIMIT",
		"web --cpu 1:2:3":              "not a quantity",
		"web --cpu m":                  "not a quantity",
		"web --cpu 2:1":                "above the limit",
		"web --cpu :0":                 "cannot remove",
		"web --cpu 25%":                "not a percentage such as +25%",
		"web --cpu +NaN%":              "not a percentage",
		"web --cpu 1 -o yaml":          "text or json",
		"web --undo --cpu 1":           "--cpu does not go with --undo",
		"status web --cpu 1":           "--cpu does not go with status",
		"status":                       "--cpu or --memory",
		"web --cpu 1 --keep":           "--keep takes a Deployment",
		"-l a=b --cpu 1 --keep":        "--keep takes a Deployment",
		"deploy/web --keep":            "needs a size",
		"rs/web --forget":              "--forget takes a Deployment",
		"deploy/web --forget --cpu 1":  "two commands",
		"db --storage 20Gi":            "VOLUME=SIZE",
		"db --storage data=20m":        "did you mean 20Mi",
		"db --storage data=1Gi --storage data=2Gi": "named twice",
		"web --cpu 1Gi":                            "amount of memory",
		"web --cpu 0.0001":                         "finer than 1m",
		"web --cpu 1e999999999":                    "out of range",
		"web --memory 9Ei":                         "above the largest",
		"web --memory 256m":                        "did you mean 256Mi",
		"web --memory 1GB":                         "not a quantity",
		"web --cpu " + strings.Repeat("1", 33):     "at most 32",
		"web --cpu 1 --parallel 0":                 "at least 1",
		"web --cpu 1 --timeout=-1s":                "negative",
		"web --cpu 1 --dry-run=yes":                "none, client or server",
		"web --cpus 1":                             "unknown flag",
		"deploy/web --remove a":                    "needs --replicas",
		"deploy/web --replicas=-1":                 "negative",
		"deploy/web --replicas 1 --cpu 1":          "two commands",
		"deploy/web --replicas 1 --remove=":        "names no pod",
		"deploy/web --replicas 1 --remove a,,b":    "not a valid name",
		"deploy/web --replicas 1 --remove job/web": "not a pod",
		"sts/web --replicas 1":                     "one Deployment or ReplicaSet",
	} {
		var out, errs strings.Builder
		if status := run(t.Context(), strings.Fields(args), &out, &errs); status != exitUsage || !strings.Contains(errs.String(), want) || out.Len() > 0 {
			t.Errorf("%q: status %d with %q, want %d with %q", args, status, errs.String(), exitUsage, want)
		}
	}
}

func TestTargets(t *testing.T) {
	for args, want := range map[string]string{
		"web":                    "[pod/web]",
		"po a b":                 "[pod/a pod/b]",
		"Deployment.apps/a ds/b": "[deployment/a daemonset/b]",
		"statefulsets.v1.apps a": "[statefulset/a]",
		"job.batch/a rs/b":       "[job/a replicaset/b]",
	} {
		if got, err := parseTargets(strings.Fields(args)); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%q: got %v, %v, want %s", args, got, err, want)
		}
	}
}

func TestHelp(t *testing.T) {
	var out strings.Builder
	if status := run(t.Context(), []string{"--help"}, &out, &out); status != exitOK || !strings.Contains(out.String(), "--kubeconfig") {
		t.Errorf("status %d with %s", status, out.String())
	}
}

func TestMessagesStayText(t *testing.T) {
	var out strings.Builder
	printer{&out}.line("%s", "é\x1b[2J\nDone\u202e")
	if want := `é\x1b[2J\nDone\u202e` + "\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func FuzzWish(f *testing.F) {
	for _, seed := range []string{"500m:1", ":1Gi", "1.5:", "1e3", "1e-99", "+.5", "Mi", "256m", "1:2:3", "+25%", ":-99.9%", "-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
			w, err := parseSizeFlag(name, text)
			if err != nil {
				continue
			}
			request, limit, err := w.resolve(sized("cpu=1:2 memory=1Gi:2Gi"))
			if err != nil {
				continue
			}
			if request == nil && limit == nil || request != nil && request.Value() < 0 || limit != nil && limit.Value() <= 0 ||
				w.request.is(absolute) && w.limit.is(absolute) && request.Value() > limit.Value() {
				t.Errorf("%s %q gives %v:%v", name, text, request, limit)
			}
		}
	})
}

func FuzzTarget(f *testing.F) {
	for _, seed := range []string{"web", "deploy/web", "job.batch/a.b", "pod/a/b", "/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := parseTarget(text)
		if err != nil {
			return
		}
		if again, err := parseTarget(first.String()); err != nil || again != first || strings.ContainsAny(first.name, "/,%") {
			t.Errorf("%q gives %v, and then %v, %v", text, first, again, err)
		}
	})
}
