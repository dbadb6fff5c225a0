package gc

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/resizelet/resizelet/actors/podcache"
)

func TestRotation(t *testing.T) {
	const (
		full              = "0123456789"
		old, older, today = "0.log.20300101-000000", "0.log.20290101-000000", "0.log.20310101-000000"
	)
	type files = map[string]string
	for name, c := range map[string]struct {
		before          files
		exited, refused bool
		want            string
	}{
		"not full":                 {before: files{"0.log": "x"}, want: "0.log"},
		"full":                     {before: files{"0.log": full}, want: "0.log " + today},
		"full, and no longer used": {before: files{"0.log": full}, exited: true, want: "0.log"},
		"too many":                 {before: files{"0.log": full, old: full, older + ".gz": "x", "10.log": full}, want: "0.log " + old + ".gz " + today + " 10.log"},
		"the runtime refuses":      {before: files{"0.log": full, old: full}, refused: true, want: "0.log " + old},
		"the clock went back":      {before: files{"0.log": full, "0.log.20400101-000000": full}, want: "0.log 0.log.20400101-000000.gz 0.log.20400101-000001"},
		"crash before reopening":   {before: files{old: full}, want: "0.log " + old},
		"crash, then an exit":      {before: files{old: full}, exited: true, want: "0.log"},
		"crash while compressing":  {before: files{"0.log": full, old: full, old + ".tmp": "x"}, want: "0.log " + old + ".gz " + today},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			log := filepath.Join(dir, "0.log")
			for name, text := range c.before {
				must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
			}
			r := rotator{LogPolicy{MaxSize: int64(len(full)), MaxFiles: 3}, func(context.Context, string) error {
				if c.refused {
					return errors.New("refused")
				}
				return os.WriteFile(log, nil, 0o600)
			}}
			pod := &podcache.Pod{Containers: map[string]podcache.Container{"main": {Current: podcache.ContainerInstance{ID: "id", LogPath: log, Running: !c.exited}}}}
			if err := r.pass(t.Context(), []*podcache.Pod{pod}, time.Date(2031, 1, 1, 0, 0, 0, 0, time.UTC)); (err != nil) != c.refused {
				t.Errorf("error: %v", err)
			}
			names, err := list(dir, 0)
			if got := strings.Join(names, " "); got != c.want || err != nil {
				t.Errorf("left %q, %v; want %q", got, err, c.want)
			}
		})
	}
}
