package cgroup

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// workloadVar makes the test binary a workload, which takes orders on its
// standard input and answers each with a line.
const workloadVar = "CGROUP_TEST_WORKLOAD"

type verb string

const (
	ping     verb = "ping"
	take     verb = "take"     // Size of anonymous memory
	share    verb = "share"    // Size of shared memory
	lock     verb = "lock"     // Size of the file at Path, locked in memory
	lend     verb = "lend"     // marks all that was taken with MADV_FREE
	free     verb = "free"     // all of the above
	fill     verb = "fill"     // writes Size to the file at Path, and leaves it dirty
	pin      verb = "pin"      // keeps Size of the file at Path dirty, and in pipes, where no reclaim reaches it
	scan     verb = "scan"     // reads Size of holes at Path, for ever
	burst    verb = "burst"    // takes and frees Size for ever, heeding the limit in the file at Path
	populate verb = "populate" // takes Size in one system call and frees it, for ever
	halt     verb = "halt"     // fences and freezes the cgroup at Path as a shrink does, and stays there
	// lowerUnsynced works on lowering the cgroup at Path to Size for a while, and dies if it syncs.
	lowerUnsynced verb = "lower"
)

type order struct {
	Verb    verb
	Size    int64
	Path    string
	Options Options
}

type workload struct {
	f       fixture
	pid     int
	cmd     *exec.Cmd
	orders  *json.Encoder
	answers *bufio.Reader
}

func (f fixture) start() *workload {
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stderr = []string{workloadVar + "=1"}, os.Stderr
	in, err := cmd.StdinPipe()
	f.must(err)
	out, err := cmd.StdoutPipe()
	f.must(err)
	f.must(cmd.Start())
	w := &workload{f: f, pid: cmd.Process.Pid, cmd: cmd, orders: json.NewEncoder(in), answers: bufio.NewReader(out)}
	f.Cleanup(w.kill)
	w.order(ping)
	return w
}

func (w *workload) kill() {
	_ = w.cmd.Process.Kill() // it may have died already
	_ = w.cmd.Wait()
}

func (w *workload) order(v verb) { w.f.Helper(); w.do(order{Verb: v}) }

func (w *workload) do(o order) {
	w.f.Helper()
	w.f.must(w.orders.Encode(o))
	defer time.AfterFunc(timeout, func() { _ = w.cmd.Process.Kill() }).Stop()
	if _, err := w.answers.ReadString('\n'); err != nil {
		w.f.Fatalf("the workload gave no answer to %q: %v", o.Verb, err)
	}
}

func serveOrders() {
	debug.SetGCPercent(-1) // a collection would take memory at a time of its own
	var held [][]byte
	for orders := json.NewDecoder(os.Stdin); ; fmt.Println() {
		var o order
		if orders.Decode(&o) != nil {
			return
		}
		switch o.Verb {
		case ping:
		case take:
			held = append(held, mapMemory(o.Size, unix.MAP_PRIVATE|unix.MAP_POPULATE))
		case share:
			held = append(held, mapMemory(o.Size, unix.MAP_SHARED|unix.MAP_POPULATE))
		case lock:
			pages := orDie(unix.Mmap(int(holes(o).Fd()), 0, int(o.Size), unix.PROT_READ, unix.MAP_SHARED))
			die(unix.Mlock(pages))
			held = append(held, pages)
		case lend:
			for _, pages := range held {
				die(unix.Madvise(pages, unix.MADV_FREE))
			}
		case free:
			for _, pages := range held {
				die(unix.Munmap(pages))
			}
			held = nil
		case fill:
			orDie(io.CopyN(orDie(os.Create(o.Path)), orDie(os.Open("/dev/zero")), o.Size))
		case pin:
			pinDirty(o)
		case scan:
			go scanForEver(holes(o), o.Size)
		case burst:
			go burstForEver(o)
		case populate:
			go func() {
				for {
					die(unix.Munmap(mapMemory(o.Size, unix.MAP_PRIVATE|unix.MAP_POPULATE)))
				}
			}()
		case halt:
			haltInShrink(o)
		case lowerUnsynced:
			lowerWithoutSync(o)
		}
	}
}

func die(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func orDie[T any](value T, err error) T {
	die(err)
	return value
}

func mapMemory(size int64, flags int) []byte {
	return orDie(unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_ANONYMOUS))
}

// holes is a file that fills the page cache as fast as it can be read.
func holes(o order) *os.File {
	file := orDie(os.Create(o.Path))
	die(file.Truncate(o.Size))
	return file
}

func pinDirty(o order) {
	file, chunk := orDie(os.Create(o.Path)), make([]byte, mi)
	dirty := func() {
		for at := int64(0); at < o.Size; at += mi {
			orDie(file.WriteAt(chunk, at))
		}
	}
	dirty()
	for at := int64(0); at < o.Size; {
		var pipe [2]int
		die(unix.Pipe(pipe[:]))
		orDie(unix.FcntlInt(uintptr(pipe[1]), unix.F_SETPIPE_SZ, int(mi)))
		orDie(unix.Splice(int(file.Fd()), &at, pipe[1], nil, int(mi), 0))
	}
	go func() {
		for range time.Tick(10 * time.Millisecond) {
			dirty()
		}
	}()
}

func scanForEver(file *os.File, size int64) {
	chunk := make([]byte, 64<<10)
	for at := int64(0); ; at = (at + int64(len(chunk))) % size {
		orDie(file.ReadAt(chunk, at))
	}
}

// burstForEver looks at its limit before each page, and takes none while that
// is too low for a whole burst. So it never grows into a lowered limit: only
// the write of one can kill it.
func burstForEver(o order) {
	limit, text := orDie(unix.Open(o.Path, unix.O_RDONLY, 0)), make([]byte, 32)
	look := func() []byte { return text[:orDie(unix.Pread(limit, text, 0))] }
	roomy := string(look())
	pages := mapMemory(o.Size, unix.MAP_PRIVATE)
	_ = unix.Madvise(pages, unix.MADV_NOHUGEPAGE) // refused by a kernel that has none
	for {
		for at := 0; at < len(pages) && string(look()) == roomy; at += os.Getpagesize() {
			pages[at] = 1
		}
		die(unix.Madvise(pages, unix.MADV_DONTNEED))
	}
}

func haltInShrink(o order) {
	g := Cgroup{tree: orDie(Open(o.Options)), path: o.Path, level: containerLevel}
	orDie(g.prepareFence(context.Background()))
	die(g.writeNumber(fenceFile, o.Size))
	orDie(g.whileStill(context.Background(), func() error {
		fmt.Println()
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	}))
}

func lowerWithoutSync(o order) {
	const equals, result = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the system call's number
		{Code: equals, K: unix.SYS_SYNC, Jt: 2},
		{Code: equals, K: unix.SYS_SYNCFS, Jt: 1},
		{Code: result, K: unix.SECCOMP_RET_ALLOW},
		{Code: result, K: unix.SECCOMP_RET_KILL_PROCESS},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	die(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		die(errno)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	g := Cgroup{tree: orDie(Open(o.Options)), path: o.Path, level: containerLevel}
	_, err := g.LowerMemory(ctx, o.Size)
	if _, inUse := errors.AsType[*InUseError](err); !inUse && !errors.Is(err, context.DeadlineExceeded) {
		die(fmt.Errorf("want dirty pages to hold the shrink up: %w", cmp.Or(err, errors.New("the limit was written"))))
	}
}
