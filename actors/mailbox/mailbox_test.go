package mailbox_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/resizelet/resizelet/actors/mailbox"
)

func TestLatestKeepsOnlyTheNewest(t *testing.T) {
	box := mailbox.NewLatest[int]()
	var senders sync.WaitGroup
	for i := range 50 { // nobody reads, and nobody waits
		senders.Go(func() { box.Put(i) })
	}
	senders.Wait()
	box.Put(-1)
	if got := <-box.C(); got != -1 || len(box.C()) != 0 {
		t.Errorf("read %d, and %d more are left", got, len(box.C()))
	}
}

func TestKeyedKeepsTheNewestValueInTheOldestPlace(t *testing.T) {
	box := mailbox.NewKeyed[string, int]()
	for i, key := range []string{"a", "b", "a"} {
		box.Put(key, i)
	}
	<-box.Ready()
	taken := box.Take()
	box.Put("b", 9)
	if want := []mailbox.Item[string, int]{{Key: "a", Value: 2}, {Key: "b", Value: 1}}; !slices.Equal(taken, want) {
		t.Errorf("took %v, want %v", taken, want)
	}
	<-box.Ready()
	if again := box.Take(); len(again) != 1 || again[0].Value != 9 {
		t.Errorf("then took %v", again)
	}
}

// A lost wake-up would leave the reader waiting for good.
func TestKeyedNeverLosesTheLastValueOrStepsBack(t *testing.T) {
	const keys, last = 4, 5000
	box := mailbox.NewKeyed[int, int]()
	for key := range keys {
		go func() {
			for i := 1; i <= last; i++ {
				box.Put(key, i)
			}
		}()
	}
	for seen := make([]int, keys); slices.Min(seen) < last; {
		<-box.Ready()
		for _, item := range box.Take() {
			if item.Value <= seen[item.Key] {
				t.Fatalf("key %d went from %d to %d", item.Key, seen[item.Key], item.Value)
			}
			seen[item.Key] = item.Value
		}
	}
}
