// Command install puts the named programs into the harness's cache, with
// progress shown, and prints their paths.
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/resizelet/resizelet/test/cluster/tools"
)

func main() {
	log.SetFlags(0)
	cache, err := tools.Open()
	if err != nil {
		log.Fatal(err)
	}
	for _, name := range os.Args[1:] {
		path, err := cache.Find(name)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(path)
	}
}
