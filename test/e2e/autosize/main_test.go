// Package autosize_test proves the Autosizer behind the real apiserver, with the CRD and
// the RBAC that deploy/ ships.
package autosize_test

import (
	"testing"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestMain(m *testing.M) { cluster.Main(m, cluster.Options{Webhook: true}) }
