// Command program takes and frees memory as it is told, line by line, over TCP. It answers
// each line once it has done so. Package hog is its client.
package main

import (
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const chunk = 1 << 20

var held [][]byte

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	listener, err := net.Listen("tcp", ":7000")
	check(err)
	go func() {
		for {
			conn, err := listener.Accept()
			check(err)
			serve(conn)
		}
	}()
	<-stop
}

func serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	for {
		var mebibytes, perSecond int
		if _, err := fmt.Fscanln(conn, &mebibytes, &perSecond); err != nil {
			return
		}
		hold(mebibytes, perSecond)
		_, _ = fmt.Fprintln(conn, len(held))
	}
}

// hold does not make up for time that it has lost, so it never climbs faster than it was told.
func hold(mebibytes, perSecond int) {
	for len(held) > mebibytes {
		check(syscall.Munmap(held[len(held)-1]))
		held = held[:len(held)-1]
	}
	for due := time.Now(); len(held) < mebibytes; {
		memory, err := syscall.Mmap(-1, 0, chunk, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
		check(err)
		for i := 0; i < chunk; i += os.Getpagesize() {
			memory[i] = 1
		}
		if held = append(held, memory); perSecond > 0 {
			each := time.Second / time.Duration(perSecond)
			if due = due.Add(each); time.Since(due) > each {
				due = time.Now()
			}
			time.Sleep(time.Until(due))
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
