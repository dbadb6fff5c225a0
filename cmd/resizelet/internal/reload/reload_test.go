package reload

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"testing"
	"time"
)

func write(path, text string) error { return os.WriteFile(path, []byte(text), 0o600) }

func TestSeesEveryWayOfSaving(t *testing.T) {
	relink := func(target, name string) error {
		return errors.Join(os.Symlink(target, name+"~"), os.Rename(name+"~", name))
	}
	mkdir := func(path string) error { return os.MkdirAll(path, 0o700) }
	for name, c := range map[string]struct {
		watched, read string
		save          func(text string) error
		startsAbsent  bool
	}{
		"in place": {"f", "f", func(text string) error { return write("f", text) }, false},
		"renamed":  {"f", "f", func(text string) error { return errors.Join(write("f~", text), os.Rename("f~", "f")) }, false},
		"through a link to another folder": {"f", "f", func(text string) error {
			_ = os.Symlink("far/f", "f")
			return errors.Join(mkdir("far"), write("far/f", text))
		}, false},
		"as a ConfigMap volume": {"f", "f", func(text string) error {
			_ = os.Symlink("..data/f", "f")
			return errors.Join(mkdir(text), write(text+"/f", text), relink(text, "..data"))
		}, false},
		"in a folder that is replaced": {"d/f", "d/f", func(text string) error {
			_ = os.Rename("d", "old-"+text)
			return errors.Join(mkdir("new"), write("new/f", text), os.Rename("new", "d"))
		}, false},
		"in folders that are made later": {"a/b/f", "a/b/f", func(text string) error { return errors.Join(mkdir("a/b"), write("a/b/f", text)) }, true},
		"deep among drop-ins":            {"d", "d/e/1.conf", func(text string) error { return errors.Join(mkdir("d/e"), write("d/e/1.conf", text)) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			texts := []string{"one", "two", "three"}
			if c.startsAbsent {
				texts[0] = ""
			} else if err := c.save(texts[0]); err != nil {
				t.Fatal(err)
			}
			ctx, stop := context.WithTimeout(t.Context(), time.Minute)
			var watching sync.WaitGroup
			defer watching.Wait()
			defer stop()
			seen := make(chan string, 100)
			watching.Go(func() {
				Watch(ctx, []string{c.watched}, nil, slog.Default(), func() {
					text, _ := os.ReadFile(c.read)
					seen <- string(text)
				})
			})
			for i, text := range texts {
				if i > 0 {
					if err := c.save(text); err != nil {
						t.Fatal(err)
					}
				}
				for got := "nothing"; got != text; {
					select {
					case got = <-seen:
					case <-ctx.Done():
						t.Fatalf("it never saw %q", text)
					}
				}
			}
		})
	}
}

func TestALoopOfLinksEnds(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(os.Symlink("b", dir+"/a"), os.Symlink("a", dir+"/b"), os.Symlink(".", dir+"/self.conf")); err != nil {
		t.Fatal(err)
	}
	w, err := watch([]string{dir + "/a", dir})
	if err = errors.Join(err, w.notify.Close()); err != nil || !w.names[dir+"/b"] {
		t.Errorf("it watches %v: %v", w.names, err)
	}
}
