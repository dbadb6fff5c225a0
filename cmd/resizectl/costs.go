package main

import (
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/server/admin/client"
)

func (o *options) costsCommand() *cobra.Command {
	return show(o, "costs", "Run the pods' cost probes, and show what losing each would cost", cobra.NoArgs,
		listOf(o, (*client.Client).Costs, func(r costapi.Reading) string { return r.Namespace }), printCosts)
}

func printCosts(w io.Writer, readings []costapi.Reading) {
	if len(readings) == 0 {
		row(w, "No pod on this node has a cost probe.")
		return
	}
	row(w, "POD", "COST")
	for _, r := range readings {
		cost := "none: " + r.Error
		if r.Cost != nil {
			cost = strconv.Itoa(int(*r.Cost))
		}
		row(w, r.Namespace+"/"+r.Name, cost)
	}
}
