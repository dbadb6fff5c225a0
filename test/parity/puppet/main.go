// Puppet is the program of every container, exec hook and exec probe in a
// scenario. It tells the test what it is and which signals it gets, and does
// nothing until the test says so.
//
//	puppet SOCKET CONTAINER CALL [KIND:ARGUMENT...]
//
// Its first line also has what it finds for each of those: see look.
// It avoids package net, which would link it to a C library that the image lacks.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
)

func main() {
	if len(os.Args) == 1 {
		exhaustMemory()
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT)
	test := dial(os.Args[1])
	say := func(line string) {
		if _, err := fmt.Fprintln(test, line); err != nil {
			log.Fatal(err)
		}
	}
	greeting := os.Args[2] + " " + os.Args[3]
	for _, question := range os.Args[4:] {
		kind, argument, _ := strings.Cut(question, ":")
		found, err := look(kind, argument)
		if err != nil {
			found = fmt.Sprintf("(%v)", err)
		}
		greeting += " " + found
	}
	say(greeting)
	go func() {
		for received := range signals {
			say(received.String())
		}
	}()
	for lines := bufio.NewScanner(test); lines.Scan(); {
		switch command, argument, _ := strings.Cut(lines.Text(), " "); command {
		case "exit":
			code, err := strconv.Atoi(argument)
			if err != nil {
				log.Fatal(err)
			}
			os.Exit(code)
		case "oom":
			exhaustMemory()
		case "childOOM":
			say(fmt.Sprintf("child(%v)", exec.Command(os.Args[0]).Run()))
		default:
			log.Fatalf("unknown command %q", command)
		}
	}
	log.Fatal("the test has hung up")
}

func look(kind, argument string) (string, error) {
	switch kind {
	case "say":
		return argument, nil
	case "env":
		return argument + "=" + os.Getenv(argument), nil
	case "read":
		content, err := os.ReadFile(argument)
		return fmt.Sprintf("file=%q", content), err
	case "open":
		_, err := os.Open(argument)
		return argument, err
	case "fs":
		var fs syscall.Statfs_t
		err := syscall.Statfs(argument, &fs)
		return fmt.Sprintf("fs=%x", fs.Type), err
	case "append":
		marks, _ := os.ReadFile(argument) // there is none at first
		return fmt.Sprintf("marks=%d", len(marks)), os.WriteFile(argument, append(marks, '.'), 0o644)
	}
	return "", fmt.Errorf("unknown kind %q", kind)
}

func dial(path string) *os.File {
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err == nil {
		err = syscall.Connect(fd, &syscall.SockaddrUnix{Name: path})
	}
	if err != nil {
		log.Fatalf("connect to %s: %v", path, err)
	}
	return os.NewFile(uintptr(fd), path)
}

// exhaustMemory takes more than any limit of a scenario, but not enough to harm a node.
func exhaustMemory() {
	const size = 512 << 20
	_, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_POPULATE)
	log.Fatalf("not killed for taking %d bytes: %v", size, err)
}
