package guest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/resizelet/resizelet/test/cluster/tools"
)

// Run runs a bash script as root, with -euo pipefail, and returns all that it
// printed. It is an error if the script fails. What the script leaves in the
// background ends with it, so start a lasting process as a unit.
func (g *Guest) Run(ctx context.Context, script string) (string, error) {
	return g.feed(ctx, script, strings.NewReader(""))
}

func (g *Guest) feed(ctx context.Context, script string, input io.Reader) (string, error) {
	var out strings.Builder
	status, err := g.Stream(ctx, script, input, &out)
	if err == nil && status != 0 {
		err = fmt.Errorf("exit status %d", status)
	}
	if err != nil {
		err = fmt.Errorf("in the guest: %s: %w\n%s", script, err, tools.Tail([]byte(out.String()), 30))
	}
	return out.String(), err
}

// Stream is Run with an input, and with the output passed on line by line. It
// returns the script's exit status.
func (g *Guest) Stream(ctx context.Context, script string, input io.Reader, output io.Writer) (int, error) {
	// Keep-alives tell a guest that has crashed from a script that is quiet.
	dialer := net.Dialer{Timeout: 5 * time.Second, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 5 * time.Second, Count: 9}}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(IP, shellPort))
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	go func() {
		// A script need not read its input, so a failed write says nothing.
		_, _ = io.Copy(conn, io.MultiReader(strings.NewReader(script+"\x00"), input))
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.CloseWrite()
		}
	}()
	for lines := bufio.NewReader(conn); ; {
		line, readErr := lines.ReadString('\n')
		text, status, last := strings.Cut(line, "\x00exit ")
		if _, err := io.WriteString(output, text); err != nil {
			return 0, err
		}
		if last {
			return strconv.Atoi(strings.TrimSpace(status))
		}
		if readErr != nil {
			return 0, fmt.Errorf("the script was cut off: %w\n%s", errors.Join(ctx.Err(), readErr), g.console())
		}
	}
}

// Copy copies the named files and directories, which are in the directory from, into
// the guest's directory to. It follows symbolic links.
func (g *Guest) Copy(ctx context.Context, from, to string, names ...string) error {
	tar := exec.CommandContext(ctx, "tar", append([]string{"--create", "--dereference", "--blocking-factor=512", "--directory", from, "--"}, names...)...)
	tar.Stderr = os.Stderr
	archive, err := tar.StdoutPipe()
	if err != nil {
		return err
	}
	if err := tar.Start(); err != nil {
		return err
	}
	_, err = g.feed(ctx, fmt.Sprintf("mkdir -p %[1]s; tar --extract --touch --blocking-factor=512 --directory %[1]s; cat >/dev/null", tools.ShellQuote(to)), archive)
	if err != nil {
		_ = archive.Close() // or tar would wait for a reader
	}
	return errors.Join(err, tar.Wait())
}

// insideVar is set for a program that RunSelf has started.
const insideVar = "RESIZELET_IN_GUEST"

// Inside reports whether this program runs in the guest.
func Inside() bool { return os.Getenv(insideVar) != "" }

// Wanted reports whether the GUEST setting asks for tests to be run in the guest.
func Wanted() bool {
	wanted, _ := strconv.ParseBool(os.Getenv("GUEST"))
	return wanted && !Inside()
}

// RunSelf runs this test binary in the guest, with its flags and its testdata
// directory, and returns its exit status.
func (g *Guest) RunSelf(ctx context.Context) (int, error) {
	const home = "/opt/test"
	if err := g.Copy(ctx, "/proc/"+strconv.Itoa(os.Getpid()), home, "exe"); err != nil {
		return 0, err
	}
	if _, err := os.Stat("testdata"); err == nil {
		if err := g.Copy(ctx, ".", home, "testdata"); err != nil {
			return 0, err
		}
	}
	name := home + "/" + filepath.Base(os.Args[0])
	words := []string{"env", insideVar + "=1"}
	for _, setting := range []string{"AGENT", "CI", "LONG", "RESIZELET_PATIENCE", "RUNTIME"} {
		words = append(words, setting+"="+os.Getenv(setting))
	}
	words = append(words, name)
	for _, arg := range os.Args[1:] {
		if !strings.HasPrefix(arg, "-test.testlogfile=") { // a path of the host's
			words = append(words, arg)
		}
	}
	for i, word := range words {
		words[i] = tools.ShellQuote(word)
	}
	script := fmt.Sprintf("cd %s; mv exe %s; %s", home, tools.ShellQuote(name), strings.Join(words, " "))
	return g.Stream(ctx, script, strings.NewReader(""), os.Stdout)
}
