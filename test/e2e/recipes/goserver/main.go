// Command goserver is the Go program of docs/recipes.md. Like the other programs under
// test, it keeps /hold?mi=N alive, and /churn?mi=N makes that much garbage.
package main

import (
	"bytes"
	"fmt"
	"log"
	"net/http"
	"runtime/debug"
	"strconv"
	"sync"
)

func resized(w http.ResponseWriter, r *http.Request) {
	limit, err := strconv.ParseInt(r.FormValue("limit"), 10, 64)
	if err != nil || limit <= 0 {
		http.Error(w, "limit must be a number of bytes", http.StatusBadRequest)
		return
	}
	if limit = limit / 4 * 3; limit < debug.SetMemoryLimit(limit) {
		debug.FreeOSMemory()
	}
}

// heap is what the program keeps alive, in blocks of 1 MiB.
type heap struct {
	mu     sync.Mutex
	blocks [][]byte
}

func block() []byte { return bytes.Repeat([]byte{1}, 1<<20) }

func (h *heap) hold(mi int) {
	h.blocks = make([][]byte, mi)
	for i := range h.blocks {
		h.blocks[i] = block()
	}
}

func (h *heap) churn(mi int) {
	for i := range mi {
		h.blocks[i%len(h.blocks)] = block()
	}
}

func main() {
	debug.SetGCPercent(-1) // so that the memory limit alone sizes the heap
	var h heap
	for path, do := range map[string]func(int){"/hold": h.hold, "/churn": h.churn, "/limit": func(int) {}} {
		http.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			mi, _ := strconv.Atoi(r.FormValue("mi"))
			h.mu.Lock()
			defer h.mu.Unlock()
			do(mi)
			_, _ = fmt.Fprint(w, debug.SetMemoryLimit(-1)>>20)
		})
	}
	http.HandleFunc("/resized", resized)
	log.Fatal(http.ListenAndServe(":8080", nil))
}
