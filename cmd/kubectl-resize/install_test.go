package main

import (
	"os"
	"regexp"
	"testing"
)

func TestGoInstallAcceptsTheModule(t *testing.T) {
	text, err := os.ReadFile("../../go.mod")
	if err != nil {
		t.Fatal(err)
	}
	if line := regexp.MustCompile(`(?m)^(replace|exclude)\b.*`).Find(text); line != nil {
		t.Errorf("go install with a version, which the README shows, refuses a go.mod that has %q", line)
	}
}
