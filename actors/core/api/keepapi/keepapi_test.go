package keepapi

import (
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	const good = `[{"container":"app","resource":"memory","request":"1Gi","limit":"2Gi","template":{"limit":"1Gi"}}]`
	if sizes, err := Parse(map[string]string{Annotation: good + "\r\n"}); err != nil || sizes.String() != good {
		t.Errorf("got %s, %v", sizes, err)
	}
	for text, want := range map[string]string{
		"":       "read the annotation",
		"1Gi":    "read the annotation",
		"[null]": "neither cpu nor memory",
		strings.Replace(good, "request", "requests", 1): `unknown field "[0].requests"`,
		strings.Replace(good, "memory", "gpu", 1):       "neither cpu nor memory",
		strings.Replace(good, "2Gi", "1Mi", 1):          "above its limit",
		strings.Replace(good, "2Gi", "0", 1):            "not above 0",
		strings.Replace(good, "2Gi", "lots", 1):         "quantities must match",
		strings.Replace(good, "2Gi", "1e999999999", 1):  "out of range",
		strings.Replace(good, "2Gi", " 1e999999999", 1): "out of range",
		strings.Replace(good, "limit", `\u006cimit`, 1): "backslash",
		good + strings.Repeat(" ", maxLength):           "longer than 16 KiB",
	} {
		if _, err := Parse(map[string]string{Annotation: text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.120q: got %v, want %q", text, err, want)
		}
	}
}
