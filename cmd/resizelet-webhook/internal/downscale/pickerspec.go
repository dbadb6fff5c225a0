package downscale

import (
	"cmp"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"
)

const (
	pickerAnnotation = "resizelet.io/downscale-picker"

	maxPickerText     = 64 << 10
	maxTimeoutSeconds = 30
	maxRetries        = 10
	maxHeaders        = 16
)

// pickerText is the annotation as it is written.
type pickerText struct {
	HTTP struct {
		Service     string             `json:"service"`
		Port        intstr.IntOrString `json:"port"`
		Path        string             `json:"path"`
		Scheme      string             `json:"scheme"`
		CABundle    string             `json:"caBundle"`
		HTTPHeaders []header           `json:"httpHeaders"`
	} `json:"http"`
	TimeoutSeconds int  `json:"timeoutSeconds"`
	MaxRetries     *int `json:"maxRetries"`
}

type header struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	ValueFrom *struct {
		SecretKeyRef v1.SecretKeySelector `json:"secretKeyRef"`
	} `json:"valueFrom"`
}

// pickerSpec is a checked annotation. Nothing in it can name a host.
type pickerSpec struct {
	service string
	port    intstr.IntOrString // zero for a Service's only one
	url     url.URL            // without a host
	roots   *x509.CertPool     // nil for the system's
	headers []header
	timeout time.Duration
	retries int
}

func parsePicker(text string) (s pickerSpec, err error) {
	if len(text) > maxPickerText {
		return s, fmt.Errorf("the value has %d bytes, and the limit is %d", len(text), maxPickerText)
	}
	var t pickerText
	if err := yaml.UnmarshalStrict([]byte(text), &t); err != nil {
		return s, fmt.Errorf("the value is not a picker in JSON or YAML: %w", err)
	}
	s = pickerSpec{
		service: t.HTTP.Service, port: t.HTTP.Port, headers: t.HTTP.HTTPHeaders,
		timeout: time.Duration(cmp.Or(t.TimeoutSeconds, 1)) * time.Second, retries: ptr.Deref(t.MaxRetries, 3),
	}
	scheme := strings.ToLower(cmp.Or(t.HTTP.Scheme, "http"))
	path, pathErr := url.Parse(t.HTTP.Path)
	switch {
	case len(validation.IsDNS1123Label(s.service)) > 0:
		return s, errors.New("http.service must be the bare name of a Service in the same namespace")
	case scheme != "http" && scheme != "https":
		return s, errors.New("http.scheme must be HTTP or HTTPS")
	case pathErr != nil || path.Scheme != "" || path.Host != "" || path.User != nil:
		return s, errors.New("http.path must be a path, such as /pick")
	case t.TimeoutSeconds < 0 || t.TimeoutSeconds > maxTimeoutSeconds:
		return s, fmt.Errorf("timeoutSeconds must be from 1 to %d", maxTimeoutSeconds)
	case s.retries < 0 || s.retries > maxRetries:
		return s, fmt.Errorf("maxRetries must be from 0 to %d", maxRetries)
	case len(s.headers) > maxHeaders:
		return s, fmt.Errorf("http.httpHeaders may have %d entries at most", maxHeaders)
	case t.HTTP.CABundle != "" && scheme != "https":
		return s, errors.New("http.caBundle needs scheme HTTPS")
	}
	s.url = url.URL{Scheme: scheme, Path: path.Path, RawPath: path.RawPath, RawQuery: path.RawQuery}
	for i, h := range s.headers {
		if err := h.check(); err != nil {
			return s, fmt.Errorf("http.httpHeaders[%d]: %w", i, err)
		}
	}
	s.roots, err = parseBundle(t.HTTP.CABundle)
	return s, err
}

func (h header) check() error {
	switch from := h.ValueFrom; {
	case !httpguts.ValidHeaderFieldName(h.Name):
		return errors.New("name is not a header's name")
	case !httpguts.ValidHeaderFieldValue(h.Value):
		return errors.New("value has a control character")
	case from != nil && h.Value != "":
		return errors.New("value and valueFrom exclude each other")
	case from != nil && (len(validation.IsDNS1123Subdomain(from.SecretKeyRef.Name)) > 0 || from.SecretKeyRef.Key == ""):
		return errors.New("valueFrom.secretKeyRef needs the name of a Secret in the same namespace, and a key")
	}
	return nil
}

// parseBundle takes PEM, bare or in base64 as a webhook's configuration has it.
func parseBundle(text string) (*x509.CertPool, error) {
	if text == "" {
		return nil, nil
	}
	pem, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		pem = []byte(text)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, errors.New("http.caBundle has no certificate in PEM")
	}
	return roots, nil
}
