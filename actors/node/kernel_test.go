package node

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

func TestTuneKernel(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, fstest.MapFS{
		"vm/overcommit_memory":     {Data: []byte("0\n")},
		"kernel/keys/root_maxkeys": {Data: []byte("2000000\n")},
	}); err != nil {
		t.Fatal(err)
	}
	sys := os.DirFS(dir)
	if err := tuneKernel(dir, true); err == nil || !strings.HasPrefix(err.Error(), "vm.overcommit_memory is 0, not 1") {
		t.Errorf("a protected kernel: %v", err)
	}
	equal(t, "a protected setting", firstText(sys, "vm/overcommit_memory"), "0")
	if err := tuneKernel(dir, false); err != nil {
		t.Error(err)
	}
	equal(t, "overcommit", firstText(sys, "vm/overcommit_memory"), "1")
	equal(t, "a quota that was larger", firstText(sys, "kernel/keys/root_maxkeys"), "2000000")
}
