package config

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

func settingsFile(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "s.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestOwnSettingsAsPeopleSaveThem(t *testing.T) {
	const plain = "shrinkWatch: 30s\nshrinkPatience: 0s\nrelistPeriod: 0\ndirectCgroupWrites: no\nlogLevel: WARN\nmetricsAddress: off\nadminSocket: /run/a.sock\n"
	const asJSON = "{\n\t\"shrinkWatch\": \"30s\", \"shrinkPatience\": \"0s\", \"relistPeriod\": \"0s\", \"directCgroupWrites\": false,\n\t\"logLevel\": \"warn\", \"metricsAddress\": \"\", \"adminSocket\": \"\\/run\\/a.sock\"\n}"
	notepad := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(plain)) {
		notepad = append(notepad, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"plain": plain, "CRLF": strings.ReplaceAll(plain, "\n", "\r\n"), "byte order mark": "\ufeff" + plain, "UTF-16": string(notepad),
		"comments": "# Ours\n---\n" + strings.ReplaceAll(plain, "\n", " # why\n\n") + "---\n", "JSON": asJSON, "JSON with a mark": "\ufeff" + asJSON,
	} {
		c, err := try(t, "--settings "+settingsFile(t, text), header)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		equal(t, name, c.Agent, AgentConfig{ShrinkWatch: 30 * time.Second, LogLevel: slog.LevelWarn, AdminSocket: "/run/a.sock"})
	}
}

func TestFlagsOverrideOwnSettings(t *testing.T) {
	c, err := try(t, "-v=4 --shrink-watch=2s --direct-cgroup-writes --settings "+settingsFile(t, "shrinkWatch: 1s\ndirectCgroupWrites: false\nlogLevel: error\nrelistPeriod:\n"), header)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "settings", []any{c.Agent.ShrinkWatch, c.Agent.DirectCgroupWrites, c.Agent.LogLevel, c.Agent.RelistPeriod}, []any{2 * time.Second, true, slog.LevelError, time.Minute})
	if _, err := try(t, "--settings "+settingsFile(t, "# nothing yet\n"), header); err != nil {
		t.Errorf("a file of comments: %v", err)
	}
}

func TestBadAgentSettings(t *testing.T) {
	for text, want := range map[string]string{
		"\nshrink_watch: 1s":                 `s.yaml:2: "shrink_watch" is not a setting; the nearest is shrinkWatch`,
		"LogLvl: info":                       "the nearest is logLevel",
		"metricAddr: off":                    "the nearest is metricsAddress",
		"shrinkWatch: 5":                     `s.yaml:1: shrinkWatch: "5" is not a time`,
		"logLevel: [debug]":                  "is not debug, info, warn or error",
		"metricsAddress: 9257":               "is not an address and a port",
		"adminSocket: admin.sock":            "is not an absolute path",
		"directCgroupWrites: maybe":          "is not true or false",
		"logLevel: info\nlogLevel: warn":     "set again on line 2",
		"logLevel: info\n---\nlogLevel: off": "a further document",
		"logLevel: info\n\tshrinkWatch: 1s":  "s.yaml: near line 2: found a tab",
	} {
		if _, err := try(t, "--settings "+settingsFile(t, text), header); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", text, err, want)
		}
	}
	if _, err := try(t, "--settings absent.yaml", header); err == nil || !strings.Contains(err.Error(), "absent.yaml") {
		t.Errorf("a named file that is missing: %v", err)
	}
}

func TestOnlyLiveSettingsAreReloaded(t *testing.T) {
	before, err := try(t, "", header)
	if err != nil {
		t.Fatal(err)
	}
	next, err := try(t, "--settings "+settingsFile(t, "shrinkWatch: 9s\nshrinkPatience: 1h\nrelistPeriod: 9s"), header+"kubeReserved: {cpu: 300m}\nmaxPods: 7\nevictionHard: {memory.available: 1Gi}\n")
	if err != nil {
		t.Fatal(err)
	}
	now, needRestart := before.Reloaded(next)
	equal(t, "need a restart", needRestart, []string{"maxPods", "evictionHard", "relistPeriod"})
	equal(t, "reserved", now.Node.Reserved.Daemons.Cpu().MilliValue(), 300)
	equal(t, "margins", now.Node.Reserved.Eviction, before.Node.Reserved.Eviction)
	equal(t, "periods", []time.Duration{now.Agent.ShrinkWatch, now.Agent.RelistPeriod, before.Agent.ShrinkWatch}, []time.Duration{9 * time.Second, time.Minute, 5 * time.Second})
	equal(t, "patience", []time.Duration{before.Agent.ShrinkPatience, now.Agent.ShrinkPatience}, []time.Duration{5 * time.Minute, time.Hour})
	equal(t, "pods", now.Kubelet.MaxPods, 110)
}

func FuzzOwnSettings(f *testing.F) {
	for _, seed := range []string{"", "shrinkWatch: 1s", "{\"logLevel\": 3}", "a: &a [*a]", "metricsAddress: ':'", "? [a]\n: b", "\ufeff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var o AgentConfig
		path := settingsFile(t, text)
		if err := o.read(path); err == nil && (o.ShrinkWatch < 0 || o.RelistPeriod < 0) {
			t.Errorf("it accepted %+v", o)
		}
	})
}
