// Command install puts the named programs into the harness's cache, with
// progress shown, and prints their paths. The name "cluster" stands for all
// that a cluster needs, and "guest" for the emulated guest's disk.
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/resizelet/resizelet/test/cluster/tools"
	"github.com/resizelet/resizelet/test/guest"
)

func main() {
	log.SetFlags(0)
	cache, err := tools.Open()
	if err != nil {
		log.Fatal(err)
	}
	for _, name := range os.Args[1:] {
		switch name {
		case "guest":
			report(guest.Install(cache))
		case "cluster":
			for _, name := range append(tools.Cluster(), "containerd") {
				report(cache.Find(name))
			}
		default:
			report(cache.Find(name))
		}
	}
}

func report(path string, err error) {
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(path)
}
