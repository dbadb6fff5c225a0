package main

import (
	"strings"
	"testing"
)

func TestBadCommandLinesNameTheirCause(t *testing.T) {
	for line, cause := range map[string]string{
		"":                                     "--tls-cert-file and --tls-private-key-file are required",
		"--serve=quotas":                       `"quotas" is not one of ["quota" "downscale" "autosize"`,
		"--validate-pod-resize-quota false":    "--flag=false",
		"--max-upsizes-per-minute=-1":          "--max-upsizes-per-minute",
		"--tls-self-signed":                    "needs --serve with one webhook",
		"--tls-self-signed --serve=quota,keep": "needs --serve with one webhook",
		"--tls-self-signed --serve=keep --tls-cert-file=c": "excludes --tls-cert-file",
		"--clean-up": "--clean-up needs --serve",
		"--tls-cert-file=gone --tls-private-key-file=k":                  "open gone",
		"--tls-cert-file=c --tls-private-key-file=k --client-names=some": "needs --client-ca-file",
	} {
		o, err := parse(strings.Fields(line))
		if err == nil {
			err = run(t.Context(), o)
		}
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, want an error with %q", line, err, cause)
		}
	}
}

func TestEachWebhookIsServedAlone(t *testing.T) {
	for _, name := range []string{"quota", "downscale", "autosize"} {
		if o, err := parse([]string{"--serve=" + name}); err != nil || len(o.webhooks) != 1 || o.webhooks[0].name != name {
			t.Errorf("--serve=%s gives %+v, %v", name, o, err)
		}
	}
}
