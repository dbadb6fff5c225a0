package parity

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// journalEnd is noted when a process has gone.
const journalEnd = "end"

// program is what is known of one container's program from the program itself,
// and not from the agent.
type program struct {
	journal []string // starts, hooks, signals and ends, over all runs
	runs    int
	process // the run that is alive, if any
}

type process struct {
	conn      net.Conn
	blockedIn []call
	released  []call // calls that block no more
	failing   []call // probes
	probed    []call // probes that have had the present answer
	told      string // the memory limit that its resize hook had last
	// stopDue is set once the agent has a reason to stop the process.
	stopDue bool
}

func (p process) alive() bool { return p.conn != nil }

func (p process) blocked() bool { return len(p.blockedIn) > 0 }

func (p process) send(command string) {
	_, _ = fmt.Fprintln(p.conn, command) // fails only if the process has just ended
}

func without(calls []call, what call) []call {
	return slices.DeleteFunc(slices.Clone(calls), func(other call) bool { return other == what })
}

// programs serves one pod's puppets, on a socket in a hostPath volume, and its
// HTTP hooks and probes. It keeps their journals and gives the scenario's replies.
type programs struct {
	scenario scenario
	port     int

	mu     sync.Mutex
	byName map[string]program
}

// servePrograms serves until the context ends. The puppets then exit.
func servePrograms(ctx context.Context, s scenario, socket, ip string) (*programs, error) {
	puppets, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = puppets.Close() })
	web, err := net.Listen("tcp", net.JoinHostPort(ip, "0"))
	if err != nil {
		return nil, err
	}
	p := &programs{scenario: s, port: web.Addr().(*net.TCPAddr).Port, byName: map[string]program{}}
	routes := http.NewServeMux()
	routes.HandleFunc("/{container}/{call}", func(w http.ResponseWriter, request *http.Request) {
		what := call(request.PathValue("call"))
		switch {
		case p.answer(request.Context(), request.PathValue("container"), what):
		case what == callPostStart || what == callPreStop:
			panic(http.ErrAbortHandler) // no status code fails a hook
		default:
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	server := &http.Server{Handler: routes}
	server.SetKeepAlivesEnabled(false) // or the client would repeat a request that was aborted
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() { _ = server.Serve(web) }()
	go func() {
		for {
			conn, err := puppets.Accept()
			if err != nil {
				return
			}
			go p.servePuppet(ctx, conn)
		}
	}()
	return p, nil
}

func (p *programs) update(name string, change func(*program)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.byName[name]
	change(&state)
	p.byName[name] = state
}

func (p *programs) get(name string) program {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byName[name]
}

func (p *programs) await(ctx context.Context, name string, done func(program) bool) bool {
	for !done(p.get(name)) {
		if !backoff.Sleep(ctx, pollPeriod) {
			return false
		}
	}
	return true
}

func (p *programs) servePuppet(ctx context.Context, conn net.Conn) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	lines := bufio.NewScanner(conn)
	if !lines.Scan() {
		return
	}
	name, greeting, _ := strings.Cut(lines.Text(), " ")
	if strings.HasPrefix(greeting, string(callStart)) {
		p.serveProcess(name, greeting, conn, lines)
		return
	}
	go func() {
		process{conn: conn}.send(map[bool]string{true: "exit 0", false: "exit 1"}[p.answerExec(ctx, name, greeting)])
	}()
	lines.Scan() // until the hook or the probe has exited
}

func (p *programs) serveProcess(name, greeting string, conn net.Conn, lines *bufio.Scanner) {
	c := p.scenario.container(name)
	p.update(name, func(s *program) {
		s.runs++
		s.journal, s.process = append(s.journal, greeting), process{conn: conn}
		switch startup := c.Handlers[callStartup].Reply; {
		case startup == blocks:
			s.failing = []call{callStartup}
		case startup == fails && s.runs == 1:
			s.failing, s.stopDue = []call{callStartup}, true
		}
	})
	for lines.Scan() {
		p.update(name, func(s *program) {
			if lines.Text() != "terminated" {
				s.journal = append(s.journal, lines.Text())
				return
			}
			s.journal, s.stopDue = append(s.journal, string(callSIGTERM)), true
			switch c.OnSIGTERM {
			case succeeds:
				s.send("exit 0")
			case fails:
				s.send("exit 143")
			case blocks:
				s.blockedIn = append(without(s.blockedIn, callSIGTERM), callSIGTERM)
			}
		})
	}
	p.update(name, func(s *program) {
		s.journal = append(s.journal, journalEnd)
		if s.conn == conn {
			s.process = process{}
		}
	})
}

func (p *programs) answerExec(ctx context.Context, name, greeting string) (ok bool) {
	what, limit, _ := strings.Cut(greeting, " ")
	if call(what) != callResize {
		return p.answer(ctx, name, call(what))
	}
	if p.await(ctx, name, program.alive) {
		p.update(name, func(s *program) { s.told = limit })
	}
	return p.scenario.container(name).Handlers[callResize].Reply == succeeds
}

// answer reports whether a hook or a probe succeeds.
func (p *programs) answer(ctx context.Context, name string, what call) (ok bool) {
	if what == callPostStart || what == callStartup {
		// These may come before the program's first word. A probe that comes after its last has no say.
		if what == callStartup {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, time.Minute)
			defer cancel()
		}
		if !p.await(ctx, name, program.alive) {
			return true
		}
	}
	if what == callPostStart || what == callPreStop {
		return p.runHook(ctx, name, what)
	}
	p.update(name, func(s *program) {
		s.probed = append(without(s.probed, what), what)
		ok = !slices.Contains(s.failing, what)
	})
	return ok
}

func (p *programs) runHook(ctx context.Context, name string, what call) (ok bool) {
	reply := p.scenario.container(name).Handlers[what].Reply
	var conn net.Conn
	p.update(name, func(s *program) {
		s.journal = append(s.journal, string(what))
		ok = reply != fails || what == callPostStart && s.runs > 1
		s.stopDue = s.alive() && (s.stopDue || !ok || what == callPreStop)
		if reply == blocks && s.alive() && !slices.Contains(s.released, what) {
			conn, s.blockedIn = s.conn, append(slices.Clone(s.blockedIn), what)
		}
	})
	if conn == nil {
		return ok
	}
	p.await(ctx, name, func(s program) bool { return s.conn != conn || slices.Contains(s.released, what) })
	p.update(name, func(s *program) {
		ok = s.conn == conn
		if i := slices.Index(s.blockedIn, what); ok && i >= 0 {
			s.blockedIn = slices.Delete(slices.Clone(s.blockedIn), i, i+1)
		}
	})
	return ok
}
