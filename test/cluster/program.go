package cluster

import (
	"log"
	"os"
	"path/filepath"
	"sync"
)

// Run is Main and New for a program that is not a test. It exits when body
// returns or fails, and the cluster goes with it.
func Run(options Options, body func(*Env)) {
	start(options)
	p := &program{}
	p.env = New(p)
	body(p.env)
	finish(0)
}

// program is the T of Run. Any failure is final.
type program struct {
	env     *Env
	failing sync.Mutex
}

func (*program) Helper()                             {}
func (*program) Cleanup(func())                      {}
func (*program) Failed() bool                        { return false }
func (*program) Name() string                        { return filepath.Base(os.Args[0]) }
func (*program) Logf(format string, args ...any)     { log.Printf(format, args...) }
func (p *program) Errorf(format string, args ...any) { p.Fatalf(format, args...) }
func (p *program) Skipf(format string, args ...any)  { p.Fatalf(format, args...) }

func (p *program) Fatalf(format string, args ...any) {
	p.failing.Lock() // the first failure is the one to show
	if p.env != nil {
		log.Print(p.env.describe())
	}
	log.Printf(format, args...)
	finish(1)
}
