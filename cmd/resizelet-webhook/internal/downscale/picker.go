package downscale

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	maxAnswer  = 1_000_000
	retryPause = 50 * time.Millisecond
)

type question struct {
	Requested  int      `json:"number_of_pods_requested"`
	Candidates []string `json:"candidate_pods"`
}

type choice struct {
	Chosen []string `json:"chosen_pods"`
	Tied   []string `json:"tied_pods"`
}

// ranking has the chosen pods in the picker's order, and the tied ones in ours.
func (c choice) ranking(candidates []string) []string {
	tied := sets.New(c.Tied...)
	return slices.Concat(c.Chosen, slices.DeleteFunc(slices.Clone(candidates), func(name string) bool { return !tied.Has(name) }))
}

// askPicker asks the application which n of the candidates to remove.
func (h *hook) askPicker(ctx context.Context, namespace, annotation string, n int, candidates []*v1.Pod) ([]string, error) {
	s, err := parsePicker(annotation)
	if err != nil {
		return nil, fmt.Errorf("the annotation %s is invalid: %w", pickerAnnotation, err)
	}
	endpoints, err := h.endpoints(ctx, namespace, s)
	if err != nil {
		return nil, fmt.Errorf("find the picker %s: %w", s.service, err)
	}
	headers, err := h.headers(ctx, namespace, s.headers)
	if err != nil {
		return nil, err
	}
	p := picker{pickerSpec: s, host: s.service + "." + namespace + ".svc", header: headers, endpoints: endpoints}
	names := namesOf(candidates)
	c, err := p.ask(ctx, question{n, slices.Sorted(slices.Values(names))})
	if err != nil {
		return nil, fmt.Errorf("ask the picker %s: %w", s.service, err)
	}
	return c.ranking(names), nil
}

func (h *hook) headers(ctx context.Context, namespace string, headers []header) (http.Header, error) {
	all := http.Header{}
	for _, given := range headers {
		if given.ValueFrom == nil {
			all.Add(given.Name, given.Value)
			continue
		}
		ref := given.ValueFrom.SecretKeyRef
		var data map[string][]byte
		switch secret, err := h.core.Secrets(namespace).Get(ctx, ref.Name, metav1.GetOptions{}); {
		case apierrors.IsForbidden(err):
			return nil, fmt.Errorf("the namespace has no RoleBinding that lets the webhook read the picker's Secret %s", ref.Name)
		case err == nil:
			data = secret.Data
		case !apierrors.IsNotFound(err):
			return nil, fmt.Errorf("read the picker's Secret: %w", err)
		}
		raw, found := data[ref.Key]
		// A Secret that was made from a file usually ends in a newline.
		switch value := strings.TrimSpace(string(raw)); {
		case !found && ptr.Deref(ref.Optional, false):
		case !found:
			return nil, fmt.Errorf("there is no Secret %s with the key %.64q", ref.Name, ref.Key)
		case !httpguts.ValidHeaderFieldValue(value):
			return nil, fmt.Errorf("the key %.64q of Secret %s has a control character, and cannot be a header", ref.Key, ref.Name)
		default:
			all.Add(given.Name, value)
		}
	}
	return all, nil
}

// picker is one application's, ready to be asked. Its errors hold nothing that it
// has said, since that may be a secret header sent back.
type picker struct {
	pickerSpec
	host      string // the name that its certificate must have
	header    http.Header
	endpoints []netip.AddrPort
}

// ask tries the endpoints in turn.
func (p picker) ask(ctx context.Context, q question) (choice, error) {
	body, err := json.Marshal(q)
	if err != nil {
		return choice{}, err
	}
	first := rand.IntN(len(p.endpoints))
	for try := 0; ; try++ {
		c, err := p.post(ctx, p.endpoints[(first+try)%len(p.endpoints)], body)
		if err == nil {
			return c, nil
		}
		if try == p.retries || !backoff.Sleep(ctx, retryPause) {
			return c, fmt.Errorf("try %d of %d: %w", try+1, p.retries+1, err)
		}
	}
}

func (p picker) post(ctx context.Context, endpoint netip.AddrPort, body []byte) (c choice, err error) {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	target := p.url
	target.Host = endpoint.String()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(body))
	if err != nil {
		return c, err
	}
	req.Header = p.header.Clone()
	req.Header.Set("Content-Type", "application/json")
	req.Host = cmp.Or(p.header.Get("Host"), p.host)
	// A bare transport uses no proxy and follows no redirect.
	transport := http.Transport{
		TLSClientConfig:   &tls.Config{RootCAs: p.roots, ServerName: p.host},
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10,
	}
	defer transport.CloseIdleConnections() // ends a handshake that hangs
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return c, unquoted(ctx, err)
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode < http.StatusOK || resp.StatusCode >= http.StatusMultipleChoices {
		return c, fmt.Errorf("the picker answered with status %d", resp.StatusCode)
	}
	answer, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer+1))
	if err != nil {
		return c, unquoted(ctx, err)
	}
	return parseChoice(answer)
}

func parseChoice(answer []byte) (c choice, err error) {
	if len(answer) > maxAnswer {
		return c, errors.New("the answer is longer than 1 MB")
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(answer, &fields) != nil || json.Unmarshal(answer, &c) != nil || fields["chosen_pods"] == nil && fields["tied_pods"] == nil {
		return choice{}, errors.New("the answer is not JSON with lists of names in chosen_pods or tied_pods")
	}
	return c, nil
}

// unquoted replaces an error of net/http, which repeats what it could not parse.
func unquoted(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errors.New("the picker did not answer in time")
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return untrusted
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network
	}
	return errors.New("the answer is cut short, or is not in the picker's scheme")
}
