package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/resizelet/resizelet/actors/core/resources"
)

const header = "container,seconds,cpu_millicores,memory_mib\n"

// stepped has a sample every five minutes, and so many MiB on each day.
func stepped(mebibytes ...int) string {
	text := header
	for i := range len(mebibytes) * 288 {
		text += fmt.Sprintf("db,%d,500,%d\n", i*300, mebibytes[i/288])
	}
	return text
}

func mustRead(t *testing.T, text string) []trace {
	t.Helper()
	traces, err := read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return traces
}

func TestATraceReadsAsPeopleSaveIt(t *testing.T) {
	clean := header + "a,0,10,1\na,60,20,1.5\n"
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	if _, err := w.Write([]byte("\ufeff" + clean)); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	want := []trace{{"a", []sample{{0, resources.Requests{10, mebibyte}}, {time.Minute, resources.Requests{20, 3 * mebibyte / 2}}}}}
	for _, text := range []string{
		clean, zipped.String(), "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n"),
		strings.ReplaceAll(clean, ",", ";") + ";;;\n  \n", strings.ReplaceAll(clean, ",", "\t"),
		"Memory_MiB , node, \"container\", cpu_millicores, seconds\n1.5, n, a , 20, 60\n9, n, once, 9, 9\n1, n, a, 10, 0",
	} {
		if got := mustRead(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%q reads as %v", text, got)
		}
	}
}

func TestABadTraceNamesItsFault(t *testing.T) {
	for text, want := range map[string]string{
		"":                                 "empty",
		"\xff\xfec\x00":                    "UTF-16",
		"container;seconds\n":              "no column cpu_millicores",
		header:                             "no container has two samples",
		header + "a,0,1,1\na,1,1\n":        "line 3",
		header + "a,0,1,NaN\n":             `line 2: memory_mib is "NaN"`,
		header + "a,0,-1,1\n":              `cpu_millicores is "-1"`,
		header + "a,1700000000000,1,1\n":   "seconds is",
		header + "a,5,1,1\na,5,1,2\n":      "two samples at 5 seconds",
		header + "a,0,1,1\na,40000000,1,1": "more than a year",
	} {
		if _, err := read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestScoresWeighSamplesByTheirTime(t *testing.T) {
	tr := mustRead(t, header+"a,0,0,9\na,64800,0,50\na,86400,0,300\n")[0]
	s := scoreOf(tr, []resources.Requests{{1, 100 * mebibyte}, {1, 100 * mebibyte}, {1, 200 * mebibyte}})
	if of := s.of[resources.Memory]; s.days != 1 || s.unusedShare(resources.Memory) != 0.3 || of.resizes != 1 || of.overruns != 1 {
		t.Errorf("the score is %+v", s)
	}
}

func TestVPAForgetsAPeakOnceItsWeightIsUnderATenth(t *testing.T) {
	sizes := vpa{}.replay(mustRead(t, stepped(2000, 1000, 1000, 1000))[0])
	// On the third day the first has 1/7 of the weight, and on the fourth 1/15.
	for day, want := range []int64{2300, 2300, 2300, 1150} {
		if got := sizes[day*288+1]; got != (resources.Requests{575, want * mebibyte}) {
			t.Errorf("day %d has %v, want %d MiB", day, got, want)
		}
	}
}

func TestNoRuleSeesASampleBeforeItIsScored(t *testing.T) {
	tr := mustRead(t, stepped(1000, 3000, 500))[0]
	for _, replay := range []func(trace) []resources.Requests{autosizer{}.replay, autosizer{kills: true}.replay, vpa{}.replay} {
		if of := scoreOf(tr, replay(tr)).of[resources.Memory]; of.overruns != 1 {
			t.Errorf("one jump gives %d overruns", of.overruns)
		}
	}
	sizes := autosizer{}.replay(tr)
	for day, usage := range []int64{1000, 3000, 500} {
		if got := sizes[day*288+287][resources.Memory] / mebibyte; got <= usage || got > usage*4/3 {
			t.Errorf("a day at %d MiB ends with a size of %d", usage, got)
		}
	}
}

func TestItPrintsATableAndAPlot(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.csv")
	if err := os.WriteFile(path, []byte(stepped(1000, 3000)+"\x1b[2J,0,0,0\n\x1b[2J,1,0,0\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	for container, wants := range map[string][]string{"db": {"Containers: 2. Container-days: 2.0.", "VPA's formula   ", "━━━", " !\n", "47.9 hours"}, "\x1b[2J": {`"\x1b[2J"`}} {
		var out strings.Builder
		if err := run([]string{"--plot", container, path}, &out); err != nil {
			t.Fatal(err)
		}
		text := out.String()
		if i := slices.IndexFunc(wants, func(want string) bool { return !strings.Contains(text, want) }); i >= 0 || strings.ContainsAny(text, "\x1b") || strings.Contains(text, "NaN") {
			t.Errorf("want %q, and no escape, in:\n%s", wants, text)
		}
	}
}
