package podspec

import (
	"fmt"
	"io/fs"
	"testing"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestEnvFiles(t *testing.T) {
	for file, want := range map[string]string{
		"# A=no\n\nB='A=no\nA=no'\n  A='x $y \\ # z' # note\nA='later'": `"x $y \\ # z" true <nil>`,
		"\ufeffA='two\r\n\r\nlines'\r\n":                                `"two\n\nlines" true <nil>`,
		"\ufeffA = it's=\"so\" \r\n":                                    `"it's=\"so\"" true <nil>`,
		"A=one \\\n  two\\\nthree\nB=4":                                 `"one two three" true <nil>`,
		"A=''":                                                          `"" true <nil>`,
		"A=\nB='1'":                                                     `"" true <nil>`,
		"AA='1'":                                                        `"" false <nil>`,
		"B='1\n2'\nsecret\nA='1'":                                       `"" false line 3: it is not NAME='value'`,
		"=secret":                                                       `"" false line 1: it is not NAME='value'`,
		"A='secret":                                                     `"" false line 1: the quote is not closed`,
		"A='sec'ret":                                                    `"" false line 1: only a comment may follow the closing quote`,
		"A=secret\\":                                                    `"" false line 1: a backslash ends a line, and the value does not go on in the next`,
	} {
		value, found, err := lookUpEnvFile(file, "A")
		same(t, file, fmt.Sprintf("%q %t %v", value, found, err), want)
	}
}

func TestOnlyAnOptionalFileKeyMayBeAbsent(t *testing.T) {
	from := Sources{File: func(_, path string, _ int64) ([]byte, error) {
		if path != "there" {
			return nil, fs.ErrNotExist
		}
		return []byte("A='1'"), nil
	}}
	for ref, want := range map[string]string{
		"path: there, key: A":                 "map[V:1] <nil>",
		"path: there, key: B, optional: true": "map[] <nil>",
		"path: gone, key: A, optional: true":  "map[] <nil>",
		"path: there, key: B":                 `map[] environment variable key "B" not found in file "there" of volume "v"`,
		"path: gone, key: A":                  `map[] env file "gone" in volume "v": file does not exist`,
	} {
		pod, c := parse(t, "containers: [{env: [{name: V, valueFrom: {fileKeyRef: {volumeName: v, "+ref+"}}}]}]")
		env, err := Env(pod, c, from)
		same(t, ref, fmt.Sprintf("%v %v", env, err), want)
	}
}

func TestStopSignals(t *testing.T) {
	for name, want := range map[v1.Signal]runtimeapi.Signal{
		v1.SIGUSR1: runtimeapi.Signal_SIGNAL_SIGUSR1, v1.SIGRTMINPLUS1: runtimeapi.Signal_SIGNAL_SIGRTMINPLUS1, v1.SIGRTMAXMINUS14: runtimeapi.Signal_SIGNAL_SIGRTMAXMINUS14,
	} {
		c := &v1.Container{Lifecycle: &v1.Lifecycle{StopSignal: &name}}
		got, _ := stopSignal(c)
		same(t, "for the runtime", got, want)
		same(t, "in status", Node{}.ReportedStopSignal(c, got), &name)
		same(t, "from a runtime that ignores it", Node{}.ReportedStopSignal(c, 0), nil)
	}
	_, err := stopSignal(&v1.Container{Lifecycle: &v1.Lifecycle{StopSignal: new(v1.Signal("TERM"))}})
	same(t, "an unknown one", text(err), `lifecycle.stopSignal: "TERM" is not a signal such as SIGTERM`)
}
