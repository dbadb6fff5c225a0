package csi

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestADriversErrorIsRedacted(t *testing.T) {
	secrets := map[string]string{"short": "hunter", "long": "hunter2-xyzzy", "key": "line<one>\n\"plugh\"\n", "empty": ""}
	var r redactor
	for _, value := range secrets {
		r.add(value)
	}
	inJSON, _ := json.Marshal(secrets)
	for _, quoted := range []string{fmt.Sprint(secrets), fmt.Sprintf("%q", secrets), string(inJSON), strings.Repeat(".", maxMessage-20) + secrets["long"]} {
		got := r.redact("cannot mount: " + quoted)
		if !strings.HasPrefix(got, "cannot mount: ") || len(got) > maxMessage {
			t.Errorf("got %q", got)
		}
		for _, part := range []string{"hunt", "xyzzy", "plugh", "one"} {
			if strings.Contains(got, part) {
				t.Errorf("%q is in %q", part, got)
			}
		}
	}
}
